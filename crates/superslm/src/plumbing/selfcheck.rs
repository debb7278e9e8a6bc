use superslm_format::{Digest, Golden};

use super::{replay, synthetic};
use crate::{Error, ModelBuilder};

/// The synthetic model's digests: each layer's K/V, the logits and the tokens.
const PINNED: [&str; 5] = [
    "0000000000000000000000000000000000000000000000000000000000000000",
    "0000000000000000000000000000000000000000000000000000000000000000",
    "0000000000000000000000000000000000000000000000000000000000000000",
    "0000000000000000000000000000000000000000000000000000000000000000",
    "0000000000000000000000000000000000000000000000000000000000000000",
];

/// The run that [`selfcheck`] makes. It goes past 512 positions, where attention's sum takes a second word.
pub fn selfcheck_run() -> Golden {
    let byte = |text: &str, index: usize| u8::from_str_radix(&text[2 * index..][..2], 16).expect("it is hexadecimal");
    let digests: [Digest; 5] = PINNED.map(|text| std::array::from_fn(|index| byte(text, index)));
    Golden { prompt: (0..509).map(|index| index * index % 941).collect(), steps: 12, digests: digests.to_vec() }
}

/// Runs the synthetic model as `builder` sets it up, `units` layer units a call, against pinned digests.
pub fn selfcheck(builder: ModelBuilder, units: usize) -> Result<(), Error> {
    replay(builder.load(synthetic())?.sequence(), &selfcheck_run(), units)
}
