//! The file's matrices, as stacks of a checkpoint's tensors.

use superslm_format::{Config, Module, PANEL, Projection, SectionId, Tag};

use crate::peft::Target;
use crate::source::Source;
use crate::{Error, quantise};

/// One matrix of the file: tensors, stacked and then padded with zeros.
pub(crate) struct Stack {
    pub(crate) id: SectionId,
    parts: Vec<Part>,
    pub(crate) rows: usize,
    pub(crate) columns: usize,
}

struct Part {
    target: Target,
    rows: usize,
}

impl Stack {
    pub(crate) fn all(config: &Config) -> Vec<Self> {
        let mut stacks = vec![Self::table(config, Tag::EMBEDDING, Target::Embedding)];
        stacks.extend(config.projections().map(|(layer, projection)| Self::projection(config, layer, projection)));
        stacks.extend((!config.tied_head).then(|| Self::head(config)));
        stacks
    }

    pub(crate) fn head(config: &Config) -> Self {
        if config.tied_head {
            Self::table(config, Tag::EMBEDDING, Target::Embedding)
        } else {
            Self::table(config, Tag::HEAD, Target::Head)
        }
    }

    fn table(config: &Config, tag: Tag, target: Target) -> Self {
        let parts = vec![Part { target, rows: config.vocabulary }];
        Self { id: tag.at(0), parts, rows: config.table_rows(), columns: config.hidden }
    }

    pub(crate) fn projection(config: &Config, layer: usize, projection: Projection) -> Self {
        let part = |&module: &Module| Part { target: Target::Layer(layer, module), rows: module.outputs(config).len() };
        let (parts, (rows, columns)) = (Module::of(projection).iter().map(part).collect(), config.shape(projection));
        Self { id: projection.tag().at(layer), parts, rows, columns }
    }

    pub(crate) fn into_names(self) -> impl Iterator<Item = String> {
        self.parts.into_iter().map(|part| part.target.weight())
    }

    pub(crate) fn weights(&self) -> u64 {
        self.rows as u64 * self.columns as u64
    }

    /// Gives `take` each panel in turn, row after row and transformed.
    pub(crate) fn read(&self, source: &Source, mut take: impl FnMut(&[f64]) -> Result<(), Error>) -> Result<(), Error> {
        let mut weights = vec![0.0; PANEL * self.columns];
        let padding = self.rows - self.parts.iter().map(|part| part.rows).sum::<usize>();
        for &Part { target, rows } in &self.parts {
            let mut matrix = source.rows(target, (rows, self.columns))?;
            // Only a table is padded, and a table has one part.
            for first in (0..rows + padding).step_by(PANEL) {
                let (present, absent) = weights.split_at_mut(rows.saturating_sub(first).min(PANEL) * self.columns);
                matrix.read(present)?;
                absent.fill(0.0);
                quantise::transform(&mut weights);
                take(&weights)?;
            }
        }
        Ok(())
    }
}
