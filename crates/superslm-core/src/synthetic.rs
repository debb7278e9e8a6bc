//! Models with random weights, made in integers so that they are the same bytes everywhere.
//!
//! The library's selfcheck runs them, and so do the benchmarks, the tests and the examples in the API's documentation.

use std::io::{self, Cursor};
use std::num::NonZeroU32;

use superslm_format::chat::{ChatFormat, ChatLayout, Skipped, Thinking, Trim, Wrapper};
use superslm_format::{
    Activation, AdapterWriter, AddedKind, AddedToken, Attention, CharClass, Config, EmbedderSettings, Gains, Kind,
    LayerSpec, Layers, MatrixWriter, Merge, Mixer, ModelFile, Module, Norm, PANEL, PackedWriter, Pooling, Projection,
    SectionId, SplitRule, Tag, VocabularyTables, WordRules, Writer,
};

use crate::fixed::{LIMIT, ceil_log2, mul_shift};
use crate::random::{GOLDEN_GAMMA, split_mix};

/// Layers with biases and norms in their attention. The second has wide keys.
pub const fn layers(count: usize) -> Layers {
    Layers::repeat(LayerSpec::transformer(true, true), count).with_wide_keys(0b010)
}

/// A small transformer, with a head of several slices, and more logits than tokens.
pub const SYNTHETIC: Config = Config {
    layers: layers(3),
    hidden: 192,
    feed_forward: 320,
    heads: 6,
    kv_heads: 2,
    head_dim: 128,
    vocabulary: 7001,
    context: 2048,
    residual_point: 18,
    epsilon: (21_475, -31),
    embedding_scale: Config::UNSCALED,
    tied_head: true,
};

/// The shape of Qwen2.5-0.5B.
pub const QWEN_500M: Config = Config {
    layers: Layers::repeat(LayerSpec::transformer(true, false), 24).with_wide_keys(1),
    hidden: 896,
    feed_forward: 4864,
    heads: 14,
    head_dim: 64,
    vocabulary: 151_936,
    context: 32_768,
    ..SYNTHETIC
};

const fn hybrid_layer(mixer: Mixer, activation: Activation, post_norms: bool) -> LayerSpec {
    LayerSpec { mixer, activation, post_norms, encoder: false }
}

const fn windowed(window: u32, attention: Attention) -> Mixer {
    Mixer::Attention(Attention { window: NonZeroU32::new(window), ..attention })
}

/// One of each kind of layer that [`layers`] lacks. The windows end inside a page, and the longer past 512 positions.
pub const HYBRID_LAYERS: Layers = {
    let unturned = Attention { rope: None, ..Attention::PLAIN };
    let gated = Attention { qk_norm: true, wide_keys: true, head_gates: true, rope: Some(1), ..Attention::PLAIN };
    Layers::repeat(hybrid_layer(Mixer::Convolution { taps: 3 }, Activation::Silu, false), 4)
        .with(1, hybrid_layer(windowed(21, gated), Activation::Gelu, true))
        .with(2, hybrid_layer(windowed(515, unturned), Activation::Gelu, false))
        .with(3, hybrid_layer(Mixer::Convolution { taps: 7 }, Activation::Silu, true))
};

/// Smaller still, with every feature of the arithmetic that [`SYNTHETIC`] lacks.
pub const HYBRID: Config = Config {
    layers: HYBRID_LAYERS,
    hidden: 128,
    feed_forward: 64,
    heads: 2,
    kv_heads: 1,
    head_dim: 256,
    vocabulary: 1000,
    context: 1024,
    embedding_scale: (25_905, -14),
    ..SYNTHETIC
};

/// A small encoder, with BERT's layers and heads of 32.
pub const ENCODER: Config = Config {
    layers: Layers::repeat(LayerSpec::ENCODER, 2),
    hidden: 192,
    heads: 6,
    kv_heads: 6,
    head_dim: 32,
    vocabulary: 1000,
    context: 300,
    residual_point: 16,
    ..SYNTHETIC
};

/// The file of the built-in synthetic embedder.
pub fn embedder() -> Vec<u8> {
    random_embedder(&ENCODER, Pooling::Mean)
}

/// As [`random_model`], for an embedder.
pub fn random_embedder(config: &Config, pooling: Pooling) -> Vec<u8> {
    let settings = EmbedderSettings {
        pooling,
        normalises: true,
        frame: [Some(958), Some(959)],
        prefixes: ["", "Q: ", ""].map(str::to_owned),
        baselines: [1 << 15, 5 << 13],
        fidelity: 0,
        golden: [0; 32],
    };
    write(config, false, Some(settings)).expect("memory takes every write").into_inner()
}

/// The file of the built-in synthetic model.
pub fn synthetic() -> Vec<u8> {
    random_model(&SYNTHETIC)
}

/// The file of a model of this shape, which must be valid and have at least 1,000 logits.
pub fn random_model(config: &Config) -> Vec<u8> {
    write(config, false, None).expect("memory takes every write").into_inner()
}

/// As [`random_model`], with 4-bit weights but for the values and the first layer's way down.
pub fn random_packed_model(config: &Config) -> Vec<u8> {
    write(config, true, None).expect("memory takes every write").into_inner()
}

/// The file of an adapter for a loaded `model`, whose weights follow from its name. The rank is whole panels.
pub fn random_adapter(model: &(impl AsRef<[u8]> + Clone + Send + Sync + 'static), name: &str, rank: usize) -> Vec<u8> {
    random_adapter_of(model, name, |_, _| rank)
}

/// As [`random_adapter`], with a rank for each layer and module. It leaves out those of rank 0.
pub fn random_adapter_of(
    model: &(impl AsRef<[u8]> + Clone + Send + Sync + 'static),
    name: &str,
    rank: impl Fn(usize, Module) -> usize,
) -> Vec<u8> {
    let write = || {
        let base = ModelFile::of_loaded(model);
        let (config, mut writer) = (base.config(), AdapterWriter::new(Cursor::new(Vec::new()), &base, name)?);
        let mut random = Random(name.bytes().fold(0, |seed, byte| split_mix(seed ^ u64::from(byte))));
        for (layer, module) in config.modules() {
            let ((outputs, inputs), rank @ 1..) = (module.shape(config), rank(layer, module)) else { continue };
            let down: Vec<u64> = (0..rank * inputs / 8).map(|_| random.next()).collect();
            let exponent = -30 - (ceil_log2(inputs * rank) / 2) as i16;
            random.fill(writer.module(layer, module, bytemuck::cast_slice(&down), rank)?, (outputs, rank), exponent)?;
        }
        writer.finish()
    };
    write().expect("memory takes every write").into_inner()
}

/// SplitMix64.
struct Random(u64);

impl Random {
    fn next(&mut self) -> u64 {
        let state = self.0;
        self.0 = state.wrapping_add(GOLDEN_GAMMA);
        split_mix(state)
    }

    /// From `least` up to but not including `least + 2^bits`.
    fn above(&mut self, least: i32, bits: u32) -> i32 {
        least + (self.next() >> (64 - bits)) as i32
    }

    /// Any byte is a code, -128 too.
    fn fill(
        &mut self,
        mut matrix: MatrixWriter<'_, Cursor<Vec<u8>>>,
        (rows, columns): (usize, usize),
        exponent: i16,
    ) -> io::Result<()> {
        let mut words = vec![0u64; PANEL * columns / 8];
        for _ in 0..rows / PANEL {
            words.fill_with(|| self.next());
            matrix.panel(bytemuck::cast_slice(&words), self.scales(), exponent)?;
        }
        matrix.finish()
    }

    fn fill_packed(
        &mut self,
        (writer, id): (&mut Writer<Cursor<Vec<u8>>>, SectionId),
        (rows, columns): (usize, usize),
        exponent: i16,
    ) -> io::Result<()> {
        let tables: [u64; 512] = std::array::from_fn(|_| self.next());
        let mut matrix = PackedWriter::new(writer, id, bytemuck::cast_ref(&tables))?;
        for _ in 0..rows / PANEL {
            let words: Vec<_> = (0..columns + columns / 16).map(|_| self.next()).collect();
            let (nibbles, choices) = words.split_at(columns);
            matrix.panel(bytemuck::cast_slice(nibbles), bytemuck::cast_slice(choices), self.scales(), exponent)?;
        }
        matrix.finish()
    }

    fn scales(&mut self) -> [u16; PANEL] {
        std::array::from_fn(|_| self.above(1 << 15, 15) as u16)
    }
}

fn write(config: &Config, is_packed: bool, embedder: Option<EmbedderSettings>) -> io::Result<Cursor<Vec<u8>>> {
    let weights: usize = config.matrices().map(|(_, (rows, columns))| rows * (columns + 3)).sum();
    let room = weights + 4 * config.context * config.head_dim * config.rope_tables() + (2 << 20);
    let kind = if embedder.is_some() { Kind::Embedder } else { Kind::Model };
    let mut writer = Writer::new(Cursor::new(Vec::with_capacity(room)), kind, config.most_sections())?;
    let mut random = Random(0);
    writer.section(Tag::CONFIG.at(0), &config.to_bytes())?;
    if let Some(settings) = embedder {
        settings.write(&mut writer)?;
        WordRules::write(&mut writer, |_| WordRules::IN_WORDS, &Default::default())?;
    } else {
        writer.section(Tag::CHAT.at(0), &chat_format().to_bytes())?;
    }
    for table in 0..config.rope_tables() {
        writer.section(Tag::ROPE.at(table), &rope(config, table))?;
    }
    tokenizer().write(&mut writer)?;
    for (id, count) in config.gains() {
        // Queries are the larger, so that attention is uneven. A convolution's weights have either sign.
        let exponent = if id == Norm::Query(id.index()).section() { -27 } else { -28 };
        let least = if id.tag() == Tag::TAPS { -1 << 27 } else { 1 << 27 };
        let values: Vec<i32> = (0..count).map(|_| random.above(least, 28)).collect();
        Gains { values: &values, exponent }.write(&mut writer, id)?;
    }
    for (id, count) in config.vectors().into_iter().filter(|(id, _)| id.tag() != Tag::ROPE) {
        writer.section(id, &Vec::from_iter((0..count).map(|_| random.above(-1 << 13, 14))))?;
    }
    for (id, (rows, columns)) in config.matrices() {
        // This makes a matmul's results about as large as its inputs.
        let exponent = -22 - (ceil_log2(columns) / 2) as i16;
        let mut packed = 0;
        if let Some(projection) = Projection::ALL.into_iter().find(|each| is_packed && each.tag() == id.tag()) {
            packed = match (projection, id.index()) {
                (Projection::Qkv | Projection::GatedQkv, _) => Module::Value.outputs(config).start,
                (Projection::Down, 0) => 0,
                _ => rows,
            };
            if packed > 0 {
                random.fill_packed(
                    (&mut writer, projection.packed_tag().at(id.index())),
                    (packed, columns),
                    exponent,
                )?;
            }
        }
        random.fill(MatrixWriter::new(&mut writer, id)?, (rows - packed, columns), exponent)?;
    }
    writer.finish()
}

/// Each pair turns by a fixed angle a position, and each angle is a fraction of the one before.
fn rope(config: &Config, index: usize) -> Vec<i32> {
    let (half, one) = (config.head_dim / 2, 1i64 << 30);
    let mut table = vec![0; config.context * config.head_dim];
    let mut half_tangent = one / (2 + index as i64);
    for pair in 0..half {
        let square = half_tangent * half_tangent / one;
        let [turn_cos, turn_sin] = [one - square, 2 * half_tangent].map(|side| (side * one / (one + square)) as i32);
        let (mut cos, mut sin) = (LIMIT, 0);
        for row in table.chunks_exact_mut(config.head_dim) {
            (row[pair], row[half + pair]) = (cos.clamp(-LIMIT, LIMIT), sin.clamp(-LIMIT, LIMIT));
            (cos, sin) = (
                mul_shift(cos, turn_cos, 30) - mul_shift(sin, turn_sin, 30),
                mul_shift(sin, turn_cos, 30) + mul_shift(cos, turn_sin, 30),
            );
        }
        half_tangent -= half_tangent * 8 / half as i64;
    }
    table
}

/// Every byte, each lower-case letter after a space or another, and two control tokens.
fn tokenizer() -> VocabularyTables {
    let mut token_bytes: Vec<Vec<u8>> = (0..=u8::MAX).map(|byte| vec![byte]).collect();
    let mut merges = Vec::new();
    for left in [b' '].into_iter().chain(b'a'..=b'z') {
        for right in b'a'..=b'z' {
            let (rank, merged) = (merges.len() as u32, token_bytes.len() as u32);
            merges.push(Merge { pair: [left.into(), right.into()], rank, merged });
            token_bytes.push(vec![left, right]);
        }
    }
    let (start, end) = (token_bytes.len() as u32, token_bytes.len() as u32 + 1);
    token_bytes.extend([b"<|start|>".to_vec(), b"<|end|>".to_vec()]);
    let class = |byte: u8| match byte {
        b'0'..=b'9' => CharClass::Number,
        b'\t'..=b'\r' | b' ' => CharClass::Space,
        b'A'..=b'Z' | b'a'..=b'z' | 0x80.. => CharClass::Letter,
        _ => CharClass::Other,
    };
    VocabularyTables {
        split: SplitRule::DigitsThenGpt2,
        byte_tokens: std::array::from_fn(|byte| byte as u32),
        token_bytes,
        merges,
        added: [start, end].map(|token| AddedToken::new(token, AddedKind::Control)).to_vec(),
        added_texts: Default::default(),
        classes: (0..=0x80).map(|byte| (char::from(byte), class(byte))).collect(),
        ends: vec![end],
        start: None,
        normalisation: None,
        words: Vec::new(),
        joiners: Default::default(),
    }
}

fn chat_format() -> ChatFormat {
    let wrapper = |role: &str| Wrapper {
        open: format!("<|start|>{role}\n"),
        close: "<|end|>\n".to_owned(),
        trim: Trim::default(),
    };
    let layout = ChatLayout {
        no_system: "<|start|>system\nBe brief.<|end|>\n".to_owned(),
        separator: String::new(),
        generation_prompt: wrapper("assistant").open,
        system: wrapper("system"),
        user: wrapper("user"),
        assistant: wrapper("assistant"),
        folded_user: None,
        tools: None,
        skipped_system: Skipped::Nothing,
    };
    let for_thinking = ChatLayout { generation_prompt: wrapper("thinker").open, ..layout.clone() };
    ChatFormat {
        layout,
        thinking: Some(Thinking { layout: for_thinking, open: "(".to_owned(), close: ")\n".to_owned() }),
    }
}
