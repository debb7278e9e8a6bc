//! What the checkpoint itself computes on a short text: the logits that the file is checked against, and the inputs
//! that guide its rounding.

mod forward;
mod mixers;
pub(crate) mod text;

use std::collections::BTreeMap;

pub(crate) use forward::{Forward, Vectors, activate};
pub(crate) use mixers::dot;
use superslm_format::{Norm, SectionId};

use crate::directions::Directions;
use crate::rope::Rope;
use crate::source::Source;
use crate::stack::Stack;
use crate::workers::Workers;
use crate::{Error, Progress, Stage};

pub(crate) struct Reference {
    /// The run that is scored.
    pub(crate) tokens: Vec<u32>,
    /// The logits after each of its last tokens. Those before have too little context to be typical.
    pub(crate) logits: Vectors,
    /// For each matrix that is multiplied by.
    pub(crate) directions: BTreeMap<SectionId, Directions>,
}

impl Reference {
    /// Takes the [runs](text::runs) through the checkpoint.
    pub(crate) fn compute(
        source: &Source,
        ropes: &[Rope],
        workers: &Workers,
        mut runs: Vec<Vec<u32>>,
        report: &mut dyn FnMut(Progress),
    ) -> Result<Self, Error> {
        let (mut pass, checked) = (Forward::new(source, ropes, workers, &runs)?, runs[0].len());
        let (positions, mut directions) = (pass.positions.clone(), BTreeMap::new());
        let mut guide = |id, inputs: &Vectors| {
            let (mut first, mut later) = (Vec::new(), Vec::new());
            for (input, &position) in inputs.iter().zip(&positions).skip(checked) {
                if position == 0 { &mut first } else { &mut later }.push(&input[..]);
            }
            directions.insert(id, Directions::new(workers.kernel, &first, &later));
        };

        let total = source.config.layers.len() as u64 + 1;
        let mut report = |done| report(Progress { stage: Stage::Reference, done, total });
        for layer in 0..source.config.layers.len() {
            report(layer as u64);
            pass.layer(layer, &mut guide)?;
        }
        report(total - 1);
        let (head, hidden) = (Stack::head(source), pass.normalised(Norm::Final, &pass.residual)?);
        guide(head.id, &hidden);
        let logits = pass.matmul(&head, &hidden[checked / 3..checked].to_vec(), &mut |_, _| {})?;
        report(total);
        Ok(Self { tokens: runs.swap_remove(0), logits, directions })
    }
}
