use bytemuck::{Pod, Zeroable};

use crate::error::{bounds, multiple, within};
use crate::{BLOCK, Container, FormatError, Projection, SectionId, Tag, limits};

/// The shape of a model, and the few numbers that its arithmetic takes from the converter.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Config {
    /// Transformer layers.
    pub layers: usize,
    /// Width of the residual stream.
    pub hidden: usize,
    /// Width of the feed-forward layer.
    pub feed_forward: usize,
    /// Query heads.
    pub heads: usize,
    /// Key and value heads.
    pub kv_heads: usize,
    /// Width of one head.
    pub head_dim: usize,
    /// Logits that the head gives. The tokenizer may have fewer tokens.
    pub vocabulary: usize,
    /// Positions in the RoPE table.
    pub context: usize,
    /// Fraction bits of the residual stream.
    pub residual_point: u32,
    /// The norms' epsilon, as a mantissa from 2^14 to 2^15 - 1 and a binary exponent.
    pub epsilon: (u32, i32),
    /// Whether the embedding matrix is also the head.
    pub tied_head: bool,
    /// Whether Q, K and V have biases.
    pub biases: bool,
    /// Whether each query and key head is normalised.
    pub head_norms: bool,
    /// Bit `n` is set if layer `n` keeps 13-bit queries and keys.
    pub wide_keys: u128,
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Stored {
    sizes: [u32; 8],
    residual_point: u32,
    epsilon_mantissa: u32,
    epsilon_exponent: i32,
    flags: u32,
    wide_keys: [u8; 16],
}

const TIED_HEAD: u32 = 1;
const BIASES: u32 = 2;
const HEAD_NORMS: u32 = 4;

impl Config {
    /// Room for the sections that a writer gives a model of this shape, besides its schemas.
    pub fn most_sections(&self) -> usize {
        13 * self.layers + 17 + limits::GOLDENS
    }

    /// Width of all query heads together.
    pub fn query_width(&self) -> usize {
        self.heads * self.head_dim
    }

    /// Width of all key heads together, and of all value heads.
    pub fn kv_width(&self) -> usize {
        self.kv_heads * self.head_dim
    }

    /// Width of the widest input of a product.
    pub fn widest_input(&self) -> usize {
        self.hidden.max(self.query_width()).max(self.feed_forward)
    }

    /// Whether `layer` keeps 13-bit queries and keys.
    pub fn has_wide_keys(&self, layer: usize) -> bool {
        self.wide_keys >> layer & 1 == 1
    }

    /// Rows of the embedding and head matrices: the vocabulary, padded to whole blocks.
    pub fn table_rows(&self) -> usize {
        self.vocabulary.next_multiple_of(BLOCK)
    }

    /// A projection's outputs and inputs.
    pub fn shape(&self, projection: Projection) -> (usize, usize) {
        match projection {
            Projection::Qkv => (self.query_width() + 2 * self.kv_width(), self.hidden),
            Projection::Output => (self.hidden, self.query_width()),
            Projection::GateUp => (2 * self.feed_forward, self.hidden),
            Projection::Down => (self.hidden, self.feed_forward),
        }
    }

    /// Every matrix of a model, with its rows and columns if none of them is packed.
    pub fn matrices(&self) -> impl Iterator<Item = (SectionId, (usize, usize))> {
        let tables = [Tag::EMBEDDING, Tag::HEAD].into_iter().take(if self.tied_head { 1 } else { 2 });
        let layer = |n| Projection::ALL.map(|projection| (projection.tag().at(n), self.shape(projection)));
        tables.map(|tag| (tag.at(0), (self.table_rows(), self.hidden))).chain((0..self.layers).flat_map(layer))
    }

    /// Weights in one layer's four projections.
    pub fn layer_weights(&self) -> u64 {
        Projection::ALL.into_iter().map(|projection| self.shape(projection)).map(|(r, c)| r as u64 * c as u64).sum()
    }

    /// Bytes of K/V that one head keeps for one token in `layer`: two steps, the key and the value.
    pub fn head_kv_bytes(&self, layer: usize) -> usize {
        8 + self.head_dim * if self.has_wide_keys(layer) { 3 } else { 2 }
    }

    /// Bytes of K/V that one token keeps.
    pub fn token_kv_bytes(&self) -> usize {
        (0..self.layers).map(|layer| self.kv_heads * self.head_kv_bytes(layer)).sum()
    }

    /// Checks every field against the format's limits.
    pub fn validate(&self) -> Result<(), FormatError> {
        within("the number of layers", self.layers, 1..=limits::LAYERS)?;
        for (field, width, most) in [
            ("the hidden size", self.hidden, limits::HIDDEN),
            ("the feed-forward size", self.feed_forward, limits::FEED_FORWARD),
        ] {
            multiple(field, within(field, width, BLOCK..=most)? as u64, BLOCK as u64)?;
        }
        if ![64, 128].contains(&self.head_dim) {
            return Err(bounds("the head size", self.head_dim, "64 or 128"));
        }
        within("the number of heads", self.heads, 1..=limits::HIDDEN / self.head_dim)?;
        within("the number of key/value heads", self.kv_heads, 1..=self.heads)?;
        multiple("the number of heads", self.heads as u64, self.kv_heads as u64)?;
        within("the vocabulary size", self.vocabulary, 1..=limits::VOCABULARY)?;
        within("the context length", self.context, 1..=limits::CONTEXT)?;
        within("the residual's binary point", self.residual_point, 0..=limits::RESIDUAL_POINT)?;
        within("epsilon's mantissa", self.epsilon.0, 1 << 14..=(1 << 15) - 1)?;
        within("epsilon's exponent", self.epsilon.1, -limits::EXPONENT..=limits::EXPONENT)?;
        let wide_layers = (u128::BITS - self.wide_keys.leading_zeros()) as usize;
        within("the last layer with wide keys", wide_layers, 0..=self.layers)?;
        Ok(())
    }

    /// The bytes of the config section.
    pub fn to_bytes(&self) -> Vec<u8> {
        let Self { layers, hidden, feed_forward, heads, kv_heads, head_dim, vocabulary, context, .. } = *self;
        let flag = |set: bool, bit: u32| u32::from(set) * bit;
        let stored = Stored {
            sizes: [layers, hidden, feed_forward, heads, kv_heads, head_dim, vocabulary, context].map(|n| n as u32),
            residual_point: self.residual_point,
            epsilon_mantissa: self.epsilon.0,
            epsilon_exponent: self.epsilon.1,
            flags: flag(self.tied_head, TIED_HEAD) + flag(self.biases, BIASES) + flag(self.head_norms, HEAD_NORMS),
            wide_keys: self.wide_keys.to_le_bytes(),
        };
        bytemuck::bytes_of(&stored).to_vec()
    }

    pub(crate) fn read(file: &Container) -> Result<Self, FormatError> {
        let stored = file.exactly::<Stored>(Tag::CONFIG.at(0), 1)?[0];
        let flags = within("the config's flags", stored.flags, 0..=TIED_HEAD + BIASES + HEAD_NORMS)?;
        let [layers, hidden, feed_forward, heads, kv_heads, head_dim, vocabulary, context] =
            stored.sizes.map(|n| n as usize);
        let config = Self {
            layers,
            hidden,
            feed_forward,
            heads,
            kv_heads,
            head_dim,
            vocabulary,
            context,
            residual_point: stored.residual_point,
            epsilon: (stored.epsilon_mantissa, stored.epsilon_exponent),
            tied_head: flags & TIED_HEAD != 0,
            biases: flags & BIASES != 0,
            head_norms: flags & HEAD_NORMS != 0,
            wide_keys: u128::from_le_bytes(stored.wide_keys),
        };
        config.validate()?;
        Ok(config)
    }
}
