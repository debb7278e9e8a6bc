//! The weights that transformers and PEFT would compute with: a checkpoint's, as a merged adapter changes them.

use std::path::Path;

use superslm_format::Config;

use crate::Error;
use crate::names::{EMBEDDING, HEAD};
use crate::peft::{Delta, Peft, Target};
use crate::settings::Settings;
use crate::tensors::{Tensor, Tensors};

pub(crate) struct Source {
    pub(crate) tensors: Tensors,
    pub(crate) merged: Option<Peft>,
}

/// A matrix, being read from its first row.
pub(crate) struct Rows<'a> {
    tensor: Tensor<'a>,
    columns: usize,
    next: usize,
    /// Rows that an adapter has trained, each with its index.
    replaced: Vec<(usize, Vec<f64>)>,
    delta: Option<Delta>,
}

impl Source {
    /// Opens the weights of a model that `config.json` describes as `config`, and corrects that by them.
    pub(crate) fn open(
        folder: &Path,
        settings: &Settings,
        config: &mut Config,
        merged: Option<Peft>,
    ) -> Result<Self, Error> {
        let mut source = Self { tensors: Tensors::open(folder, settings)?, merged: None };
        for (missing, present) in [(HEAD, EMBEDDING), (EMBEDDING, HEAD)] {
            let twin =
                source.tensors.find(present).filter(|_| config.tied_head && source.tensors.find(missing).is_none());
            if let Some(twin) = twin.cloned() {
                source.tensors.set(missing, twin);
            }
        }
        if let Some(mut peft) = merged {
            // transformers unties two tables that differ, whatever the config says.
            let is_tied = config.tied_head && source.has_equal_tables(config)?;
            peft.apply(&mut source.tensors, is_tied)?;
            (config.vocabulary, source.merged) = (peft.vocabulary(), Some(peft));
        }
        config.tied_head = source.has_equal_tables(config)?;
        Ok(source)
    }

    pub(crate) fn rows(&self, target: Target, (rows, columns): (usize, usize)) -> Result<Rows<'_>, Error> {
        let tensor = self.tensors.get(&target.weight(), &[rows, columns])?;
        let (replaced, delta) = match &self.merged {
            Some(peft) => (peft.trained_rows(target)?, peft.delta(target)?),
            None => Default::default(),
        };
        Ok(Rows { tensor, columns, next: 0, replaced, delta })
    }

    /// Whether one table can serve as both the embedding and the head.
    fn has_equal_tables(&self, config: &Config) -> Result<bool, Error> {
        let shape = Target::Embedding.shape(config);
        let (mut embedding, mut head) = (self.rows(Target::Embedding, shape)?, self.rows(Target::Head, shape)?);
        if self.merged.is_none() && self.tensors.find(EMBEDDING) == self.tensors.find(HEAD) {
            return Ok(true);
        }
        let (mut embedding_row, mut head_row) = (vec![0.0; config.hidden], vec![0.0; config.hidden]);
        for _ in 0..config.vocabulary {
            embedding.read(&mut embedding_row)?;
            head.read(&mut head_row)?;
            if embedding_row != head_row {
                return Ok(false);
            }
        }
        Ok(true)
    }
}

impl Rows<'_> {
    /// Fills `weights` with the next whole rows.
    pub(crate) fn read(&mut self, weights: &mut [f64]) -> Result<(), Error> {
        self.tensor.read(weights)?;
        let first = self.next;
        self.next += weights.len() / self.columns;
        let later = &self.replaced[self.replaced.partition_point(|&(index, _)| index < first)..];
        for (index, row) in later.iter().take_while(|&&(index, _)| index < self.next) {
            weights[(index - first) * self.columns..][..self.columns].copy_from_slice(row);
        }
        if let Some(delta) = self.delta.as_ref().filter(|_| !weights.is_empty()) {
            delta.add_to(first, weights);
        }
        Ok(())
    }
}
