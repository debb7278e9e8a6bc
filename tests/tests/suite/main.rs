//! The tests that span the crates, in one binary because linking is slow.

mod accuracy;
mod adapters;
mod added_tokens;
mod allocation;
mod architectures;
mod backend;
mod background;
mod bans;
mod calibration;
mod cast;
mod chat_formats;
mod checkpoint_files;
mod checkpoint_settings;
mod conversation;
mod convert;
mod decoders;
mod determinism;
mod draft_model;
mod embedder_checkpoints;
mod embedding;
mod families;
mod fidelity;
mod float;
mod foresight;
mod full_saves;
mod goldens;
mod gpu;
mod gpu_faults;
mod history;
mod intents;
mod loader;
mod masks;
mod peft;
mod peft_merging;
mod prefixes;
mod programs;
mod ranking;
mod recall;
mod saves;
mod schemas;
mod search;
mod sentences;
mod sequence;
mod speculation;
mod thinking;
mod threads;
mod tokenizer;
mod tool_formats;
mod tools;

use superslm::{
    Backend, Budget, Decoder, Embedder, GpuDevice, Job, Model, ModelBuilder, PrefixPool, Reply, Request, Sequence,
};
use superslm_core::synthetic::{ENCODER, HYBRID, SYNTHETIC, layers, random_embedder, random_model, synthetic};
use superslm_format::{Config, Layers, Pooling};
use superslm_gpu::Options as GpuOptions;

fn synthetic_model() -> Model {
    Model::load(synthetic()).unwrap()
}

/// A model that says one token for each token's worth of layer units.
fn steady(bytes: impl AsRef<[u8]> + Send + Sync + 'static) -> Model {
    Model::builder().speculate(false).load(bytes).unwrap()
}

/// A model for tests that run very many tokens.
fn tiny() -> Vec<u8> {
    let shape = Config { hidden: 64, feed_forward: 128, heads: 2, kv_heads: 1, head_dim: 64, ..SYNTHETIC };
    random_model(&Config { layers: layers(2), vocabulary: 1000, ..shape })
}

/// The same with a convolution, a window and a second convolution.
fn tiny_hybrid() -> Vec<u8> {
    let layers = Layers::repeat(HYBRID.layers[0], 3).with(1, HYBRID.layers[1]).with(2, HYBRID.layers[3]);
    random_model(&Config { layers, hidden: 64, head_dim: 64, context: SYNTHETIC.context, ..HYBRID })
}

/// A small BERT, whose vectors mean nothing.
fn tiny_embedder() -> Embedder {
    let shape = Config { hidden: 64, feed_forward: 64, heads: 2, kv_heads: 2, ..ENCODER };
    Embedder::load(random_embedder(&shape, Pooling::Mean)).unwrap()
}

/// The result of `job`, from steps of so many layer units.
fn sliced<T: Send + 'static>(mut job: Job<T>, units: usize) -> T {
    while job.step(&mut Budget::layers(units)).unwrap().is_working() {
        job.wait().unwrap();
    }
    job.take().unwrap()
}

fn pool(model: &Model, tokens: usize) -> PrefixPool {
    PrefixPool::builder(model).tokens(tokens).build().unwrap()
}

/// Text of exactly `count` tokens.
fn digits(count: usize) -> String {
    "3141592653".chars().cycle().take(count).collect()
}

fn say(sequence: &mut Sequence, text: &str) -> Reply {
    sequence.ask(Request::new(text).max_tokens(5)).and_then(|()| sequence.finish()).unwrap()
}

fn reply(sequence: &mut Sequence, request: Request) -> Reply {
    sequence.ask(request).and_then(|()| sequence.finish()).unwrap()
}

/// The same in small steps. What is streamed must add up to the reply's text, and `watch` sees it after each step.
fn streamed(sequence: &mut Sequence, request: Request, mut watch: impl FnMut(&mut Sequence, &str)) -> Reply {
    sequence.ask(request).unwrap();
    let mut text = String::new();
    loop {
        sequence.step(&mut Budget::layers(2)).unwrap();
        text += &sequence.take_text();
        watch(sequence, &text);
        if let Some(reply) = sequence.take_reply() {
            assert_eq!(text, reply.text());
            return reply;
        }
    }
}

/// So hot that a reply goes anywhere that it may.
fn hot(seed: u64) -> Decoder {
    Decoder::sample(seed).temperature(20.0).top_k(0).top_p(1.0).min_p(0.0)
}

/// The same, but it says only these characters where it can.
fn hot_among(model: &Model, seed: u64, characters: &str) -> Decoder {
    let tokens = characters.chars().flat_map(|character| model.tokenize(&character.to_string()).unwrap());
    tokens.fold(hot(seed), |decoder, token| decoder.bias(token, 1000.0))
}

/// Checks that a fork and a restored save, made after any step, finish the reply as `sequence` does.
fn assert_goes_on_the_same(sequence: &mut Sequence, request: Request) -> Reply {
    let mut copies = Vec::new();
    let expected = streamed(sequence, request, |sequence, text| {
        for mut copy in [sequence.model().restore(sequence.save()).build().unwrap(), sequence.fork().unwrap()] {
            let reply = copy.finish().unwrap();
            assert_eq!([text, &copy.take_text()].concat(), reply.text());
            copies.push((reply, copy.history()));
        }
    });
    assert_eq!(copies.iter().find(|&(reply, history)| *reply != expected || *history != sequence.history()), None);
    expected
}

/// On a GPU, calls that only collect a result count too.
fn units_to_finish(sequence: &mut Sequence) -> usize {
    let mut is_working = || sequence.wait().and_then(|()| sequence.step(&mut Budget::layers(1))).unwrap().is_working();
    (1..).find(|_| !is_working()).unwrap()
}

/// The layer units that `sequence` uses until it has no work, however many calls that takes.
fn units_used(sequence: &mut Sequence) -> usize {
    let mut units = 0;
    loop {
        let mut budget = Budget::layers(1);
        let step = sequence.wait().and_then(|()| sequence.step(&mut budget)).unwrap();
        units += usize::from(budget.is_spent());
        if !step.is_working() {
            return units;
        }
    }
}

fn on_gpu(device: &GpuDevice, options: GpuOptions) -> ModelBuilder {
    Model::builder().backend(Backend::Device(device.clone())).gpu_options(options)
}

/// Arbitrary tokens of the synthetic model.
fn tokens(count: usize) -> Vec<u32> {
    (0..count as u32).map(|index| (index * index + 7 * index) % 953).collect()
}

/// Bytes that start some way into their allocation.
struct Offset(Vec<u8>, usize);

impl Offset {
    fn new(bytes: &[u8], offset: usize) -> Self {
        Self([&vec![0; offset], bytes].concat(), offset)
    }
}

impl AsRef<[u8]> for Offset {
    fn as_ref(&self) -> &[u8] {
        &self.0[self.1..]
    }
}
