//! What each layer of a model is. A layer's sections, operations, KV cache and calibration all follow from this.

use std::fmt;
use std::num::NonZeroU32;
use std::ops::{Deref, Range};

use crate::error::within;
use crate::{FormatError, Norm, Projection, Tag, limits};

/// One layer: a mixer, which lets a token see earlier ones, and then a gated feed-forward part. Each has an RMS norm
/// before it, and its result is added to the residual stream.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct LayerSpec {
    /// How a token sees earlier ones.
    pub mixer: Mixer,
    /// The curve of the feed-forward gate.
    pub activation: Activation,
    /// Whether each of the two results is normalised too, before it is added.
    pub post_norms: bool,
    /// Whether it is instead as in BERT. A token then sees its whole text. The norms are LayerNorms, whose results take
    /// the place of the residual stream. Every matrix has a bias, and the feed-forward part has no gate.
    pub encoder: bool,
}

/// How a token sees earlier ones.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Mixer {
    /// Grouped-query attention, which is causal unless the layer is an encoder's.
    Attention(Attention),
    /// A causal convolution of each channel by itself, between two gates.
    Convolution {
        /// The positions that it spans, the token's own included.
        taps: u32,
    },
}

/// The options of an attention layer.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Attention {
    /// Whether Q, K and V have biases.
    pub qkv_bias: bool,
    /// Whether each query head and key head is normalised.
    pub qk_norm: bool,
    /// Whether queries and keys have more than 8 bits.
    pub wide_keys: bool,
    /// Whether each head's result is multiplied by a gate of its own.
    pub head_gates: bool,
    /// Which RoPE table turns its queries and keys, if any does.
    pub rope: Option<u8>,
    /// The most positions that a token sees, its own included. Without a window it sees all.
    pub window: Option<NonZeroU32>,
}

/// The curve of a feed-forward gate.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Activation {
    /// `x * sigmoid(x)`.
    Silu,
    /// GELU, in its approximation by `tanh`.
    Gelu,
    /// GELU as the error function defines it, which BERT has.
    GeluErf,
}

/// A layer as the file has it: the mixer, its flags, its span and its RoPE table, the activation and the layer's flags.
pub(crate) type StoredLayer = [u32; 6];

impl Attention {
    /// Llama's.
    pub const PLAIN: Self =
        Self { qkv_bias: false, qk_norm: false, wide_keys: false, head_gates: false, rope: Some(0), window: None };

    /// The positions that the token at `position` sees.
    #[inline]
    pub fn seen(self, position: usize) -> Range<usize> {
        let end = position + 1;
        self.window.map_or(0, |window| end.saturating_sub(window.get() as usize))..end
    }

    /// The bytes that one key/value head caches for one token: two 32-bit scales, the key and the value.
    #[inline]
    pub fn head_kv_bytes(self, head_dim: usize) -> usize {
        8 + head_dim * if self.wide_keys { 3 } else { 2 }
    }
}

impl LayerSpec {
    /// BERT's layer, which is the only one that an encoder has.
    pub const ENCODER: Self = Self {
        mixer: Mixer::Attention(Attention { qkv_bias: true, rope: None, ..Attention::PLAIN }),
        activation: Activation::GeluErf,
        post_norms: false,
        encoder: true,
    };

    /// A layer with this mixer, and the rest as in Llama.
    pub const fn of(mixer: Mixer) -> Self {
        Self { mixer, activation: Activation::Silu, post_norms: false, encoder: false }
    }

    /// Llama's layer, with or without the two additions that Qwen makes to it.
    pub const fn transformer(qkv_bias: bool, qk_norm: bool) -> Self {
        Self::of(Mixer::Attention(Attention { qkv_bias, qk_norm, ..Attention::PLAIN }))
    }

    /// Its attention, if that is its mixer.
    #[inline]
    pub fn attention(self) -> Option<Attention> {
        if let Mixer::Attention(attention) = self.mixer { Some(attention) } else { None }
    }

    /// Its matrices, in the order that it uses them.
    pub fn projections(self) -> &'static [Projection; 4] {
        use Projection::{ConvolutionIn, ConvolutionOut, Down, GateUp, GatedQkv, Output, Qkv, Up};

        match self.mixer {
            _ if self.encoder => &[Qkv, Output, Up, Down],
            Mixer::Attention(Attention { head_gates: false, .. }) => &[Qkv, Output, GateUp, Down],
            Mixer::Attention(Attention { head_gates: true, .. }) => &[GatedQkv, Output, GateUp, Down],
            Mixer::Convolution { .. } => &[ConvolutionIn, ConvolutionOut, GateUp, Down],
        }
    }

    /// Whether a bias is added to the result of `projection`.
    pub fn has_bias(self, projection: Projection) -> bool {
        self.encoder
            || self.attention().is_some_and(|attention| attention.qkv_bias) && projection == self.projections()[0]
    }

    /// Its norms, if it is layer number `layer`.
    pub fn norms(self, layer: usize) -> Vec<Norm> {
        let mut norms = vec![Norm::Mixer(layer), Norm::FeedForward(layer)];
        if self.attention().is_some_and(|attention| attention.qk_norm) {
            norms.extend([Norm::Query(layer), Norm::Key(layer)]);
        }
        if self.post_norms {
            norms.extend([Norm::AfterMixer(layer), Norm::AfterFeedForward(layer)]);
        }
        norms
    }

    pub(crate) fn most_sections(self) -> usize {
        // Four matrices in both widths, four norms, and the biases or the taps. An encoder has biases and offsets
        // instead.
        13 + 2 * usize::from(self.post_norms)
    }

    fn validate(self) -> Result<(), FormatError> {
        match self.mixer {
            Mixer::Attention(Attention { rope, window, .. }) => {
                within("a layer's RoPE table", rope.map_or(0, usize::from), 0..=limits::ROPE_TABLES - 1)?;
                within("a layer's window", window.map_or(1, NonZeroU32::get) as usize, 1..=limits::CONTEXT)
            }
            Mixer::Convolution { taps } => within("the length of a convolution", taps as usize, 1..=limits::TAPS),
        }
        .map(drop)
    }

    pub(crate) fn to_stored(self) -> StoredLayer {
        let [mixer, flags, span, rope] = match self.mixer {
            Mixer::Attention(Attention { qkv_bias, qk_norm, wide_keys, head_gates, rope, window }) => {
                let [bias, norm, wide, gates] = [qkv_bias, qk_norm, wide_keys, head_gates].map(u32::from);
                let rope = rope.map_or(0, |table| u32::from(table) + 1);
                [0, bias + 2 * norm + 4 * wide + 8 * gates, window.map_or(0, NonZeroU32::get), rope]
            }
            Mixer::Convolution { taps } => [1, 0, taps, 0],
        };
        [mixer, flags, span, rope, self.activation as u32, u32::from(self.post_norms) + 2 * u32::from(self.encoder)]
    }

    pub(crate) fn from_stored(stored: StoredLayer) -> Result<Self, FormatError> {
        let [mixer, flags, span, rope, activation, layer_flags] = stored;
        let is_attention = within("a layer's mixer", mixer, 0..=1)? == 0;
        within("a mixer's flags", flags, 0..=if is_attention { 15 } else { 0 })?;
        within("a layer's RoPE table", rope as usize, 0..=if is_attention { limits::ROPE_TABLES } else { 0 })?;
        let attention = Attention {
            qkv_bias: flags & 1 != 0,
            qk_norm: flags & 2 != 0,
            wide_keys: flags & 4 != 0,
            head_gates: flags & 8 != 0,
            rope: (rope as u8).checked_sub(1),
            window: NonZeroU32::new(span),
        };
        Ok(Self {
            mixer: if is_attention { Mixer::Attention(attention) } else { Mixer::Convolution { taps: span } },
            activation: [Activation::Silu, Activation::Gelu, Activation::GeluErf]
                [within("a layer's activation", activation as usize, 0..=2)?],
            post_norms: within("a layer's flags", layer_flags, 0..=2)? == 1,
            encoder: layer_flags == 2,
        })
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

    /// The same, with wide keys in exactly the attention layers whose bits are set in `mask`.
    #[must_use]
    pub const fn with_wide_keys(mut self, mask: u128) -> Self {
        let mut layer = 0;
        while layer < limits::LAYERS {
            if let Mixer::Attention(attention) = &mut self.specs[layer].mixer {
                attention.wide_keys = mask >> layer & 1 == 1;
            }
            layer += 1;
        }
        self
    }

    pub(crate) fn validate(&self) -> Result<(), FormatError> {
        within("the number of layers", self.count, 1..=limits::LAYERS)?;
        if self.iter().any(|spec| spec.encoder) && self.iter().any(|&spec| spec != LayerSpec::ENCODER) {
            return Err(Tag::CONFIG.at(0).error("has an encoder with a layer that is not BERT's"));
        }
        self.iter().try_for_each(|spec| spec.validate())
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
