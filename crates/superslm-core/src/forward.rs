use std::iter;
use std::ops::Range;

use superslm_format::{BLOCK, Config, Norm, Projection};

use crate::{Backend, BackendError, Batch, Logits, Pass};

/// What a batch is read for, beyond its K/V.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Goal {
    /// Nothing more.
    Kv,
    /// Every logit.
    Logits,
    /// The final hidden state.
    Hidden,
}

#[derive(Debug, Clone)]
enum Operation {
    Embed,
    Normalise(Norm),
    Project(usize, Projection),
    Attend(usize),
    Gate,
    Head(Range<usize>),
    Hidden,
}

/// The forward pass.
fn operations(config: &Config, goal: Goal) -> impl Iterator<Item = Operation> {
    use Operation::*;

    let layers = (0..config.layers).flat_map(|layer| {
        [
            Normalise(Norm::Attention(layer)),
            Project(layer, Projection::Qkv),
            Attend(layer),
            Project(layer, Projection::Output),
            Normalise(Norm::FeedForward(layer)),
            Project(layer, Projection::GateUp),
            Gate,
            Project(layer, Projection::Down),
        ]
    });
    let logits =
        (goal == Goal::Logits).then(|| iter::once(Normalise(Norm::Final)).chain(head_slices(config).map(Head)));
    let hidden = (goal == Goal::Hidden).then_some(Hidden);
    iter::once(Embed).chain(layers).chain(logits.into_iter().flatten()).chain(hidden)
}

/// Cuts the head into slices of no more weights than a layer has.
fn head_slices(config: &Config) -> impl Iterator<Item = Range<usize>> {
    let rows = config.table_rows();
    let width = (config.layer_weights() / config.hidden as u64) as usize / BLOCK * BLOCK;
    (0..rows).step_by(width).map(move |start| start..rows.min(start + width))
}

impl Operation {
    fn ends_a_unit(&self) -> bool {
        matches!(self, Self::Project(_, Projection::Down) | Self::Head(_) | Self::Hidden)
    }

    fn run<B: Backend>(
        self,
        config: &Config,
        pass: &mut impl Pass<B>,
        batch: Batch<'_, '_, B>,
    ) -> Result<(), BackendError> {
        match self {
            Self::Embed => pass.embed(batch),
            Self::Normalise(norm) => pass.normalise(norm, batch),
            Self::Project(layer, projection) => pass.project(layer, projection, 0..config.shape(projection).0, batch),
            Self::Attend(layer) => pass.attend(layer, batch),
            Self::Gate => pass.gate(batch),
            Self::Head(slice) => pass.head(Logits::Range(slice), batch),
            Self::Hidden => pass.hidden(batch),
        }
    }
}

/// The layer units that a batch costs.
pub fn units(config: &Config, goal: Goal) -> usize {
    operations(config, goal).filter(Operation::ends_a_unit).count()
}

/// How far some rows have come through the forward pass.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Cursor {
    operations_done: usize,
}

impl Cursor {
    /// Takes `batch` onwards, drawing down `units`, and says whether it reached the end.
    ///
    /// After an error the cursor stands at the operation that failed.
    pub fn advance<B: Backend>(
        &mut self,
        config: &Config,
        goal: Goal,
        pass: &mut impl Pass<B>,
        batch: Batch<'_, '_, B>,
        units: &mut u64,
    ) -> Result<bool, BackendError> {
        for operation in operations(config, goal).skip(self.operations_done) {
            if *units == 0 || pass.must_pause() {
                return Ok(false);
            }
            let cost = u64::from(operation.ends_a_unit());
            operation.run(config, pass, batch)?;
            self.operations_done += 1;
            *units -= cost;
        }
        Ok(true)
    }
}
