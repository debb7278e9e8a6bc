use superslm_format::{Digest, Golden};

use super::{random_adapter, replay, synthetic};
use crate::{Adapter, Error, Model, ModelBuilder, SequenceBuilder};

/// The synthetic model's digests: each layer's K/V, the logits and the tokens.
const PINNED: [&str; 5] = [
    "6b80c357086372b6b846e755e409d6c5fc4bbbde626dedc07ddd5f4f8846789f",
    "1a1567c9563c15f1fa244096c3158a55d638ed211985e0fa4dd1463881d84e9e",
    "716a9ed7195d555f7b7c3457950c27b0b30e6eb953d20d54191a6a32abb1742a",
    "6b137622352c13912b3cca0c45c9a54e31d51759f986b1393c8ddc5bfb566917",
    "ecd6c9211a2ef597cf75e792d10df31e3782a186f2639bdfd78282ddd1d894d8",
];
/// The same with an adapter.
const PINNED_ADAPTED: [&str; 5] = [
    "8a55ed7d519bca3f0cbde10289243d53e2f547f5453e612cba87ee806863742c",
    "b872f6708b7e43e7a0d9e1648c6b25203a98d880e0244668df808e7b8a7ca3e6",
    "31b8c7b936468d4b2278a9553e3e43f631d47a25c0c98f61448cf04c3628ebe2",
    "f57ee3ed24ca3801675d34602ac1e629b85b6a78130fee4281e87cfdb9056e13",
    "327975c10156b31f910a05ae37e452f6480a162d6c18d525db236c8aa8b89a9a",
];

/// The runs that [`selfcheck`] makes on the synthetic `model`.
///
/// The first goes past 512 positions, where attention's sum takes a second word. The second has an adapter.
pub fn selfcheck_runs(model: &Model) -> Result<[(SequenceBuilder, Golden); 2], Error> {
    let byte = |text: &str, index: usize| u8::from_str_radix(&text[2 * index..][..2], 16).expect("it is hexadecimal");
    let golden = |length: u32, steps, pinned: [&str; 5]| {
        let digests: [Digest; 5] = pinned.map(|text| std::array::from_fn(|index| byte(text, index)));
        Golden { prompt: (0..length).map(|index| index * index % 941).collect(), steps, digests: digests.to_vec() }
    };
    let adapter = Adapter::load(model, random_adapter(model, "selfcheck", 80))?;
    Ok([
        (model.sequence(), golden(509, 12, PINNED)),
        (model.sequence().adapter(&adapter), golden(34, 2, PINNED_ADAPTED)),
    ])
}

/// Runs the synthetic model as `builder` sets it up, `units` layer units a call, against pinned digests.
pub fn selfcheck(builder: ModelBuilder, units: usize) -> Result<(), Error> {
    let runs = selfcheck_runs(&builder.load(synthetic())?)?;
    runs.into_iter().try_for_each(|(sequence, golden)| replay(sequence, &golden, units))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Kernel;

    /// Needs nothing but this binary, so that it can run in an emulator.
    #[test]
    fn the_fastest_tier_gives_the_pinned_digests() {
        selfcheck(Model::builder().kernel(Kernel::fastest()), 1).unwrap();
        println!("{} gives the pinned digests", Kernel::fastest());
    }
}
