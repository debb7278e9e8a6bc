//! Writes a checkpoint's tensors as the file's matrices and gains.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::File;
use std::path::Path;

use superslm_format::{Gains, MatrixWriter, Module, Norm, PANEL, SectionId, Tag, Writer};

use crate::directions::Directions;
use crate::names::{self, HEAD};
use crate::panel::Panel;
use crate::source::Source;
use crate::stack::Stack;
use crate::workers::Workers;
use crate::{Error, Progress, Stage, keys, quantise};

/// A tensor that the config does not account for means that the two disagree, and the model would be wrong.
pub(crate) fn refuse_unused(source: &Source) -> Result<(), Error> {
    let Source { tensors, config, names, .. } = source;
    let mut used: BTreeSet<_> = Stack::all(source).into_iter().flat_map(Stack::into_names).collect();
    used.extend(Norm::all(config).map(|norm| names.gains(norm)).chain([HEAD.to_owned()]));
    used.extend(convolutions(source).map(names::taps));
    for (layer, projection) in config.biases() {
        used.extend(Module::of(projection).iter().map(|&module| names.bias(layer, module)));
    }
    // Old checkpoints store RoPE's frequencies, which follow from the config, and TRL leaves the critic that it trained
    // with.
    let is_spare = |name: &str| name.ends_with("rotary_emb.inv_freq") || name.starts_with("v_head.");
    match tensors.names().find(|&name| !used.contains(name) && !is_spare(name)) {
        Some(name) => {
            Err(Error::invalid(tensors.folder(), format_args!("config.json has no place for the tensor {name}")))
        }
        None => Ok(()),
    }
}

/// Writes every matrix, rounded along its `directions`.
pub(crate) fn write_matrices(
    (writer, output): (&mut Writer<File>, &Path),
    source: &Source,
    directions: &BTreeMap<SectionId, Directions>,
    workers: &Workers,
    report: &mut dyn FnMut(Progress),
) -> Result<(), Error> {
    let (stacks, failed) = (Stack::all(source), Error::writing(output));
    let (mut done, total) = (0, stacks.iter().map(Stack::weights).sum());
    for stack in stacks {
        let round = |weights: &mut [f64]| {
            let panel = Panel::new(weights, None);
            // An embedding that is not the head is only looked up in, so it has no inputs.
            let codes = match directions.get(&stack.id) {
                Some(directions) => directions.round(workers.kernel, &panel),
                None => Panel::by_rows(&panel.columns),
            };
            (codes, panel.scales, panel.exponent)
        };
        let mut matrix = MatrixWriter::new(writer, stack.id).map_err(failed)?;
        stack.for_each_panel(workers, round, |(codes, scales, exponent)| {
            done += (PANEL * stack.columns) as u64;
            report(Progress { stage: Stage::Quantize, done, total });
            matrix.panel(&codes, scales, exponent).map_err(failed)
        })?;
        matrix.finish().map_err(failed)?;
    }
    Ok(())
}

/// Writes the norms' gains, the convolutions' weights and the biases.
pub(crate) fn write_vectors((writer, output): (&mut Writer<File>, &Path), source: &Source) -> Result<(), Error> {
    let mut write = |id, values: &[f64]| {
        let (values, exponent) = quantise::gains(values);
        Gains { values: &values, exponent }.write(writer, id).map_err(Error::writing(output))
    };
    for norm in Norm::all(&source.config) {
        match norm {
            Norm::Query(layer) => write(norm.section(), &keys::balanced_gains(source, layer)?[0])?,
            Norm::Key(layer) => write(norm.section(), &keys::balanced_gains(source, layer)?[1])?,
            _ => write(norm.section(), &source.gains(norm)?)?,
        }
    }
    convolutions(source).try_for_each(|layer| write(Tag::TAPS.at(layer), &source.taps(layer)?))?;

    for (layer, projection) in source.config.biases() {
        let mut biases = Vec::new();
        for &module in Module::of(projection) {
            let too_large = || {
                Error::unsupported(
                    format_args!("the tensor {}", source.names.bias(layer, module)),
                    "biases below 16,384",
                )
            };
            biases.extend(quantise::biases(&source.bias(layer, module)?).ok_or_else(too_large)?);
        }
        writer.section(projection.bias_tag().at(layer), &biases).map_err(Error::writing(output))?;
    }
    Ok(())
}

fn convolutions(source: &Source) -> impl Iterator<Item = usize> {
    (0..source.config.layers.len()).filter(|&layer| source.config.taps(layer) > 0)
}
