//! What each layer of a model is. A layer's sections, operations, KV cache and calibration all follow from this.

use std::fmt;
use std::ops::Deref;

use crate::error::within;
use crate::{FormatError, Norm, Projection, limits};

/// One layer: a mixer, which lets a token see earlier ones, and then a gated feed-forward part. Each has an RMS norm
/// before it, and its result is added to the residual stream.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct LayerSpec {
    /// How a token sees earlier ones.
    pub mixer: Mixer,
    /// The curve of the feed-forward gate.
    pub activation: Activation,
}

/// How a token sees earlier ones.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Mixer {
    /// Causal grouped-query attention over the whole context, with RoPE.
    Attention(Attention),
}

/// The options of an attention layer.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Attention {
    /// Whether Q, K and V have biases.
    pub qkv_bias: bool,
    /// Whether each query head and key head is normalised.
    pub qk_norm: bool,
    /// Whether queries and keys have 13 bits instead of 8.
    pub wide_keys: bool,
}

/// The curve of a feed-forward gate.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Activation {
    /// `x * sigmoid(x)`.
    Silu,
}

/// A layer as the file has it: the mixer, the mixer's flags and the activation.
pub(crate) type StoredLayer = [u32; 3];

impl LayerSpec {
    /// Llama's layer, with or without the two additions that Qwen makes to it.
    pub const fn transformer(qkv_bias: bool, qk_norm: bool) -> Self {
        let attention = Attention { qkv_bias, qk_norm, wide_keys: false };
        Self { mixer: Mixer::Attention(attention), activation: Activation::Silu }
    }

    /// Its matrices, in the order that it uses them.
    pub fn projections(self) -> &'static [Projection] {
        match self.mixer {
            Mixer::Attention(_) => &[Projection::Qkv, Projection::Output, Projection::GateUp, Projection::Down],
        }
    }

    /// Whether a bias is added to the result of `projection`.
    pub fn has_bias(self, projection: Projection) -> bool {
        match self.mixer {
            Mixer::Attention(attention) => attention.qkv_bias && projection == Projection::Qkv,
        }
    }

    /// Its norms, if it is layer number `layer`.
    pub fn norms(self, layer: usize) -> Vec<Norm> {
        let mut norms = vec![Norm::Attention(layer), Norm::FeedForward(layer)];
        match self.mixer {
            Mixer::Attention(attention) if attention.qk_norm => norms.extend([Norm::Query(layer), Norm::Key(layer)]),
            Mixer::Attention(_) => {}
        }
        norms
    }

    /// The bytes that one key/value head caches for one token.
    pub fn head_kv_bytes(self, head_dim: usize) -> usize {
        match self.mixer {
            // Two 32-bit scales, the key and the value.
            Mixer::Attention(attention) => 8 + head_dim * if attention.wide_keys { 3 } else { 2 },
        }
    }

    pub(crate) fn most_sections(self) -> usize {
        match self.mixer {
            // Four matrices in both widths, four norms and the biases.
            Mixer::Attention(_) => 13,
        }
    }

    pub(crate) fn to_stored(self) -> StoredLayer {
        let (mixer, flags) = match self.mixer {
            Mixer::Attention(Attention { qkv_bias, qk_norm, wide_keys }) => {
                (0, u32::from(qkv_bias) + 2 * u32::from(qk_norm) + 4 * u32::from(wide_keys))
            }
        };
        [mixer, flags, self.activation as u32]
    }

    pub(crate) fn from_stored([mixer, flags, activation]: StoredLayer) -> Result<Self, FormatError> {
        within("a layer's mixer", mixer, 0..=0)?;
        within("a layer's flags", flags, 0..=7)?;
        within("a layer's activation", activation, 0..=0)?;
        let attention = Attention { qkv_bias: flags & 1 != 0, qk_norm: flags & 2 != 0, wide_keys: flags & 4 != 0 };
        Ok(Self { mixer: Mixer::Attention(attention), activation: Activation::Silu })
    }
}

/// A model's layers. It reads as a slice, but has a fixed size, so that a [`Config`](crate::Config) can be a constant.
#[derive(Clone, Copy)]
pub struct Layers {
    specs: [LayerSpec; limits::LAYERS],
    /// As it was asked for, so that a count past the limit can be reported.
    count: usize,
}

impl Layers {
    /// `count` layers that are all alike.
    pub const fn repeat(spec: LayerSpec, count: usize) -> Self {
        Self { specs: [spec; limits::LAYERS], count }
    }

    /// The same, with another spec for one layer.
    #[must_use]
    pub const fn with(mut self, layer: usize, spec: LayerSpec) -> Self {
        self.specs[layer] = spec;
        self
    }

    /// The same, with wide keys in exactly the layers whose bits are set in `mask`.
    #[must_use]
    pub const fn with_wide_keys(mut self, mask: u128) -> Self {
        let mut layer = 0;
        while layer < limits::LAYERS {
            let Mixer::Attention(attention) = &mut self.specs[layer].mixer;
            attention.wide_keys = mask >> layer & 1 == 1;
            layer += 1;
        }
        self
    }

    pub(crate) fn validate(&self) -> Result<(), FormatError> {
        within("the number of layers", self.count, 1..=limits::LAYERS).map(drop)
    }
}

impl Deref for Layers {
    type Target = [LayerSpec];

    #[inline]
    fn deref(&self) -> &[LayerSpec] {
        &self.specs[..self.count.min(limits::LAYERS)]
    }
}

impl PartialEq for Layers {
    fn eq(&self, other: &Self) -> bool {
        **self == **other
    }
}

impl Eq for Layers {}

impl fmt::Debug for Layers {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_list().entries(self.chunk_by(PartialEq::eq).map(|run| (run.len(), run[0]))).finish()
    }
}
