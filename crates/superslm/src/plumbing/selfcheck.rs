use superslm_format::{Digest, Golden};

use super::{replay, synthetic};
use crate::{Error, ModelBuilder};

/// The synthetic model's digests: each layer's K/V, the logits and the tokens.
const PINNED: [&str; 5] = [
    "6b80c357086372b6b846e755e409d6c5fc4bbbde626dedc07ddd5f4f8846789f",
    "1a1567c9563c15f1fa244096c3158a55d638ed211985e0fa4dd1463881d84e9e",
    "716a9ed7195d555f7b7c3457950c27b0b30e6eb953d20d54191a6a32abb1742a",
    "6b137622352c13912b3cca0c45c9a54e31d51759f986b1393c8ddc5bfb566917",
    "ecd6c9211a2ef597cf75e792d10df31e3782a186f2639bdfd78282ddd1d894d8",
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

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{Kernel, Model};

    /// Needs nothing but this binary, so that it can run in an emulator.
    #[test]
    fn the_fastest_tier_gives_the_pinned_digests() {
        selfcheck(Model::builder().kernel(Kernel::fastest()), 1).unwrap();
        println!("{} gives the pinned digests", Kernel::fastest());
    }
}
