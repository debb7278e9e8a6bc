//! Reads a LoRA adapter as PEFT saves it.

mod settings;
mod targets;

use std::collections::BTreeSet;
use std::path::Path;

pub(crate) use settings::Settings;
use superslm_format::{Config, Module, limits};

use crate::tensors::Tensors;
use crate::{Error, folder, names};

pub(crate) const WEIGHTS_FILE: &str = "adapter_model.safetensors";
const SUPPORTED: &str = "plain LoRA and rsLoRA adapters on the layers' seven projections (merge any other with PEFT first; a setting that only training used can be removed)";

/// An adapter that has been checked against the shape of its base.
pub(crate) struct Peft {
    pub(crate) settings: Settings,
    tensors: Tensors,
    config: Config,
}

/// What an adapter adds to one module's weights: `up` times `down`. Both are given row after row.
pub(crate) struct Delta {
    pub(crate) rank: usize,
    pub(crate) down: Vec<f64>,
    /// With the adapter's scale in it.
    pub(crate) up: Vec<f64>,
}

pub(crate) fn modules(config: &Config) -> impl Iterator<Item = (usize, Module)> + use<> {
    (0..config.layers).flat_map(|layer| Module::ALL.map(|module| (layer, module)))
}

fn tensor_names(layer: usize, module: Module) -> [String; 2] {
    ["A", "B"].map(|matrix| format!("base_model.model.{}.lora_{matrix}.weight", names::module(layer, module)))
}

impl Peft {
    pub(crate) fn open(path: &Path, config: &Config) -> Result<Self, Error> {
        folder::check(path, folder::ADAPTER_CONFIG_FILE)?;
        let settings = Settings::read(&path.join(folder::ADAPTER_CONFIG_FILE))?;
        let peft = Self { settings, tensors: Tensors::open_one(path, WEIGHTS_FILE)?, config: *config };
        let mut unplaced: BTreeSet<_> = peft.tensors.names().collect();
        if unplaced.is_empty() {
            return Err(Error::invalid(path, "the adapter has no tensors"));
        }
        for (layer, module) in modules(config) {
            if peft.rank(layer, module)?.is_some() {
                tensor_names(layer, module).iter().for_each(|name| _ = unplaced.remove(name));
            }
        }
        let is_of_a_layer = |name: &str| {
            let layer = name.strip_prefix("base_model.model.model.layers.")?.split('.').next()?;
            layer.parse::<usize>().ok().filter(|&layer| layer >= config.layers)
        };
        match unplaced.first().map(|name| (name, is_of_a_layer(name))) {
            Some((_, Some(layer))) => {
                Err(peft.other_base(format!("it has a layer {layer}, and the base only {}", config.layers)))
            }
            Some((name, None)) => Err(Error::unsupported(format_args!("an adapter with the tensor {name}"), SUPPORTED)),
            None => modules(config).try_for_each(|(layer, module)| peft.check_target(layer, module)).map(|()| peft),
        }
    }

    fn check_target(&self, layer: usize, module: Module) -> Result<(), Error> {
        let name = names::module(layer, module);
        match (self.settings.targets.has(layer, &name), self.tensors.has(&tensor_names(layer, module)[0])) {
            (Some(true), false) => Err(self.other_base(format!("it has no tensors for {name}, which it targets"))),
            (Some(false), true) => {
                let problem = format_args!("it has tensors for {name}, which adapter_config.json does not target");
                Err(Error::invalid(self.tensors.folder(), problem))
            }
            _ => Ok(()),
        }
    }

    fn other_base(&self, sign: String) -> Error {
        let base = self.settings.base.as_ref().map(|base| format!(", {base}")).unwrap_or_default();
        Error::invalid(self.tensors.folder(), format_args!("the adapter is for another base model{base}: {sign}"))
    }

    /// A module's rank, if the adapter has that module.
    pub(crate) fn rank(&self, layer: usize, module: Module) -> Result<Option<usize>, Error> {
        let ([down, up], name) = (tensor_names(layer, module), names::module(layer, module));
        let invalid = |problem: String| Err(Error::invalid(self.tensors.folder(), problem));
        let (rank, shape) = match [&down, &up].map(|tensor| self.tensors.shape(tensor)) {
            [None, None] => return Ok(None),
            [Some(&[rank, inputs]), Some(&[outputs, same])] if rank == same => (rank, (outputs, inputs)),
            [None, _] => return invalid(format!("the tensor {down} is missing")),
            [_, None] => return invalid(format!("the tensor {up} is missing")),
            _ => return invalid(format!("the shapes of the tensors {down} and {up} do not fit each other")),
        };
        let (expected_shape, expected_rank) = (module.shape(&self.config), self.settings.rank(&name));
        if shape != expected_shape {
            Err(self.other_base(format!("its {name} has shape {shape:?}, and the base's {expected_shape:?}")))
        } else if rank as f64 != expected_rank {
            invalid(format!("the tensor {down} has rank {rank}, but adapter_config.json implies {expected_rank}"))
        } else if !(1..=limits::RANK).contains(&rank) {
            Err(Error::unsupported(format_args!("a rank of {rank}"), format_args!("ranks from 1 to {}", limits::RANK)))
        } else if self.settings.scale(&name).abs() > f32::MAX.into() {
            invalid(format!("the alpha of {name} is too large"))
        } else {
            Ok(Some(rank))
        }
    }

    pub(crate) fn delta(&self, layer: usize, module: Module) -> Result<Option<Delta>, Error> {
        let Some(rank) = self.rank(layer, module)? else { return Ok(None) };
        let ([down, up], (outputs, inputs)) = (tensor_names(layer, module), module.shape(&self.config));
        let (down, mut up) = (self.tensors.whole(&down, &[rank, inputs])?, self.tensors.whole(&up, &[outputs, rank])?);
        let scale = self.settings.scale(&names::module(layer, module));
        up.iter_mut().for_each(|value| *value *= scale);
        Ok(Some(Delta { rank, down, up }))
    }
}

impl Delta {
    /// Adds it to some rows of the module's weights, from row `first`.
    pub(crate) fn add_to(&self, first: usize, weights: &mut [f64]) {
        let inputs = self.down.len() / self.rank;
        for (row, factors) in weights.chunks_exact_mut(inputs).zip(self.up[first * self.rank..].chunks_exact(self.rank))
        {
            for (factor, down) in factors.iter().zip(self.down.chunks_exact(inputs)) {
                row.iter_mut().zip(down).for_each(|(weight, value)| *weight += factor * value);
            }
        }
    }
}
