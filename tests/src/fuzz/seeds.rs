//! The good files that the targets start from. They are small, so that many inputs run in a second.

use std::num::NonZeroU32;
use std::sync::LazyLock;

use crate::Checkpoint;
use superslm::{Adapter, Embedder, Model};
use superslm_core::synthetic::{
    ENCODER, HYBRID, SYNTHETIC, layers, random_adapter, random_adapter_of, random_embedder, random_model,
    random_packed_model,
};
use superslm_format::{Attention, Config, Kind, LayerSpec, Layers, Mixer, Pooling};

use super::forge::Seed;

pub(crate) const SHAPE: Config = Config {
    layers: layers(2),
    hidden: 64,
    feed_forward: 64,
    heads: 2,
    kv_heads: 1,
    head_dim: 64,
    vocabulary: 1000,
    context: 192,
    ..SYNTHETIC
};

pub(crate) static BASE_BYTES: LazyLock<Vec<u8>> = LazyLock::new(|| random_model(&SHAPE));
pub(crate) static BASE: LazyLock<Model> = LazyLock::new(|| Model::load(&**BASE_BYTES).unwrap());
/// It calls tools in few tokens, and has the context for their declaration.
pub(crate) static CALLER: LazyLock<Model> = LazyLock::new(|| {
    Model::load(Checkpoint::tool_users()[3].1.converted(|conversion| conversion.context(400))).unwrap()
});
pub(crate) static VOICE: LazyLock<Adapter> =
    LazyLock::new(|| Adapter::load(&BASE, random_adapter(&*BASE, "voice", 16)).unwrap());

/// Its window is shorter than what the targets feed it.
pub(crate) static HYBRID_BYTES: LazyLock<Vec<u8>> = LazyLock::new(|| {
    let attention = Attention { window: NonZeroU32::new(6), ..HYBRID.attention(1) };
    let layers = HYBRID.layers.with(1, LayerSpec { mixer: Mixer::Attention(attention), ..HYBRID.layers[1] });
    random_packed_model(&Config { layers, hidden: 64, head_dim: 64, context: 192, ..HYBRID })
});

/// Converted ones bring what the others lack: normalisation, whole words, a start token, golden runs and schemas.
pub(crate) static MODELS: LazyLock<[Seed; 6]> = LazyLock::new(|| {
    let converted = |mut checkpoint: Checkpoint| {
        checkpoint.add_token("ll\u{e9}", false, true);
        checkpoint.converted(|conversion| conversion.context(64).schema("mood", r#"{"enum": ["calm", 3]}"#))
    };
    let packed = random_packed_model(&Config {
        head_dim: 128,
        layers: Layers::repeat(LayerSpec::transformer(true, false), 2).with_wide_keys(0b010),
        ..SHAPE
    });
    let [qwen, llama, gemma] = [Checkpoint::qwen3(), Checkpoint::llama3(), Checkpoint::gemma3()].map(converted);
    [BASE_BYTES.clone(), packed, HYBRID_BYTES.clone(), qwen, llama, gemma].map(|bytes| Seed::new(Kind::Model, bytes))
});

/// Each with the file of its base.
pub(crate) static ADAPTERS: LazyLock<[(Seed, &[u8]); 3]> = LazyLock::new(|| {
    let widest = random_adapter_of(&*BASE, "wide", |layer, module| if module as usize % 3 == layer { 512 } else { 0 });
    let hybrid = random_adapter(&Model::load(&**HYBRID_BYTES).unwrap(), "hybrid", 16);
    [(random_adapter(&*BASE, "narrow", 16), &BASE_BYTES), (widest, &BASE_BYTES), (hybrid, &HYBRID_BYTES)]
        .map(|(bytes, base)| (Seed::new(Kind::Adapter, bytes), &base[..]))
});

pub(crate) static EMBEDDER_BYTES: LazyLock<Vec<u8>> = LazyLock::new(|| {
    random_embedder(
        &Config { hidden: 64, feed_forward: 64, heads: 2, kv_heads: 2, context: 40, ..ENCODER },
        Pooling::Mean,
    )
});
pub(crate) static EMBEDDER: LazyLock<Embedder> = LazyLock::new(|| Embedder::load(&**EMBEDDER_BYTES).unwrap());
