//! The forward pass, as a list of operations that follows from each layer's spec.

use std::iter;
use std::ops::Range;

use superslm_format::{Activation, BLOCK, Config, Mixer, Norm, Projection};

use crate::{BackendError, Batch, ComputeBackend, HeadRows, Output, Pass};

/// One call of a [`Pass`], whose methods say what each does. A number is a layer, and a range is of a matmul's outputs.
#[derive(Debug, Clone)]
#[expect(missing_docs, reason = "each is the method of its name")]
pub enum Operation {
    Embed,
    Normalise(Norm),
    Adapt(usize, Projection),
    Project(usize, Projection, Range<usize>),
    Store(usize),
    Attend(usize),
    Convolve(usize),
    AddNormalised(Norm),
    Gate(Activation),
    Head(Range<usize>),
    TopK,
    ListedHead,
    Hidden,
}

/// The forward pass: the embedding, each layer, and what `output` needs.
pub fn operations(config: &Config, output: Output) -> impl Iterator<Item = Operation> {
    let layers = (0..config.layers.len()).flat_map(|layer| layer_operations(config, layer));
    iter::once(Operation::Embed).chain(layers).chain(output_operations(config, output))
}

/// The operations of one layer.
pub fn layer_operations(config: &Config, layer: usize) -> impl Iterator<Item = Operation> + use<> {
    use Operation::{Adapt, AddNormalised, Attend, Convolve, Gate, Normalise, Project, Store};

    let spec = config.layers[layer];
    // An adapter takes the matmul's input through its own first matrix.
    let [into_mixer, from_mixer, gate_up, down] = spec
        .projections()
        .map(|projection| [Adapt(layer, projection), Project(layer, projection, 0..config.shape(projection).0)]);
    let mix = match spec.mixer {
        Mixer::Attention(_) => Attend(layer),
        Mixer::Convolution { .. } => Convolve(layer),
    };
    let part = |before, first: [Operation; 2], store: Option<Operation>, between, second: [Operation; 2], after| {
        let ([a, b], [c, d]) = (first, second);
        [Normalise(before), a, b]
            .into_iter()
            .chain(store)
            .chain([between, c, d])
            .chain(spec.post_norms.then_some(AddNormalised(after)))
    };
    part(Norm::Mixer(layer), into_mixer, spec.encoder.then_some(Store(layer)), mix, from_mixer, Norm::AfterMixer(layer))
        .chain(part(
            Norm::FeedForward(layer),
            gate_up,
            None,
            Gate(spec.activation),
            down,
            Norm::AfterFeedForward(layer),
        ))
}

/// What follows the layers.
fn output_operations(config: &Config, output: Output) -> impl Iterator<Item = Operation> {
    let final_norm = Operation::Normalise(Norm::Final);
    let (first, head_rows, last) = match output {
        Output::None => (None, 0, None),
        Output::AllLogits | Output::TopK(_) => (Some(final_norm), config.table_rows(), Some(Operation::TopK)),
        Output::ListedLogits => (Some(final_norm), 0, Some(Operation::ListedHead)),
        Output::Hidden => (None, 0, Some(Operation::Hidden)),
    };
    // The head is cut into slices of no more weights than the first layer has.
    let width = (config.layer_weights(0) / config.hidden as u64) as usize / BLOCK * BLOCK;
    let slices = (0..head_rows).step_by(width).map(move |start| Operation::Head(start..head_rows.min(start + width)));
    first.into_iter().chain(slices).chain(last)
}

/// How many of the first operations fill the KV cache. Only rows with results need the rest.
pub fn kv_operations(config: &Config) -> usize {
    let last = config.layers.len() - 1;
    let fills_the_cache =
        |operation| matches!(operation, Operation::Attend(layer) | Operation::Convolve(layer) if layer == last);
    1 + operations(config, Output::None).position(fills_the_cache).expect("every layer has its mixer")
}

/// The layer units that a batch costs.
pub fn units(config: &Config, output: Output) -> usize {
    operations(config, output).filter(|operation| operation.ends_a_unit(config)).count()
}

impl Operation {
    /// Whether a layer unit ends with it. A unit is a layer or a slice of the head, and the last includes what follows.
    pub fn ends_a_unit(&self, config: &Config) -> bool {
        match self {
            Self::Head(outputs) => outputs.end < config.table_rows(),
            Self::Project(layer, projection, _) => *projection == Projection::Down && !config.layers[*layer].post_norms,
            Self::AddNormalised(norm) => matches!(norm, Norm::AfterFeedForward(_)),
            Self::TopK | Self::ListedHead | Self::Hidden => true,
            Self::Embed
            | Self::Normalise(_)
            | Self::Adapt(..)
            | Self::Store(_)
            | Self::Attend(_)
            | Self::Convolve(_)
            | Self::Gate(_) => false,
        }
    }

    /// Whether a row that wants `output` needs it. Rows with different outputs can share a batch, which skips an
    /// operation that none of them needs.
    pub fn is_needed(&self, output: Output, has_adapter: bool) -> bool {
        match self {
            Self::Adapt(..) => has_adapter,
            Self::TopK => matches!(output, Output::TopK(_)),
            _ => true,
        }
    }

    /// A matmul's outputs. They may be narrowed, by whole blocks, to run a part of it.
    pub fn outputs(&mut self) -> Option<&mut Range<usize>> {
        if let Self::Project(.., outputs) | Self::Head(outputs) = self { Some(outputs) } else { None }
    }

    /// Makes the call.
    pub fn run<B: ComputeBackend>(self, pass: &mut impl Pass<B>, batch: Batch<'_, '_, B>) -> Result<(), BackendError> {
        match self {
            Self::Embed => pass.embed(batch),
            Self::Normalise(norm) => pass.normalise(norm, batch),
            Self::Adapt(layer, projection) => pass.adapt(layer, projection, batch),
            Self::Project(layer, projection, outputs) => pass.project(layer, projection, outputs, batch),
            Self::Store(layer) => pass.store(layer, batch),
            Self::Attend(layer) => pass.attend(layer, batch),
            Self::Convolve(layer) => pass.convolve(layer, batch),
            Self::AddNormalised(norm) => pass.add_normalised(norm, batch),
            Self::Gate(activation) => pass.gate(activation, batch),
            Self::Head(outputs) => pass.head(HeadRows::Range(outputs), batch),
            Self::TopK => pass.top_k(batch),
            Self::ListedHead => batch.chunks_mut(1).try_for_each(|one| pass.head(HeadRows::Tokens(one[0].listed), one)),
            Self::Hidden => pass.hidden(batch),
        }
    }
}
