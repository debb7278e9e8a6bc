//! BERT: its config, and its tensors as the file's matrices and vectors.

use std::collections::BTreeSet;
use std::fs::File;
use std::path::Path;

use superslm_format::{
    Config, Gains, LayerSpec, Layers, MatrixWriter, Norm, PANEL, Projection, SectionId, Tag, Writer,
};

use super::modules::SUPPORTED;
use crate::architecture::{refuse_quantised, to_scale};
use crate::settings::Settings;
use crate::tensors::{Tensor, Tensors};
use crate::{Error, Progress, Stage, quantise};

pub(super) const MODEL_TYPE: &str = "bert";
const DEFAULTS: &str = r#"{
    "vocab_size": 30522, "hidden_size": 768, "num_hidden_layers": 12, "num_attention_heads": 12,
    "intermediate_size": 3072, "max_position_embeddings": 512, "type_vocab_size": 2, "layer_norm_eps": 1e-12,
    "hidden_act": "gelu", "position_embedding_type": "absolute"
}"#;
const WORDS: &str = "embeddings.word_embeddings.weight";
const POSITIONS: &str = "embeddings.position_embeddings.weight";
const TYPES: &str = "embeddings.token_type_embeddings.weight";

pub(super) struct Bert {
    tensors: Tensors,
    /// What every name starts with.
    root: &'static str,
    pub(super) config: Config,
    /// The rows of the tables of positions and of token types.
    rows: [usize; 2],
}

/// The config with the context that the model was trained for.
pub(super) fn config(settings: &mut Settings) -> Result<Config, Error> {
    settings.fill_in(DEFAULTS);
    refuse_quantised(settings)?;
    settings.refuse_any(&["is_decoder", "add_cross_attention", "pruned_heads", "auto_map"], SUPPORTED)?;
    // The two forms of GELU differ by far less than rounding to 8 bits does.
    let usual: [(_, &[_]); 2] =
        [("hidden_act", &["gelu", "gelu_new", "gelu_pytorch_tanh"]), ("position_embedding_type", &["absolute"])];
    if let Some((name, _)) = usual.iter().find(|(name, known)| known.iter().all(|value| settings.value(name) != value))
    {
        return Err(settings.refusal(name, "BERT with GELU and absolute positions"));
    }
    let epsilon = settings.require("layer_norm_eps")?;
    if !(1e-30..=1.0).contains(&epsilon) {
        return Err(Error::invalid(
            &settings.path,
            format_args!("layer_norm_eps is {epsilon}, but must be from 1e-30 to 1"),
        ));
    }
    let (hidden, heads): (usize, usize) = (settings.require("hidden_size")?, settings.require("num_attention_heads")?);
    Ok(Config {
        layers: Layers::repeat(LayerSpec::ENCODER, settings.require("num_hidden_layers")?),
        hidden,
        feed_forward: settings.require("intermediate_size")?,
        heads,
        kv_heads: heads,
        head_dim: hidden / heads.max(1),
        vocabulary: settings.require("vocab_size")?,
        context: settings.require("max_position_embeddings")?,
        residual_point: superslm::FRACTION_BITS,
        epsilon: to_scale(epsilon),
        embedding_scale: Config::UNSCALED,
        tied_head: true,
    })
}

/// The linear maps that a projection stacks.
fn modules(layer: usize, projection: Projection) -> Vec<String> {
    let names: &[_] = match projection {
        Projection::Qkv => &["attention.self.query", "attention.self.key", "attention.self.value"],
        Projection::Output => &["attention.output.dense"],
        Projection::Up => &["intermediate.dense"],
        _ => &["output.dense"],
    };
    names.iter().map(|name| format!("encoder.layer.{layer}.{name}")).collect()
}

impl Bert {
    pub(super) fn open(folder: &Path, settings: &Settings, config: Config) -> Result<Self, Error> {
        let tensors = Tensors::open(folder, settings)?;
        let root = if tensors.find(WORDS).is_none() && tensors.names().any(|name| name.starts_with("bert.")) {
            "bert."
        } else {
            ""
        };
        // A layer that the config does not count means that the two disagree, and the embedder would be wrong.
        let known = BTreeSet::from_iter((0..config.layers.len()).map(|layer| layer.to_string()));
        let layer_of = |name: &'_ str| {
            Some(name.strip_prefix(root)?.strip_prefix("encoder.layer.")?.split('.').next()?.to_owned())
        };
        if let Some(name) = tensors.names().find(|name| layer_of(name).is_some_and(|layer| !known.contains(&layer))) {
            return Err(Error::invalid(folder, format_args!("config.json has no place for the tensor {name}")));
        }
        let rows = [settings.require("max_position_embeddings")?, settings.require("type_vocab_size")?];
        Ok(Self { tensors, root, config, rows })
    }

    fn tensor(&self, name: &str, shape: &[usize]) -> Result<Tensor<'_>, Error> {
        self.tensors.get(&[self.root, name].concat(), shape)
    }

    /// The first `count` values of a tensor.
    fn start_of(&self, name: &str, shape: &[usize], count: usize) -> Result<Vec<f64>, Error> {
        let (mut tensor, mut values) = (self.tensor(name, shape)?, vec![0.0; count]);
        tensor.read(&mut values).map(|()| values)
    }

    pub(super) fn word(&self, token: u32) -> Result<Vec<f64>, Error> {
        let (width, mut row) = (self.config.hidden, vec![0.0; self.config.hidden]);
        let mut table = self.tensor(WORDS, &[self.config.vocabulary, width])?;
        table.skip(token as usize * width)?;
        table.read(&mut row).map(|()| row)
    }

    /// What is added at each position. Every token of an embedded text is of the first type.
    pub(super) fn positions(&self) -> Result<Vec<f64>, Error> {
        let width = self.config.hidden;
        let mut positions = self.start_of(POSITIONS, &[self.rows[0], width], self.config.context * width)?;
        let first_type = self.start_of(TYPES, &[self.rows[1], width], width)?;
        positions.iter_mut().zip(first_type.iter().cycle()).for_each(|(value, added)| *value += added);
        Ok(positions)
    }

    /// A norm's gains and offsets. The file has each norm at the start of the part that follows it.
    pub(super) fn norm(&self, norm: Norm) -> Result<[Vec<f64>; 2], Error> {
        let name = match norm {
            Norm::Mixer(0) => "embeddings".to_owned(),
            Norm::Mixer(layer) => format!("encoder.layer.{}.output", layer - 1),
            Norm::FeedForward(layer) => format!("encoder.layer.{layer}.attention.output"),
            _ => format!("encoder.layer.{}.output", self.config.layers.len() - 1),
        };
        // The oldest checkpoints have TensorFlow's names.
        let is_old = self.tensors.find(&format!("{}{name}.LayerNorm.gamma", self.root)).is_some();
        let read = |part| self.start_of(&format!("{name}.LayerNorm.{part}"), &[self.config.hidden], self.config.hidden);
        let [gains, offsets] = if is_old { ["gamma", "beta"] } else { ["weight", "bias"] }.map(read);
        Ok([gains?, offsets?])
    }

    /// The keys' bias is left out. It adds the same to all of a query's scores, and would only take up their 8 bits.
    pub(super) fn bias(&self, layer: usize, projection: Projection) -> Result<Vec<f64>, Error> {
        let (names, mut all) = (modules(layer, projection), Vec::new());
        let rows = self.config.shape(projection).0 / names.len();
        for name in names {
            let bias = self.start_of(&format!("{name}.bias"), &[rows], rows)?;
            all.extend(bias.into_iter().map(|value| if name.ends_with("key") { 0.0 } else { value }));
        }
        Ok(all)
    }

    /// Gives `take` the rows of a projection, a panel at a time.
    pub(super) fn each_panel(
        &self,
        layer: usize,
        projection: Projection,
        take: &mut dyn FnMut(&mut [f64]) -> Result<(), Error>,
    ) -> Result<(), Error> {
        let (names, (rows, columns)) = (modules(layer, projection), self.config.shape(projection));
        let rows = rows / names.len();
        names.iter().try_for_each(|name| self.panels(&format!("{name}.weight"), [rows, columns], rows, take))
    }

    /// Rows of zeros follow the tensor's own, up to so many in all.
    fn panels(
        &self,
        name: &str,
        shape @ [rows, columns]: [usize; 2],
        padded: usize,
        take: &mut dyn FnMut(&mut [f64]) -> Result<(), Error>,
    ) -> Result<(), Error> {
        let (mut tensor, mut panel) = (self.tensor(name, &shape)?, vec![0.0; PANEL * columns]);
        for first in (0..padded).step_by(PANEL) {
            panel.fill(0.0);
            tensor.read(&mut panel[..rows.saturating_sub(first).min(PANEL) * columns])?;
            take(&mut panel)?;
        }
        Ok(())
    }

    pub(super) fn write(
        &self,
        writer: &mut Writer<File>,
        output: &Path,
        report: &mut dyn FnMut(Progress),
    ) -> Result<(), Error> {
        let (config, failed) = (&self.config, Error::writing(output));
        let write_fixed = |writer: &mut Writer<File>, id: SectionId, values: &[f64]| {
            let too_large = || {
                Error::unsupported(
                    format_args!("so large a value as section {id} would have"),
                    "biases, offsets and positions below 16,384",
                )
            };
            writer.section(id, &quantise::biases(values).ok_or_else(too_large)?).map_err(failed)
        };
        write_fixed(writer, Tag::POSITIONS.at(0), &self.positions()?)?;
        for norm in Norm::all(config) {
            let [gains, offsets] = self.norm(norm)?;
            let (values, exponent) = quantise::gains(&gains);
            Gains { values: &values, exponent }.write(writer, norm.section()).map_err(failed)?;
            write_fixed(writer, norm.offsets(), &offsets)?;
        }
        for (layer, projection) in config.biases() {
            write_fixed(writer, projection.bias_tag().at(layer), &self.bias(layer, projection)?)?;
        }

        let (mut done, total) = (0, config.all_layer_weights() + config.table_rows() as u64 * config.hidden as u64);
        for matrix in [None].into_iter().chain(config.projections().map(Some)) {
            let id = matrix.map_or(Tag::EMBEDDING.at(0), |(layer, projection)| projection.tag().at(layer));
            let mut out = MatrixWriter::new(writer, id).map_err(failed)?;
            let round = &mut |weights: &mut [f64]| {
                let mut codes = vec![0; weights.len()];
                quantise::transform(weights);
                let (scales, exponent) = quantise::panel(weights, &mut codes);
                done += weights.len() as u64;
                report(Progress { stage: Stage::Quantize, done, total });
                out.panel(&codes, scales, exponent).map_err(failed)
            };
            match matrix {
                Some((layer, projection)) => self.each_panel(layer, projection, round)?,
                None => self.panels(WORDS, [config.vocabulary, config.hidden], config.table_rows(), round)?,
            }
            out.finish().map_err(failed)?;
        }
        Ok(())
    }
}
