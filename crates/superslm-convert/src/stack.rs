//! The file's matrices, as stacks of a checkpoint's tensors.

use superslm_format::{Config, Module, PANEL, Projection, SectionId, Tag};

use crate::names::{self, EMBEDDING, HEAD};
use crate::peft::Peft;
use crate::tensors::Tensors;
use crate::{Error, quantise};

/// Where the weights come from.
pub(crate) struct Source {
    pub(crate) tensors: Tensors,
    pub(crate) merged: Option<Peft>,
}

/// One matrix of the file: tensors, stacked and then padded with zeros.
pub(crate) struct Stack {
    pub(crate) id: SectionId,
    parts: Vec<Part>,
    pub(crate) rows: usize,
    pub(crate) columns: usize,
}

struct Part {
    name: String,
    rows: usize,
    /// Its layer and module, unless it is a table.
    place: Option<(usize, Module)>,
}

impl Stack {
    pub(crate) fn all(config: &Config) -> Vec<Self> {
        let layer = |layer| Projection::ALL.map(|projection| Self::projection(config, layer, projection));
        let mut stacks = vec![Self::table(config, Tag::EMBEDDING, EMBEDDING)];
        stacks.extend((0..config.layers).flat_map(layer));
        stacks.extend((!config.tied_head).then(|| Self::head(config)));
        stacks
    }

    pub(crate) fn head(config: &Config) -> Self {
        if config.tied_head {
            Self::table(config, Tag::EMBEDDING, EMBEDDING)
        } else {
            Self::table(config, Tag::HEAD, HEAD)
        }
    }

    fn table(config: &Config, tag: Tag, name: &str) -> Self {
        let parts = vec![Part { name: name.to_owned(), rows: config.vocabulary, place: None }];
        Self { id: tag.at(0), parts, rows: config.table_rows(), columns: config.hidden }
    }

    pub(crate) fn projection(config: &Config, layer: usize, projection: Projection) -> Self {
        let part = |&module: &Module| Part {
            name: names::weight(layer, module),
            rows: module.outputs(config).len(),
            place: Some((layer, module)),
        };
        let (parts, (rows, columns)) = (Module::of(projection).iter().map(part).collect(), config.shape(projection));
        Self { id: projection.tag().at(layer), parts, rows, columns }
    }

    pub(crate) fn into_names(self) -> impl Iterator<Item = String> {
        self.parts.into_iter().map(|part| part.name)
    }

    pub(crate) fn weights(&self) -> u64 {
        self.rows as u64 * self.columns as u64
    }

    /// Gives `take` each panel in turn, row after row and transformed.
    pub(crate) fn read(&self, source: &Source, mut take: impl FnMut(&[f64]) -> Result<(), Error>) -> Result<(), Error> {
        let mut weights = vec![0.0; PANEL * self.columns];
        let padding = self.rows - self.parts.iter().map(|part| part.rows).sum::<usize>();
        for Part { name, rows, place } in &self.parts {
            let delta = source.merged.as_ref().zip(*place).map(|(peft, (layer, module))| peft.delta(layer, module));
            let (delta, mut tensor) = (delta.transpose()?.flatten(), source.tensors.get(name, &[*rows, self.columns])?);
            // Only a table is padded, and a table has one part.
            for first in (0..rows + padding).step_by(PANEL) {
                let (present, absent) = weights.split_at_mut(rows.saturating_sub(first).min(PANEL) * self.columns);
                tensor.read(present)?;
                delta.iter().for_each(|delta| delta.add_to(first, present));
                absent.fill(0.0);
                quantise::transform(&mut weights);
                take(&weights)?;
            }
        }
        Ok(())
    }
}
