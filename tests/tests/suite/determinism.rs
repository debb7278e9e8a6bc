//! The same digests on every backend, tier, thread count, slice size and chunk size.

use std::sync::Arc;

use superslm::verify::digests;
use superslm::{Adapter, GpuDevice, Kernel, Model, SequenceBuilder};
use superslm_core::synthetic::{
    HYBRID, SYNTHETIC, layers, random_adapter_of, random_model, random_packed_model, synthetic,
};
use superslm_core::{LONG_BATCH, MAX_BATCH};
use superslm_format::{Config, Digest, Golden, LayerSpec, Layers, ModelFile, hex};
use superslm_gpu::Options as GpuOptions;
use superslm_tests::{gpu, smol, stride};

use crate::{on_gpu, tokens};

/// A run whose digests are pinned.
struct Run {
    bytes: Arc<[u8]>,
    adapter: Option<Arc<[u8]>>,
    prompt: Vec<u32>,
    steps: usize,
    expected: Vec<Digest>,
    model: Model,
}

impl Run {
    fn new(bytes: Arc<[u8]>, prompt: Vec<u32>, steps: usize) -> Self {
        let model = Model::load(bytes.clone()).unwrap();
        let expected = digests(model.sequence(), &prompt, steps, usize::MAX).unwrap();
        Self { bytes, adapter: None, prompt, steps, expected, model }
    }

    /// With an adapter of many ranks, which leaves some modules out.
    fn adapted(mut self) -> Self {
        let rank = |layer: usize, module| [16, 0, 64, 32, 144][(layer + module as usize) % 5];
        self.adapter = Some(random_adapter_of(&self.model, "pirate", rank).into());
        Self { expected: digests(self.sequence(&self.model), &self.prompt, self.steps, usize::MAX).unwrap(), ..self }
    }

    fn sequence(&self, model: &Model) -> SequenceBuilder {
        model.sequence().adapter(self.adapter.clone().map(|bytes| Adapter::load(model, bytes).unwrap()).as_ref())
    }

    fn pinned(self, name: &str) -> Self {
        let count = self.expected.len();
        let parts = self
            .expected
            .iter()
            .enumerate()
            .map(|(n, digest)| format!("{} {}\n", hex(digest), Golden::part_name(n, count)));
        let file = format!("{} the file\n", hex(ModelFile::of_loaded(&self.model).container().identity()));
        insta::assert_snapshot!(name, file + &parts.collect::<String>());
        self
    }

    fn check(&self, model: &Model, chunk: usize, units: usize) {
        let found = digests(self.sequence(model).chunk(chunk), &self.prompt, self.steps, units).unwrap();
        assert!(found == self.expected, "{model:?}, chunks of {chunk}, slices of {units}");
    }

    fn on_every_tier_and_thread_count(&self) {
        for kernel in Kernel::available() {
            for threads in (1..=4).step_by(stride().min(2)) {
                self.check(
                    &Model::builder().kernel(kernel).threads(threads).load(self.bytes.clone()).unwrap(),
                    MAX_BATCH,
                    usize::MAX,
                );
            }
        }
    }

    fn at_every_slice_size(&self) {
        (1..=self.model.units_per_token() + 1).for_each(|units| self.check(&self.model, 32, units));
    }

    fn at_every_chunk_size(&self) {
        (1..=MAX_BATCH).step_by(stride()).for_each(|chunk| self.check(&self.model, chunk, usize::MAX));
    }

    /// On the GPU, with the head on either side, the optional features on and off, and few workgroups or many.
    fn gpu_models(&self, device: &GpuDevice) -> impl Iterator<Item = Model> {
        [(false, true), (true, false), (true, true), (false, false)].into_iter().map(|(head_on_host, optional)| {
            let workgroups = Some([[5, 64], [1, 16]][usize::from(head_on_host)][usize::from(optional)]);
            let options = GpuOptions {
                head_on_host,
                packed_dots: optional,
                subgroups: optional,
                workgroups,
                ..GpuOptions::default()
            };
            on_gpu(device, options).threads(2).load(self.bytes.clone()).unwrap()
        })
    }

    /// Every chunk size and every slice size, paired up to save time.
    fn sizes(&self) -> impl Iterator<Item = (usize, usize)> {
        let slices = self.model.units_per_token() + 1;
        (0..slices.max(32)).map(move |size| (1 + size % 32, 1 + size % slices)).chain([(MAX_BATCH, usize::MAX)])
    }

    fn at_every_size_on(&self, models: impl Iterator<Item = Model>) {
        for model in models {
            self.sizes().for_each(|(chunk, units)| self.check(&model, chunk, units));
        }
    }

    fn at_every_size_in_turn(&self, models: impl Iterator<Item = Model>) {
        let models: Vec<_> = models.collect();
        self.sizes().zip(models.iter().cycle()).for_each(|((chunk, units), model)| self.check(model, chunk, units));
    }

    /// One size on each of the first two settings, which differ in everything.
    fn at_some_sizes_on_the_gpu(&self, device: &GpuDevice) {
        let sizes = [(LONG_BATCH, usize::MAX), (19, 1)].into_iter();
        sizes.zip(self.gpu_models(device)).for_each(|((chunk, units), model)| self.check(&model, chunk, units));
    }

    /// For a long run or a large model: each tier, with its own number of threads and its own sizes.
    fn on_samples_of_every_axis(&self) {
        let settings = [(3, MAX_BATCH, usize::MAX), (2, 1, 7), (1, 19, 1), (4, 5, 3)].into_iter().cycle();
        for (kernel, (threads, chunk, units)) in Kernel::available().zip(settings) {
            self.check(
                &Model::builder().kernel(kernel).threads(threads).load(self.bytes.clone()).unwrap(),
                chunk,
                units,
            );
        }
    }

    fn on_every_axis(&self) {
        self.on_every_tier_and_thread_count();
        self.at_every_slice_size();
        self.at_every_chunk_size();
    }
}

fn short_run() -> Run {
    Run::new(synthetic().into(), tokens(45), 12)
}

fn long_run() -> Run {
    Run::new(synthetic().into(), tokens(1020), 20)
}

fn smollm2_run() -> Option<Run> {
    let smol = smol()?;
    let text = "<|im_start|>system\nYou are Mara, the smith of Emberfall.<|im_end|>\n\
                <|im_start|>user\nCan you mend this sword by noon?<|im_end|>\n<|im_start|>assistant\n";
    let prompt = smol.model.tokenize_trusted(text).unwrap();
    assert!(prompt.len() > 32);
    Some(Run::new(smol.bytes.clone(), prompt, 4))
}

fn other_runs() -> impl Iterator<Item = Run> {
    let plain = Config { head_dim: 64, tied_head: false, vocabulary: 1024, ..SYNTHETIC };
    [(1, 1, 0, 64), (7, 1, 0b101, 1088), (4, 4, 0b111, 192), (20, 2, 0, 128)].into_iter().map(
        move |(heads, kv_heads, wide_keys, hidden)| {
            Run::new(
                random_model(&Config {
                    heads,
                    kv_heads,
                    layers: Layers::repeat(LayerSpec::transformer(false, false), 3).with_wide_keys(wide_keys),
                    hidden,
                    ..plain
                })
                .into(),
                tokens(37),
                3,
            )
        },
    )
}

#[test]
fn the_synthetic_model() {
    let run = short_run().pinned("synthetic");
    run.on_every_axis();
    run.at_every_size_on(
        Kernel::available().map(|kernel| Model::builder().kernel(kernel).threads(3).load(synthetic()).unwrap()),
    );
}

#[test]
fn the_synthetic_model_past_a_thousand_positions() {
    long_run().pinned("synthetic_long").on_samples_of_every_axis();
}

#[test]
fn with_an_adapter() {
    let run = short_run().adapted().pinned("synthetic_adapted");
    run.on_every_axis();
    gpu().inspect(|device| run.at_every_size_in_turn(run.gpu_models(device)));
}

#[test]
fn with_4_bit_weights() {
    let packed = || Run::new(random_packed_model(&SYNTHETIC).into(), tokens(45), 12);
    let run = packed().pinned("synthetic_int4");
    run.on_every_axis();
    run.at_every_size_on(
        Kernel::available().map(|kernel| Model::builder().kernel(kernel).load(run.bytes.clone()).unwrap()),
    );
    let adapted = packed().adapted();
    adapted.on_every_tier_and_thread_count();
    let Some(device) = gpu() else { return };
    run.at_every_size_in_turn(run.gpu_models(&device));
    let split = on_gpu(&device, GpuOptions { binding_limit: 50_000, ..GpuOptions::default() });
    adapted.check(&split.load(run.bytes.clone()).unwrap(), 21, 1);
}

#[test]
fn convolutions_windows_gates_and_later_norms() {
    let run = Run::new(random_model(&HYBRID).into(), tokens(45), 12).pinned("hybrid");
    let packed = Run::new(random_packed_model(&HYBRID).into(), tokens(45), 12).adapted();
    let long = Run::new(random_model(&HYBRID).into(), tokens(600), 20);
    [&run, &packed].into_iter().for_each(Run::on_every_axis);
    long.on_samples_of_every_axis();
    let Some(device) = gpu() else { return };
    run.at_every_size_in_turn(run.gpu_models(&device));
    [packed, long].iter().for_each(|run| run.at_some_sizes_on_the_gpu(&device));
}

#[test]
fn smollm2() {
    let Some(run) = smollm2_run() else { return };
    assert_eq!(run.model.verify().unwrap(), 1);
    run.pinned("smollm2_135m").on_samples_of_every_axis();
}

#[test]
fn other_shapes() {
    for run in other_runs() {
        run.on_every_tier_and_thread_count();
        run.check(&run.model, 5, 1);
    }
}

#[test]
#[ignore = "a software driver is slow over it; .ci/gpu runs it"]
fn the_synthetic_model_on_the_gpu() {
    let Some(device) = gpu() else { return };
    let run = short_run();
    run.at_every_size_in_turn(run.gpu_models(&device));
    long_run().at_some_sizes_on_the_gpu(&device);
}

/// A software driver otherwise keeps its loops, and has few workgroups.
#[test]
fn the_gpu_kernels_as_a_card_gets_them() {
    let Some(device) = gpu() else { return };
    let run = Run::new(random_packed_model(&HYBRID).into(), tokens(90), 6);
    let options = GpuOptions { always_unrolls: true, workgroups: Some(64), ..GpuOptions::default() };
    let model = on_gpu(&device, options).load(run.bytes.clone()).unwrap();
    [(LONG_BATCH, usize::MAX), (7, 1)].into_iter().for_each(|(chunk, units)| run.check(&model, chunk, units));
}

#[test]
#[ignore = "a software driver is slow over it; .ci/gpu runs it"]
fn selfcheck_passes_on_the_gpu() {
    let Some(device) = gpu() else { return };
    on_gpu(&device, GpuOptions::default()).selfcheck().unwrap();
}

#[test]
#[ignore = "a software driver is slow over it; .ci/gpu runs it"]
fn smollm2_on_the_gpu() {
    let (Some(device), Some(run)) = (gpu(), smollm2_run()) else { return };
    run.at_some_sizes_on_the_gpu(&device);
}

#[test]
#[ignore = "a software driver is slow over it; .ci/gpu runs it"]
fn other_shapes_on_the_gpu_with_matrices_split_across_bindings() {
    let Some(device) = gpu() else { return };
    for run in other_runs() {
        let model = on_gpu(&device, GpuOptions { binding_limit: 50_000, ..GpuOptions::default() })
            .load(run.bytes.clone())
            .unwrap();
        [(32, usize::MAX), (2, 1)].into_iter().for_each(|(chunk, units)| run.check(&model, chunk, units));
    }
}

#[test]
#[ignore = "takes minutes on a software driver; .ci/soak runs it"]
fn every_run_at_every_size() {
    let (Some(device), Some(smollm2)) = (gpu(), smollm2_run()) else { return };
    let short = short_run();
    short.at_every_size_on(short.gpu_models(&device));
    for run in [long_run(), smollm2] {
        run.on_every_axis();
        run.at_every_size_in_turn(run.gpu_models(&device));
    }
}

#[test]
#[ignore = "takes minutes on a software driver; .ci/soak runs it"]
fn the_gpu_agrees_at_16_384_tokens_of_context() {
    let Some(device) = gpu() else { return };
    let small =
        Config { layers: layers(1), hidden: 64, feed_forward: 64, heads: 1, kv_heads: 1, head_dim: 64, ..SYNTHETIC };
    let config = Config { vocabulary: 1000, context: 16_384, ..small };
    let run = Run::new(random_model(&config).into(), tokens(16_380), 4);
    run.check(&on_gpu(&device, GpuOptions::default()).load(run.bytes.clone()).unwrap(), 32, usize::MAX);
}

#[test]
fn selfcheck_passes_on_every_tier_and_notices_a_difference() {
    for kernel in Kernel::available() {
        Model::builder().kernel(kernel).selfcheck().unwrap();
    }
    let mut file = std::io::Cursor::new(crate::convert::bytes(&superslm_tests::Checkpoint::default()));
    let mut run = ModelFile::of_loaded(&Model::load(file.get_ref().clone()).unwrap()).goldens()[0].clone();
    run.digests[1][31] ^= 1;
    superslm_format::patch(&mut file, superslm_format::Tag::GOLDEN.at(0), &run.to_bytes()).unwrap();
    superslm_format::seal(&mut file).unwrap();
    let error = Model::load(file.into_inner()).unwrap().verify().unwrap_err();
    assert!(error.to_string().starts_with("the KV cache of layer 1 did not match"), "{error}");
}
