use std::iter;
use std::ops::Range;

use superslm_format::{BLOCK, Config, Norm, Projection};

use crate::fixed::ACTIVATION_POINT;
use crate::{Backend, BackendError, Batch, Logits, Pass, Site};

/// What a batch is read for, beyond its K/V.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Goal {
    /// Nothing more.
    Kv,
    /// Every logit.
    Logits,
    /// The logits of the tokens that each [`Segment`](crate::Segment) lists.
    Listed,
    /// The final hidden state.
    Hidden,
}

/// One call of a [`Pass`], whose methods say what each does. A number is a layer, and a range is of outputs.
#[derive(Debug, Clone)]
#[expect(missing_docs, reason = "each is the method of its name")]
pub enum Operation {
    Embed,
    Normalise(Norm),
    Adapt(usize, Projection),
    Project(usize, Projection, Range<usize>),
    Attend(usize),
    Gate,
    Head(Range<usize>),
    ListedHead,
    Hidden,
}

/// The forward pass.
pub fn operations(config: &Config, goal: Goal) -> impl Iterator<Item = Operation> {
    use Operation::*;

    let layers = (0..config.layers).flat_map(|layer| {
        let project = |projection| Project(layer, projection, 0..config.shape(projection).0);
        [
            Normalise(Norm::Attention(layer)),
            Adapt(layer, Projection::Qkv),
            project(Projection::Qkv),
            Attend(layer),
            Adapt(layer, Projection::Output),
            project(Projection::Output),
            Normalise(Norm::FeedForward(layer)),
            Adapt(layer, Projection::GateUp),
            project(Projection::GateUp),
            Gate,
            Adapt(layer, Projection::Down),
            project(Projection::Down),
        ]
    });
    let logits =
        (goal == Goal::Logits).then(|| iter::once(Normalise(Norm::Final)).chain(head_slices(config).map(Head)));
    let listed = (goal == Goal::Listed).then_some([Normalise(Norm::Final), ListedHead]).into_iter().flatten();
    let hidden = (goal == Goal::Hidden).then_some(Hidden);
    iter::once(Embed).chain(layers).chain(logits.into_iter().flatten()).chain(listed).chain(hidden)
}

/// Cuts the head into slices of no more weights than a layer has.
fn head_slices(config: &Config) -> impl Iterator<Item = Range<usize>> {
    let rows = config.table_rows();
    let width = (config.layer_weights() / config.hidden as u64) as usize / BLOCK * BLOCK;
    (0..rows).step_by(width).map(move |start| start..rows.min(start + width))
}

/// How many of the first operations make K/V. Only rows with results need the rest.
pub fn kv_operations(config: &Config) -> usize {
    let is_last = |operation| matches!(operation, Operation::Attend(layer) if layer + 1 == config.layers);
    operations(config, Goal::Kv).position(is_last).map_or(0, |index| index + 1)
}

/// The layer units that a batch costs.
pub fn units(config: &Config, goal: Goal) -> usize {
    operations(config, goal).filter(Operation::ends_a_unit).count()
}

/// Where a projection's clamps are counted, and the binary point of its result.
pub fn projection_result(config: &Config, projection: Projection) -> (Site, i32) {
    match projection {
        Projection::Qkv => (Site::Qkv, ACTIVATION_POINT),
        Projection::Output => (Site::AttentionResidual, config.residual_point as i32),
        Projection::GateUp => (Site::GateUp, ACTIVATION_POINT),
        Projection::Down => (Site::FeedForwardResidual, config.residual_point as i32),
    }
}

impl Operation {
    /// Whether this is the last operation of a layer, or a slice of the head, or the last of all.
    pub fn ends_a_unit(&self) -> bool {
        matches!(self, Self::Project(_, Projection::Down, _) | Self::Head(_) | Self::ListedHead | Self::Hidden)
    }

    /// A product's outputs. They may be narrowed, by whole blocks, to run a part of it.
    pub fn outputs(&mut self) -> Option<&mut Range<usize>> {
        if let Self::Project(.., outputs) | Self::Head(outputs) = self { Some(outputs) } else { None }
    }

    /// Makes the call.
    pub fn run<B: Backend>(self, pass: &mut impl Pass<B>, batch: Batch<'_, '_, B>) -> Result<(), BackendError> {
        match self {
            Self::Embed => pass.embed(batch),
            Self::Normalise(norm) => pass.normalise(norm, batch),
            Self::Adapt(layer, projection) => pass.adapt(layer, projection, batch),
            Self::Project(layer, projection, outputs) => pass.project(layer, projection, outputs, batch),
            Self::Attend(layer) => pass.attend(layer, batch),
            Self::Gate => pass.gate(batch),
            Self::Head(outputs) => pass.head(Logits::Range(outputs), batch),
            Self::ListedHead => batch.chunks_mut(1).try_for_each(|one| pass.head(Logits::Tokens(one[0].listed), one)),
            Self::Hidden => pass.hidden(batch),
        }
    }
}
