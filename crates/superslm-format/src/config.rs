use bytemuck::{Pod, Zeroable};

use crate::error::{bounds, multiple, within};
use crate::layer::StoredLayer;
use crate::{
    Attention, BLOCK, Container, FormatError, LayerSpec, Layers, Mixer, Module, Norm, Projection, SectionId, Tag,
    limits,
};

/// The shape of a model, and the few numbers that its arithmetic takes from the converter.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Config {
    /// What each layer is.
    pub layers: Layers,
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
    /// The most positions in a sequence.
    pub context: usize,
    /// Fraction bits of the residual stream.
    pub residual_point: u32,
    /// The norms' epsilon, as a mantissa from 2^14 to 2^15 - 1 and a binary exponent.
    pub epsilon: (u32, i32),
    /// What the embedding is multiplied by, as a mantissa from 2^14 to 2^15 and a binary exponent.
    pub embedding_scale: (u32, i32),
    /// Whether the embedding matrix is also the head.
    pub tied_head: bool,
}

/// The start of the config section. The embedding's scale follows it, and then a [`StoredLayer`] for each layer.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(crate) struct StoredShape {
    sizes: [u32; 8],
    residual_point: u32,
    epsilon_mantissa: u32,
    epsilon_exponent: i32,
    pub(crate) flags: u32,
}

pub(crate) const TIED_HEAD: u32 = 1;

impl StoredShape {
    /// The config of a model whose layers are all `spec`. It has yet to be validated.
    pub(crate) fn with_layers(self, spec: LayerSpec) -> Config {
        let [layers, hidden, feed_forward, heads, kv_heads, head_dim, vocabulary, context] =
            self.sizes.map(|size| size as usize);
        Config {
            layers: Layers::repeat(spec, layers),
            hidden,
            feed_forward,
            heads,
            kv_heads,
            head_dim,
            vocabulary,
            context,
            residual_point: self.residual_point,
            epsilon: (self.epsilon_mantissa, self.epsilon_exponent),
            embedding_scale: Config::UNSCALED,
            tied_head: self.flags & TIED_HEAD != 0,
        }
    }
}

impl Config {
    /// The `embedding_scale` of 1.
    pub const UNSCALED: (u32, i32) = (1 << 15, -15);

    /// Room for the sections that a writer gives a model or an embedder of this shape, besides its schemas.
    pub fn most_sections(&self) -> usize {
        self.layers.iter().map(|spec| spec.most_sections()).sum::<usize>() + 19 + limits::ROPE_TABLES + limits::GOLDENS
    }

    /// Whether its layers are [BERT's](LayerSpec::ENCODER). It then has a learned vector for each position too.
    #[inline]
    pub fn is_encoder(&self) -> bool {
        self.layers[0].encoder
    }

    /// The sections that are plain 32-bit values, with their counts: RoPE tables first, then biases, and an encoder's
    /// offsets and positions.
    pub fn vectors(&self) -> Vec<(SectionId, usize)> {
        let ropes = (0..self.rope_tables()).map(|table| (Tag::ROPE.at(table), self.context * self.head_dim));
        let mut all = Vec::from_iter(ropes);
        for (layer, projection) in self.biases() {
            all.push((projection.bias_tag().at(layer), self.shape(projection).0));
        }
        if self.is_encoder() {
            Norm::all(self).for_each(|norm| all.push((norm.offsets(), self.hidden)));
            all.push((Tag::POSITIONS.at(0), self.context * self.hidden));
        }
        all
    }

    /// Width of all query heads together.
    pub fn query_width(&self) -> usize {
        self.heads * self.head_dim
    }

    /// Width of all key heads together, and of all value heads.
    pub fn kv_width(&self) -> usize {
        self.kv_heads * self.head_dim
    }

    /// Width of the widest input of a matmul.
    pub fn widest_input(&self) -> usize {
        self.hidden.max(self.query_width()).max(self.feed_forward)
    }

    /// Width of the widest result of a layer's matmul.
    pub fn widest_output(&self) -> usize {
        self.projections().map(|(_, projection)| self.shape(projection).0).max().unwrap_or(0)
    }

    /// The options of a layer that has attention.
    ///
    /// # Panics
    ///
    /// If it has another mixer.
    #[inline]
    pub fn attention(&self, layer: usize) -> Attention {
        self.layers[layer].attention().expect("the layer has attention")
    }

    /// How many RoPE tables the model has.
    pub fn rope_tables(&self) -> usize {
        let used = self.layers.iter().filter_map(|spec| spec.attention()?.rope);
        used.max().map_or(0, |last| usize::from(last) + 1)
    }

    /// The positions that a layer's convolution spans, or 0 if it has none.
    pub fn taps(&self, layer: usize) -> usize {
        if let Mixer::Convolution { taps } = self.layers[layer].mixer { taps as usize } else { 0 }
    }

    /// The sections that hold [`Gains`](crate::Gains), with their counts: every norm, and then every convolution.
    pub fn gains(&self) -> impl Iterator<Item = (SectionId, usize)> {
        let taps = (0..self.layers.len()).map(|layer| (Tag::TAPS.at(layer), self.taps(layer) * self.hidden));
        Norm::all(self).map(|norm| (norm.section(), norm.width(self))).chain(taps.filter(|&(_, count)| count > 0))
    }

    /// Every matrix of the layers, with its layer, in the order of the forward pass.
    pub fn projections(&self) -> impl Iterator<Item = (usize, Projection)> {
        let layers = self.layers.iter().enumerate();
        layers.flat_map(|(layer, spec)| spec.projections().iter().map(move |&projection| (layer, projection)))
    }

    /// The same, with each matrix taken apart into the modules that it stacks.
    pub fn modules(&self) -> impl Iterator<Item = (usize, Module)> {
        self.projections()
            .flat_map(|(layer, projection)| Module::of(projection).iter().map(move |&module| (layer, module)))
    }

    /// The matrices that have a bias, with their layers.
    pub fn biases(&self) -> impl Iterator<Item = (usize, Projection)> {
        self.projections().filter(|&(layer, projection)| self.layers[layer].has_bias(projection))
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
            Projection::Up => (self.feed_forward, self.hidden),
            Projection::GatedQkv => (Module::HeadGates.outputs(self).end, self.hidden),
            Projection::ConvolutionIn => (3 * self.hidden, self.hidden),
            Projection::ConvolutionOut => (self.hidden, self.hidden),
        }
    }

    /// Every matrix of a model, with its rows and columns if none of them is packed.
    pub fn matrices(&self) -> impl Iterator<Item = (SectionId, (usize, usize))> {
        let tables = [Tag::EMBEDDING, Tag::HEAD].into_iter().take(if self.tied_head { 1 } else { 2 });
        let layers = self.projections().map(|(layer, projection)| (projection.tag().at(layer), self.shape(projection)));
        tables.map(|tag| (tag.at(0), (self.table_rows(), self.hidden))).chain(layers)
    }

    /// The weights in a layer's matrices.
    pub fn layer_weights(&self, layer: usize) -> u64 {
        let shapes = self.layers[layer].projections().iter().map(|&projection| self.shape(projection));
        shapes.map(|(rows, columns)| rows as u64 * columns as u64).sum()
    }

    /// The weights in the matrices of all layers.
    pub fn all_layer_weights(&self) -> u64 {
        (0..self.layers.len()).map(|layer| self.layer_weights(layer)).sum()
    }

    /// Bytes of KV cache that one token keeps in `layer`.
    #[inline]
    pub fn layer_kv_bytes(&self, layer: usize) -> usize {
        match self.layers[layer].mixer {
            Mixer::Attention(attention) => self.kv_heads * attention.head_kv_bytes(self.head_dim),
            // An exponent, and 16 bits for each channel.
            Mixer::Convolution { .. } => 4 + 2 * self.hidden,
        }
    }

    /// Bytes of KV cache that one token keeps.
    pub fn token_kv_bytes(&self) -> usize {
        (0..self.layers.len()).map(|layer| self.layer_kv_bytes(layer)).sum()
    }

    /// Checks every field against the format's limits.
    pub fn validate(&self) -> Result<(), FormatError> {
        self.layers.validate()?;
        for (field, width, most) in [
            ("the hidden size", self.hidden, limits::HIDDEN),
            ("the feed-forward size", self.feed_forward, limits::FEED_FORWARD),
        ] {
            multiple(field, within(field, width, BLOCK..=most)? as u64, BLOCK as u64)?;
        }
        if !([64, 128, 256].contains(&self.head_dim) || self.is_encoder() && self.head_dim == 32) {
            return Err(bounds("the head size", self.head_dim, "64, 128 or 256, or 32 in an encoder"));
        }
        within("the number of heads", self.heads, 1..=limits::HIDDEN / self.head_dim)?;
        within("the number of key/value heads", self.kv_heads, 1..=self.heads)?;
        multiple("the number of heads", self.heads as u64, self.kv_heads as u64)?;
        if self.is_encoder() {
            within("the width of an encoder's key heads", self.kv_width(), self.hidden..=self.hidden)?;
            within("the width of an encoder's query heads", self.query_width(), self.hidden..=self.hidden)?;
            // Its biases and offsets are added to the residual stream as they are.
            within("an encoder's binary point", self.residual_point, 16..=16)?;
            within("an embedder's length in tokens", self.context, limits::EMBEDDER_TOKENS)?;
        }
        within("the vocabulary size", self.vocabulary, 1..=limits::VOCABULARY)?;
        let fitting = limits::ROPE_VALUES / (self.head_dim * self.rope_tables()).max(1);
        within("the context length", self.context, 1..=limits::CONTEXT.min(fitting))?;
        within("the residual's binary point", self.residual_point, 0..=limits::RESIDUAL_POINT)?;
        within("epsilon's mantissa", self.epsilon.0, 1 << 14..=(1 << 15) - 1)?;
        within("epsilon's exponent", self.epsilon.1, -limits::EXPONENT..=limits::EXPONENT)?;
        within("the mantissa of the embedding's scale", self.embedding_scale.0, 1 << 14..=1 << 15)?;
        within("the exponent of the embedding's scale", self.embedding_scale.1, -limits::EXPONENT..=limits::EXPONENT)?;
        Ok(())
    }

    /// The bytes of the config section.
    pub fn to_bytes(&self) -> Vec<u8> {
        let Self { hidden, feed_forward, heads, kv_heads, head_dim, vocabulary, context, .. } = *self;
        let sizes = [self.layers.len(), hidden, feed_forward, heads, kv_heads, head_dim, vocabulary, context];
        let shape = StoredShape {
            sizes: sizes.map(|size| size as u32),
            residual_point: self.residual_point,
            epsilon_mantissa: self.epsilon.0,
            epsilon_exponent: self.epsilon.1,
            flags: if self.tied_head { TIED_HEAD } else { 0 },
        };
        let layers: Vec<StoredLayer> = self.layers.iter().map(|spec| spec.to_stored()).collect();
        let embedding_scale = [self.embedding_scale.0, self.embedding_scale.1 as u32];
        [bytemuck::bytes_of(&shape), bytemuck::bytes_of(&embedding_scale), bytemuck::cast_slice(&layers)].concat()
    }

    pub(crate) fn read(file: &Container) -> Result<Self, FormatError> {
        let id = Tag::CONFIG.at(0);
        let shape = file.values::<u8>(id)?.get(..size_of::<StoredShape>()).ok_or_else(|| id.error("ends early"))?;
        let shape: StoredShape = bytemuck::pod_read_unaligned(shape);
        within("the config's flags", shape.flags, 0..=TIED_HEAD)?;
        let mut config = shape.with_layers(LayerSpec::transformer(false, false));
        config.layers.validate()?;

        let length = size_of::<StoredShape>() + 8 + config.layers.len() * size_of::<StoredLayer>();
        let rest = &file.exactly::<u32>(id, length as u64 / 4)?[size_of::<StoredShape>() / 4..];
        config.embedding_scale = (rest[0], rest[1] as i32);
        for (layer, &stored) in rest[2..].as_chunks().0.iter().enumerate() {
            config.layers = config.layers.with(layer, LayerSpec::from_stored(stored)?);
        }
        config.validate().map(|()| config)
    }
}
