//! Writes a checkpoint's tensors as the file's matrices and gains.

use std::collections::BTreeSet;
use std::io::{Read, Seek, Write};
use std::path::Path;

use superslm_format::{Config, Gains, MatrixWriter, Module, Norm, PANEL, Tag, Writer};

use crate::names::{self, HEAD};
use crate::source::Source;
use crate::stack::Stack;
use crate::tensors::Tensors;
use crate::{Error, Progress, Stage, keys, quantise};

/// A tensor that the config does not account for means that the two disagree, and the model would be wrong.
pub(crate) fn refuse_unused(tensors: &Tensors, config: &Config) -> Result<(), Error> {
    let matrices = Stack::all(config).into_iter().flat_map(Stack::into_names);
    let mut used: BTreeSet<_> = matrices.chain(Norm::all(config).map(names::gains)).chain([HEAD.to_owned()]).collect();
    for (layer, projection) in config.biases() {
        used.extend(Module::of(projection).iter().map(|&module| names::bias(layer, module)));
    }
    // Old checkpoints store RoPE's frequencies, which follow from the config, and TRL leaves the critic that it trained with.
    let is_spare = |name: &str| name.ends_with("rotary_emb.inv_freq") || name.starts_with("v_head.");
    match tensors.names().find(|&name| !used.contains(name) && !is_spare(name)) {
        Some(name) => {
            Err(Error::invalid(tensors.folder(), format_args!("config.json has no place for the tensor {name}")))
        }
        None => Ok(()),
    }
}

pub(crate) fn write<W: Read + Write + Seek>(
    writer: &mut Writer<W>,
    output: &Path,
    source: &Source,
    config: &Config,
    report: &mut dyn FnMut(Progress),
) -> Result<(), Error> {
    write_vectors(writer, output, &source.tensors, config)?;
    let stacks = Stack::all(config);
    let (mut done, total) = (0, stacks.iter().map(Stack::weights).sum());
    for stack in stacks {
        let mut matrix = MatrixWriter::new(writer, stack.id).map_err(Error::writing(output))?;
        let mut codes = vec![0; PANEL * stack.columns];
        stack.read(source, |weights| {
            let (scales, exponent) = quantise::panel(weights, &mut codes);
            done += codes.len() as u64;
            report(Progress { stage: Stage::Quantize, done, total });
            matrix.panel(&codes, scales, exponent).map_err(Error::writing(output))
        })?;
        matrix.finish().map_err(Error::writing(output))?;
    }
    Ok(())
}

fn write_vectors<W: Read + Write + Seek>(
    writer: &mut Writer<W>,
    output: &Path,
    tensors: &Tensors,
    config: &Config,
) -> Result<(), Error> {
    for norm in Norm::all(config) {
        let (values, exponent) = match norm {
            Norm::Query(layer) => quantise::gains(&keys::balanced_gains(tensors, config, layer)?[0]),
            Norm::Key(layer) => quantise::gains(&keys::balanced_gains(tensors, config, layer)?[1]),
            _ => quantise::gains(&tensors.gains(norm, config)?),
        };
        Gains { values: &values, exponent }.write(writer, norm).map_err(Error::writing(output))?;
    }
    for (layer, projection) in config.biases() {
        let mut biases = Vec::new();
        for &module in Module::of(projection) {
            let name = names::bias(layer, module);
            let fitting = quantise::biases(&tensors.whole(&name, &[module.outputs(config).len()])?);
            biases.extend(
                fitting.ok_or_else(|| Error::unsupported(format_args!("the tensor {name}"), "biases below 16,384"))?,
            );
        }
        writer.section(Tag::BIAS.at(layer), &biases).map_err(Error::writing(output))?;
    }
    Ok(())
}
