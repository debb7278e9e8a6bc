//! The good files that the targets start from. They are small, so that many inputs run in a second.

use std::sync::LazyLock;

use crate::Checkpoint;
use superslm::{Adapter, Model};
use superslm_core::synthetic::{
    SYNTHETIC, layers, random_adapter, random_adapter_of, random_model, random_packed_model,
};
use superslm_format::{Config, Kind, LayerSpec, Layers};

use super::forge::Seed;

const SHAPE: Config = Config {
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
pub(crate) static VOICE: LazyLock<Adapter> =
    LazyLock::new(|| Adapter::load(&BASE, random_adapter(&*BASE, "voice", 16)).unwrap());

/// Converted ones bring what the others lack: normalisation, whole words, a start token, golden runs and schemas.
pub(crate) static MODELS: LazyLock<[Seed; 4]> = LazyLock::new(|| {
    let converted = |mut checkpoint: Checkpoint| {
        checkpoint.add_token("ll\u{e9}", false, true);
        checkpoint.converted(|conversion| conversion.context(64).schema("mood", r#"{"enum": ["calm", 3]}"#))
    };
    let packed = random_packed_model(&Config {
        head_dim: 128,
        layers: Layers::repeat(LayerSpec::transformer(true, false), 2).with_wide_keys(0b010),
        ..SHAPE
    });
    [BASE_BYTES.clone(), packed, converted(Checkpoint::qwen3()), converted(Checkpoint::llama3())]
        .map(|bytes| Seed::new(Kind::Model, bytes))
});

pub(crate) static ADAPTERS: LazyLock<[Seed; 2]> = LazyLock::new(|| {
    let widest = random_adapter_of(&*BASE, "wide", |layer, module| if module as usize % 3 == layer { 512 } else { 0 });
    [random_adapter(&*BASE, "narrow", 16), widest].map(|bytes| Seed::new(Kind::Adapter, bytes))
});
