use superslm_format::{Digest, Golden};

use super::{SYNTHETIC, random_adapter, random_packed_model, replay, synthetic};
use crate::{Adapter, Error, ModelBuilder, SequenceBuilder};

/// The synthetic model's digests: each layer's K/V, the logits and the tokens.
const PINNED: [&str; 5] = [
    "6b80c357086372b6b846e755e409d6c5fc4bbbde626dedc07ddd5f4f8846789f",
    "1a1567c9563c15f1fa244096c3158a55d638ed211985e0fa4dd1463881d84e9e",
    "716a9ed7195d555f7b7c3457950c27b0b30e6eb953d20d54191a6a32abb1742a",
    "6b137622352c13912b3cca0c45c9a54e31d51759f986b1393c8ddc5bfb566917",
    "ecd6c9211a2ef597cf75e792d10df31e3782a186f2639bdfd78282ddd1d894d8",
];
/// The same with 4-bit weights and an adapter.
const PINNED_PACKED: [&str; 5] = [
    "0ecb9942b903556cb34c54492ea3bf8d83d1e8fbcab114c7ac0eaa809ace6e7c",
    "6d131160a5dd35f80bfc3baf5f2dc39c0e9da5d71557e2fad149992217e928fa",
    "b2a6e67598a740022d4a88a2bdeaac10a07e173611b369a6a3b20d1b88915722",
    "f8667f6a211bf575380242051df5e46359aa880363c17d764e7989f81e119452",
    "9aeb73d8335892498054030c25198514569b3f3d104104ebffd7c706c3ba0bd5",
];

/// The runs that [`selfcheck`] makes.
///
/// The first goes past 512 positions, where attention's sum takes a second word. The second has 4-bit weights,
/// and an adapter.
pub fn selfcheck_runs(builder: ModelBuilder) -> Result<[(SequenceBuilder, Golden); 2], Error> {
    let byte = |text: &str, index: usize| u8::from_str_radix(&text[2 * index..][..2], 16).expect("it is hexadecimal");
    let golden = |length: u32, steps, pinned: [&str; 5]| {
        let digests: [Digest; 5] = pinned.map(|text| std::array::from_fn(|index| byte(text, index)));
        Golden { prompt: (0..length).map(|index| index * index % 941).collect(), steps, digests: digests.to_vec() }
    };
    let (model, packed) = (builder.clone().load(synthetic())?, builder.load(random_packed_model(&SYNTHETIC))?);
    let adapter = Adapter::load(&packed, random_adapter(&packed, "selfcheck", 80))?;
    Ok([
        (model.sequence(), golden(509, 12, PINNED)),
        (packed.sequence().adapter(&adapter), golden(38, 2, PINNED_PACKED)),
    ])
}

/// Runs the synthetic models as `builder` sets them up, `units` layer units a call, against pinned digests.
pub fn selfcheck(builder: ModelBuilder, units: usize) -> Result<(), Error> {
    selfcheck_runs(builder)?.into_iter().try_for_each(|(sequence, golden)| replay(sequence, &golden, units))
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
