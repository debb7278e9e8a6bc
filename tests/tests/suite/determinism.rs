//! The same digests on every tier, thread count, slice size and chunk size.

use std::sync::Arc;

use superslm::plumbing::{self, SYNTHETIC, digests, part_name, random_model, synthetic};
use superslm::{Kernel, Model};
use superslm_format::{Config, Digest, hex};
use superslm_tests::smol;

use crate::tokens;

/// A run whose digests are pinned.
struct Run {
    bytes: Arc<[u8]>,
    prompt: Vec<u32>,
    steps: usize,
    expected: Vec<Digest>,
    model: Model,
}

impl Run {
    fn new(bytes: Arc<[u8]>, prompt: Vec<u32>, steps: usize) -> Self {
        let model = Model::load(bytes.clone()).unwrap();
        let expected = digests(model.sequence(), &prompt, steps, usize::MAX).unwrap();
        Self { bytes, prompt, steps, expected, model }
    }

    fn pinned(self, name: &str) -> Self {
        let count = self.expected.len();
        let parts =
            self.expected.iter().enumerate().map(|(n, digest)| format!("{} {}\n", hex(digest), part_name(n, count)));
        let file = format!("{} the file\n", hex(self.model.file().container().identity()));
        insta::assert_snapshot!(name, file + &parts.collect::<String>());
        self
    }

    fn check(&self, model: &Model, chunk: usize, units: usize) {
        let found = digests(model.sequence().chunk(chunk), &self.prompt, self.steps, units).unwrap();
        assert!(found == self.expected, "{model:?}, chunks of {chunk}, slices of {units}");
    }

    fn on_every_tier_and_thread_count(&self) {
        for kernel in Kernel::available() {
            for threads in 1..=4 {
                self.check(
                    &Model::builder().kernel(kernel).threads(threads).load(self.bytes.clone()).unwrap(),
                    32,
                    usize::MAX,
                );
            }
        }
    }

    fn at_every_slice_size(&self) {
        (1..=self.model.units_per_token() + 1).for_each(|units| self.check(&self.model, 32, units));
    }

    fn at_every_chunk_size(&self) {
        (1..=32).for_each(|chunk| self.check(&self.model, chunk, usize::MAX));
    }

    fn on_every_axis(&self) {
        self.on_every_tier_and_thread_count();
        self.at_every_slice_size();
        self.at_every_chunk_size();
    }
}

#[test]
fn the_synthetic_model() {
    let run = Run::new(synthetic().into(), tokens(45), 12).pinned("synthetic");
    run.on_every_axis();
    for kernel in Kernel::available() {
        let model = Model::builder().kernel(kernel).threads(3).load(run.bytes.clone()).unwrap();
        (1..=32).for_each(|chunk| run.check(&model, chunk, 1 + chunk % 7));
    }
}

#[test]
fn the_synthetic_model_past_a_thousand_positions() {
    Run::new(synthetic().into(), tokens(1020), 20).pinned("synthetic_long").on_every_axis();
}

#[test]
fn smollm2() {
    let Some(smol) = smol() else { return };
    let text = "<|im_start|>system\nYou are Mara, the smith of Emberfall.<|im_end|>\n\
                <|im_start|>user\nCan you mend this sword by noon?<|im_end|>\n<|im_start|>assistant\n";
    let prompt = smol.model.tokenize_trusted(text).unwrap();
    assert!(prompt.len() > 32);
    Run::new(smol.bytes.clone(), prompt, 4).pinned("smollm2_135m").on_every_axis();
    assert_eq!(smol.model.verify().unwrap(), 1);
}

#[test]
fn other_shapes() {
    let plain =
        Config { head_dim: 64, biases: false, head_norms: false, tied_head: false, vocabulary: 1024, ..SYNTHETIC };
    for (heads, kv_heads, wide_keys) in [(1, 1, 0), (7, 1, 0b101), (4, 4, 0b111), (10, 2, 0)] {
        let run = Run::new(random_model(&Config { heads, kv_heads, wide_keys, ..plain }).into(), tokens(37), 3);
        run.on_every_tier_and_thread_count();
        run.check(&run.model, 5, 1);
    }
}

#[test]
fn selfcheck_passes_on_every_tier_and_notices_a_difference() {
    let mut run = plumbing::selfcheck_run();
    // Compared as text first, so that a change of arithmetic shows what to pin.
    let found = digests(crate::synthetic_model().sequence(), &run.prompt, run.steps, usize::MAX).unwrap();
    assert_eq!(found.iter().map(hex).collect::<Vec<_>>(), run.digests.iter().map(hex).collect::<Vec<_>>());
    for kernel in Kernel::available() {
        plumbing::selfcheck(Model::builder().kernel(kernel), 2).unwrap();
    }
    run.digests[1][31] ^= 1;
    let error = plumbing::replay(crate::synthetic_model().sequence(), &run, usize::MAX).unwrap_err();
    assert!(error.to_string().starts_with("the K/V of layer 1 did not match"), "{error}");
}
