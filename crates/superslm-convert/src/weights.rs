//! Writes a checkpoint's tensors as the file's matrices and gains.

use std::collections::BTreeSet;
use std::io::{Read, Seek, Write};
use std::path::Path;

use superslm_format::{Config, Gains, MatrixWriter, Norm, PANEL, Projection, SectionId, Tag, Writer};

use crate::tensors::Tensors;
use crate::{Error, Progress, Stage, quantise};

const EMBEDDING: &str = "model.embed_tokens.weight";
const HEAD: &str = "lm_head.weight";

/// One matrix of the file: tensors, each with its rows, stacked and then padded with zeros.
struct Stack {
    id: SectionId,
    parts: Vec<(String, usize)>,
    rows: usize,
    columns: usize,
}

/// Whether one table can serve as both embedding and head. A stored head counts for more than the config's word.
pub(crate) fn head_is_tied(tensors: &Tensors, config: &Config) -> Result<bool, Error> {
    if config.tied_head && !tensors.has(HEAD) {
        return Ok(true);
    }
    let shape = [config.vocabulary, config.hidden];
    let (mut embedding, mut head) = (tensors.get(EMBEDDING, &shape)?, tensors.get(HEAD, &shape)?);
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

/// A tensor that the config does not account for means that the two disagree, and the model would be wrong.
pub(crate) fn refuse_unused(tensors: &Tensors, config: &Config) -> Result<(), Error> {
    let matrices = stacks(config).into_iter().flat_map(|stack| stack.parts).map(|(name, _)| name);
    let used: BTreeSet<_> = matrices.chain(Norm::all(config).map(norm_name)).chain([HEAD.to_owned()]).collect();
    // Old checkpoints store RoPE's frequencies, which follow from the config.
    match tensors.names().filter(|name| !used.contains(name) && !name.ends_with("rotary_emb.inv_freq")).min() {
        Some(name) => {
            Err(Error::invalid(tensors.folder(), format_args!("config.json has no place for the tensor {name}")))
        }
        None => Ok(()),
    }
}

pub(crate) fn write<W: Read + Write + Seek>(
    writer: &mut Writer<W>,
    output: &Path,
    tensors: &Tensors,
    config: &Config,
    report: &mut dyn FnMut(Progress),
) -> Result<(), Error> {
    for norm in Norm::all(config) {
        let mut values = vec![0.0; norm.width(config)];
        tensors.get(&norm_name(norm), &[values.len()])?.read(&mut values)?;
        let (values, exponent) = quantise::gains(&values);
        Gains { values: &values, exponent }.write(writer, norm).map_err(Error::writing(output))?;
    }
    let stacks = stacks(config);
    let total = stacks.iter().map(|stack| stack.rows as u64 * stack.columns as u64).sum();
    let mut done = 0;
    for stack in stacks {
        let mut matrix = MatrixWriter::new(writer, stack.id).map_err(Error::writing(output))?;
        let (mut weights, mut codes) = (vec![0.0; PANEL * stack.columns], vec![0; PANEL * stack.columns]);
        let padding = stack.rows - stack.parts.iter().map(|(_, rows)| rows).sum::<usize>();
        for (name, rows) in &stack.parts {
            let mut tensor = tensors.get(name, &[*rows, stack.columns])?;
            // Only a table is padded, and a table has one part.
            for first in (0..rows + padding).step_by(PANEL) {
                let (present, absent) = weights.split_at_mut(rows.saturating_sub(first).min(PANEL) * stack.columns);
                tensor.read(present)?;
                absent.fill(0.0);
                let (scales, exponent) = quantise::panel(&mut weights, &mut codes);
                matrix.panel(&codes, scales, exponent).map_err(Error::writing(output))?;
                done += codes.len() as u64;
                report(Progress { stage: Stage::Quantise, done, total });
            }
        }
        matrix.finish().map_err(Error::writing(output))?;
    }
    Ok(())
}

fn stacks(config: &Config) -> Vec<Stack> {
    let table = |tag: Tag, name: &str| Stack {
        id: tag.at(0),
        parts: vec![(name.to_owned(), config.vocabulary)],
        rows: config.table_rows(),
        columns: config.hidden,
    };
    let mut stacks = vec![table(Tag::EMBEDDING, EMBEDDING)];
    for layer in 0..config.layers {
        stacks.extend(Projection::ALL.map(|projection| {
            let (rows, columns) = config.shape(projection);
            let parts: &[(&str, usize)] = match projection {
                Projection::Qkv => &[
                    ("self_attn.q_proj", config.query_width()),
                    ("self_attn.k_proj", config.kv_width()),
                    ("self_attn.v_proj", config.kv_width()),
                ],
                Projection::Output => &[("self_attn.o_proj", rows)],
                Projection::GateUp => &[("mlp.gate_proj", rows / 2), ("mlp.up_proj", rows / 2)],
                Projection::Down => &[("mlp.down_proj", rows)],
            };
            let parts = parts.iter().map(|&(module, rows)| (tensor_name(layer, module), rows)).collect();
            Stack { id: projection.tag().at(layer), parts, rows, columns }
        }));
    }
    stacks.extend((!config.tied_head).then(|| table(Tag::HEAD, HEAD)));
    stacks
}

fn norm_name(norm: Norm) -> String {
    match norm {
        Norm::Attention(layer) => tensor_name(layer, "input_layernorm"),
        Norm::FeedForward(layer) => tensor_name(layer, "post_attention_layernorm"),
        Norm::Query(layer) => tensor_name(layer, "self_attn.q_norm"),
        Norm::Key(layer) => tensor_name(layer, "self_attn.k_norm"),
        Norm::Final => "model.norm.weight".to_owned(),
    }
}

fn tensor_name(layer: usize, module: &str) -> String {
    format!("model.layers.{layer}.{module}.weight")
}
