//! Reads `config.json`, with the defaults that transformers gives each family.
//!
//! Every setting that transformers' code for these families looks at is read or refused here or by the family. The
//! rest are ignored.

use std::num::{NonZeroU32, NonZeroUsize};
use std::path::Path;

use serde::de::DeserializeOwned;
use superslm_format::{Activation, Attention, Config, LayerSpec, Layers, Mixer, Origin, limits};

use crate::family::{self, Family};
use crate::rope::Rope;
use crate::settings::Settings;
use crate::{Error, folder};

/// The context that a model gets unless another is asked for. A RoPE table then takes 2 to 8 MiB.
const DEFAULT_CONTEXT: usize = 8192;
const ATTENTION: &str = "models whose layers each attend to their own keys and values of earlier tokens";

pub(crate) struct Architecture {
    pub(crate) family: &'static Family,
    /// Complete but for the binary point and wide keys, and for what the tensors may overrule: `tied_head`, and the
    /// vocabulary if an adapter has resized it.
    pub(crate) config: Config,
    /// One for each table.
    pub(crate) ropes: Vec<Rope>,
    pub(crate) factors: Factors,
    pub(crate) settings: Settings,
}

/// What a checkpoint's weights are multiplied by, in place of multipliers in its forward pass.
#[derive(Clone, Copy)]
pub(crate) struct Factors {
    /// Queries: the gains of their norm if they have one, and otherwise their matrix.
    pub(crate) query: f64,
    /// The matrices that lead back to the residual stream.
    pub(crate) residual: f64,
    /// The embedding and the head.
    pub(crate) tables: f64,
}

/// An entry of `layer_types`.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum LayerType {
    Full,
    Sliding,
    Convolution,
}

impl Factors {
    pub(crate) const NONE: Self = Self { query: 1.0, residual: 1.0, tables: 1.0 };

    /// Those of the layers, which are all that an attached adapter can change.
    pub(crate) fn of_origin(origin: Origin<'_>) -> Self {
        Self {
            query: f64::from_bits(origin.query_factor),
            residual: f64::from_bits(origin.residual_factor),
            tables: 1.0,
        }
    }
}

impl LayerType {
    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::Full => "full_attention",
            Self::Sliding => "sliding_attention",
            Self::Convolution => "conv",
        }
    }

    /// For a family that has no such layers.
    pub(crate) fn refusal(self) -> Error {
        unknown_layer(self.name())
    }
}

impl Architecture {
    pub(crate) fn read(folder: &Path, context: Option<usize>) -> Result<Self, Error> {
        let mut settings = Settings::read(&folder.join(folder::CONFIG_FILE))?;
        let family = Family::of(&settings)?;
        settings.fill_in(family.defaults);
        (family.respell)(&mut settings)?;
        refuse_unsupported(&settings, family)?;
        let config = shape(&settings)?;
        config.validate()?;

        let mut model = Self { family, config, ropes: Vec::new(), factors: Factors::NONE, settings };
        (family.complete)(&mut model)?;
        model.ropes.truncate(model.config.rope_tables());
        model.check_activation()?;
        model.set_context(context)?;
        model.config.validate()?;
        Ok(model)
    }

    pub(crate) fn origin(&self) -> Origin<'static> {
        let Factors { query, residual, .. } = self.factors;
        Origin {
            model_type: self.family.model_type,
            query_factor: query.to_bits(),
            residual_factor: residual.to_bits(),
        }
    }

    pub(crate) fn set(&mut self, layer: usize, spec: LayerSpec) {
        self.config.layers = self.config.layers.with(layer, spec);
    }

    /// For a family whose code gives every layer the same spec, and no window.
    pub(crate) fn all_alike(&mut self, spec: LayerSpec) -> Result<(), Error> {
        let known = ["full_attention", "attention", "sliding_attention", "chunked_attention"];
        let types: Vec<String> = self.settings.get("layer_types")?.unwrap_or_default();
        if let Some(kind) = types.iter().find(|kind| !known.contains(&kind.as_str())) {
            return Err(unknown_layer(kind));
        }
        self.config.layers = Layers::repeat(spec, self.config.layers.len());
        // A window that holds the whole context hides nothing. transformers' KV cache obeys one in any family.
        self.config.context = self.settings.get("sliding_window")?.into_iter().fold(self.config.context, usize::min);
        self.add_rope(None).map(drop)
    }

    /// Each layer's type, which is what `usual` gives for its number if the config has no list.
    pub(crate) fn layer_types(&self, usual: impl Fn(usize) -> LayerType) -> Result<Vec<LayerType>, Error> {
        let Some(listed) = self.for_each_layer::<String>("layer_types")? else {
            return Ok((0..self.config.layers.len()).map(usual).collect());
        };
        let kind = |name: &String| {
            let known = [LayerType::Full, LayerType::Sliding, LayerType::Convolution];
            let found = known.into_iter().find(|kind| kind.name() == name);
            found.or((name == "attention").then_some(LayerType::Full)).ok_or_else(|| unknown_layer(name))
        };
        listed.iter().map(kind).collect()
    }

    /// A setting that is a list with an entry for each layer. Any after those are ignored.
    pub(crate) fn for_each_layer<T: DeserializeOwned>(&self, name: &str) -> Result<Option<Vec<T>>, Error> {
        let Some(mut listed) = self.settings.get::<Vec<T>>(name)? else { return Ok(None) };
        let (count, layers) = (listed.len(), self.config.layers.len());
        if count < layers {
            let problem = format_args!("{name} has {count} entries, but num_hidden_layers is {layers}");
            return Err(Error::invalid(&self.settings.path, problem));
        }
        listed.truncate(layers);
        Ok(Some(listed))
    }

    /// A setting that says after how many layers a pattern repeats.
    pub(crate) fn period(&self, name: &str, usual: usize) -> Result<usize, Error> {
        Ok(self.settings.get(name)?.map_or(usual, NonZeroUsize::get))
    }

    /// Plain attention for a layer of this type.
    pub(crate) fn attention(&self, kind: LayerType) -> Result<Attention, Error> {
        let window = match kind {
            LayerType::Full => None,
            LayerType::Sliding => Some(self.settings.require::<NonZeroU32>("sliding_window")?),
            LayerType::Convolution => return Err(kind.refusal()),
        };
        Ok(Attention { window: window.filter(|window| (window.get() as usize) < limits::CONTEXT), ..Attention::PLAIN })
    }

    /// The table for the RoPE of a type of layer, or for the one that all layers share.
    pub(crate) fn add_rope(&mut self, kind: Option<LayerType>) -> Result<u8, Error> {
        let rope = Rope::read(&self.settings, kind.map(LayerType::name))?;
        let known = self.ropes.iter().position(|known| *known == rope);
        self.ropes.extend(known.is_none().then_some(rope));
        Ok(known.unwrap_or(self.ropes.len() - 1) as u8)
    }

    pub(crate) fn scale_embedding(&mut self, factor: f64) {
        self.config.embedding_scale = to_scale(factor);
    }

    fn check_activation(&self) -> Result<(), Error> {
        let (names, supported): (&[&str], _) = match self.config.layers[0].activation {
            Activation::Silu => (&["silu", "swish"], "this family with SiLU"),
            Activation::Gelu | Activation::GeluErf => {
                (&["gelu_pytorch_tanh", "gelu_python_tanh", "gelu_new", "gelu_fast"], "this family with GELU by tanh")
            }
        };
        match self.settings.get::<String>("hidden_act")?.filter(|name| !names.contains(&name.as_str())) {
            Some(name) => Err(Error::unsupported(format_args!("the activation {name:?}"), supported)),
            None => Ok(()),
        }
    }

    fn set_context(&mut self, asked: Option<usize>) -> Result<(), Error> {
        let chunk = self.settings.get("attention_chunk_size")?;
        let tables = limits::ROPE_VALUES / (self.config.head_dim * self.ropes.len()).max(1);
        let longest = chunk.into_iter().fold(self.config.context.min(tables), usize::min);
        self.config.context = asked.unwrap_or(longest.min(DEFAULT_CONTEXT));
        if self.config.context > longest {
            let what = format_args!("a context of {} tokens", self.config.context);
            return Err(Error::unsupported(what, format_args!("this model for up to {longest}")));
        }
        Ok(())
    }
}

/// The config with the context that the model was trained for, and layers that stand in for its own.
fn shape(settings: &Settings) -> Result<Config, Error> {
    let epsilon = settings.get("rms_norm_eps")?.unwrap_or(1e-6);
    if !(1e-30..=1.0).contains(&epsilon) {
        let problem = format_args!("rms_norm_eps is {epsilon}, but must be from 1e-30 to 1");
        return Err(Error::invalid(&settings.path, problem));
    }
    let (hidden, heads): (usize, usize) = (settings.require("hidden_size")?, settings.require("num_attention_heads")?);
    let blank = LayerSpec::of(Mixer::Attention(Attention { rope: None, ..Attention::PLAIN }));
    Ok(Config {
        layers: Layers::repeat(blank, settings.require("num_hidden_layers")?),
        hidden,
        feed_forward: settings.require("intermediate_size")?,
        heads,
        kv_heads: settings.get("num_key_value_heads")?.unwrap_or(heads),
        head_dim: settings.get("head_dim")?.unwrap_or(hidden / heads.max(1)),
        vocabulary: settings.require("vocab_size")?,
        context: settings.require::<usize>("max_position_embeddings")?.min(limits::CONTEXT),
        residual_point: 0,
        epsilon: to_scale(epsilon),
        embedding_scale: Config::UNSCALED,
        tied_head: settings.get("tie_word_embeddings")?.unwrap_or(false),
    })
}

pub(crate) fn refuse_quantised(settings: &Settings) -> Result<(), Error> {
    // The second is MLX's name for it.
    if settings.is_on("quantization_config") || settings.is_on("quantization") {
        return Err(Error::unsupported("an already quantised checkpoint", folder::WEIGHTS));
    }
    Ok(())
}

fn refuse_unsupported(settings: &Settings, family: &Family) -> Result<(), Error> {
    refuse_quantised(settings)?;
    settings.refuse_any(&["configuration_files"], "checkpoints whose settings are all in config.json")?;
    settings.refuse_any(family.refused, "this family only without that")?;
    settings.refuse_any(&["per_layer_config", "kv_sharing_modes"], ATTENTION)?;
    if !settings.value("is_causal").is_null() && !settings.is_on("is_causal") {
        return Err(settings.refusal("is_causal", ATTENTION));
    }
    Ok(())
}

fn unknown_layer(kind: &str) -> Error {
    Error::unsupported(format_args!("a layer of type {kind:?} in this family's layer_types"), family::SUPPORTED)
}

/// A positive number as a 15-bit mantissa and an exponent.
pub(crate) fn to_scale(value: f64) -> (u32, i32) {
    let (fraction, exponent) = libm::frexp(value);
    (((fraction * 32768.0).round() as u32).min(32767), exponent - 15)
}
