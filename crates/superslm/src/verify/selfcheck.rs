//! Checks a machine against digests that are built in.

use superslm_core::synthetic::{HYBRID, SYNTHETIC, embedder, random_adapter, random_packed_model, synthetic};
use superslm_core::{Patience, without_waiting};
use superslm_format::{Digest, Golden};

use crate::api::ModelBuilder;
use crate::error::Error;
use crate::golden::{compare, compare_embedder, of_embedder};
use crate::weights::{Adapter, take_bytes};

/// The synthetic model's digests: each layer's KV cache, the logits and the tokens.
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
/// The same for the model with convolutions and windows.
const PINNED_HYBRID: [&str; 6] = [
    "3734486a9273882d65c34cf80675611c7c186bc82b2e74de200205d3ca2ae6a9",
    "c1e9df6edb65e20ad2e459d35c387095478c5cc2ea36b9755eeb0b0905bb3190",
    "c4a69778012aad5afe8d7767ecea069c647c293e57366ed7dd95f74566de449c",
    "caa269e4755162a5e9766dd9f2ff03a5ce1b281259511675ffe30b4d08f9707e",
    "501de9501d572a9c128b5cfe0039f2270cdd65b5cd9da8ef44c3aeb1a4ed0b8b",
    "a0c5a2cb72c3da4f4b6f19f22d580fa70e4ab3cfa7b328ddaeb12b0afb586619",
];

/// The synthetic embedder's.
const PINNED_EMBEDDER: [&str; 1] = ["85212597320f2662932d216f63618e925d2f443faadd510aac33b8f5ec01489d"];

/// [`ModelBuilder::selfcheck`], in steps of `units`. It adds each digest that it gets to `found`, right or wrong.
///
/// # Errors
///
/// As [`ModelBuilder::selfcheck`].
pub fn selfcheck(builder: &ModelBuilder, units: usize, found: &mut Vec<[u8; 32]>) -> Result<(), Error> {
    without_waiting(builder.check(units, Patience::Block, found)).ok_or(Error::WouldBlock)?
}

impl ModelBuilder {
    /// Checks that this machine computes what every other does, on the backend, tier and threads chosen here.
    ///
    /// It needs no file: three small built-in models and an embedder must give digests that are built in too.
    /// On a desktop CPU that
    /// blocks for a fraction of a second, so a game can call it at start-up, before it joins lockstep peers.
    ///
    /// ```
    /// let builder = superslm::Model::builder().threads(2);
    /// if let Err(error) = builder.selfcheck() {
    ///     eprintln!("this machine cannot keep in step with others: {error}");
    /// }
    /// ```
    ///
    /// # Errors
    ///
    /// [`Error::Mismatch`] if a digest differs, and those of [`load`](Self::load).
    pub fn selfcheck(&self) -> Result<(), Error> {
        selfcheck(self, usize::MAX, &mut Vec::new())
    }

    /// As [`selfcheck`](Self::selfcheck), but it gives way to other tasks while a GPU works. A browser needs this form.
    ///
    /// # Errors
    ///
    /// As [`selfcheck`](Self::selfcheck).
    pub async fn selfcheck_async(&self) -> Result<(), Error> {
        self.check(usize::MAX, Patience::Yield, &mut Vec::new()).await
    }

    /// The first run goes past 512 positions, where attention's sum takes a second word. The second has 4-bit weights,
    /// and an adapter. The third has those too, on the other kinds of layer, and outlasts a window.
    async fn check(&self, units: usize, patience: Patience, found: &mut Vec<Digest>) -> Result<(), Error> {
        let model = self.clone().build(take_bytes(synthetic())?, patience).await?;
        let packed = self.clone().build(take_bytes(random_packed_model(&SYNTHETIC))?, patience).await?;
        let adapter = Adapter::load(&packed, random_adapter(&packed, "selfcheck", 80))?;
        let hybrid = self.clone().build(take_bytes(random_packed_model(&HYBRID))?, patience).await?;
        let hybrid_adapter = Adapter::load(&hybrid, random_adapter(&hybrid, "selfcheck", 16))?;
        let runs = [
            (model.sequence(), golden(509, 12, PINNED)),
            (packed.sequence().adapter(&adapter), golden(38, 2, PINNED_PACKED)),
            (hybrid.sequence().adapter(&hybrid_adapter), golden(70, 4, PINNED_HYBRID)),
        ];
        let mut verdict = Ok(());
        for (sequence, golden) in runs {
            let digests = sequence.golden_run(&golden.prompt, golden.steps, units, patience).await?;
            verdict = verdict.and(compare(&digests, &golden));
            found.extend(digests);
        }
        let embedder = self.clone().build_embedder(take_bytes(embedder())?, patience).await?;
        let digest = of_embedder(&embedder.encoder, patience).await?;
        found.push(digest);
        verdict.and(compare_embedder(digest, golden(0, 0, PINNED_EMBEDDER).digests[0]))
    }
}

fn golden<const N: usize>(length: u32, steps: usize, pinned: [&str; N]) -> Golden {
    let byte = |text: &str, index: usize| u8::from_str_radix(&text[2 * index..][..2], 16).expect("it is hexadecimal");
    let digests: [Digest; N] = pinned.map(|text| std::array::from_fn(|index| byte(text, index)));
    Golden { prompt: (0..length).map(|index| index * index % 941).collect(), steps, digests: digests.to_vec() }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_fastest_tier_gives_the_pinned_digests() {
        let mut found = Vec::new();
        let verdict = selfcheck(&ModelBuilder::default(), 1, &mut found);
        // Compared as text first, so that a change of arithmetic shows what to pin.
        assert_eq!(
            found.iter().map(superslm_format::hex).collect::<Vec<_>>(),
            [&PINNED[..], &PINNED_PACKED, &PINNED_HYBRID, &PINNED_EMBEDDER].concat()
        );
        verdict.unwrap();
    }
}
