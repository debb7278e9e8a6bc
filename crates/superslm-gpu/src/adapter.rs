//! A LoRA adapter on the device.

use bytemuck::cast_slice;
use superslm_core::{BackendError, Patience, without_waiting};
use superslm_format::{AdapterFile, Module, Projection};

use crate::Gpu;
use crate::connection::{Allocation, BindGroup};
use crate::weights::{Uploader, scale_words};

/// Words that say where a module's matrices are, as `adapted_module` in `adapter.wgsl` reads them.
pub(crate) const HEADER_WORDS: usize = 8;

/// An adapter's matrices, in a binding for each projection that it changes.
#[derive(Debug)]
pub struct Adapter(Vec<[Option<(BindGroup, Allocation)>; Projection::ALL.len()]>);

impl Adapter {
    pub(crate) fn upload(gpu: &Gpu, file: &AdapterFile) -> Result<Self, BackendError> {
        let mut uploader = Uploader {
            connection: &gpu.connection,
            layout: &gpu.pipelines.weights,
            binding_limit: u64::MAX,
            // A browser cannot wait, and keeps no staging memory of ours.
            patience: cfg!(not(target_family = "wasm")).then_some(Patience::Block),
            staged: 0,
        };
        let mut layers = Vec::new();
        for (layer, spec) in file.config().layers.iter().enumerate() {
            let mut bindings = [const { None }; Projection::ALL.len()];
            for &projection in spec.projections() {
                let Some(words) = contents(file, layer, projection) else { continue };
                let buffer = gpu.connection.storage("adapter", size_of_val(&words[..]) as u64)?;
                without_waiting(uploader.write(&buffer, 0, cast_slice(&words))).ok_or(BackendError::WouldBlock)??;
                bindings[projection as usize] = Some((gpu.connection.bind(uploader.layout, &[&buffer])?, buffer));
            }
            layers.push(bindings);
        }
        // Sent now, so that the staging memory goes back even if no step follows.
        gpu.connection.guarded(|| gpu.connection.submit(None, &crate::ticket::Ticket::new()))?;
        Ok(Self(layers))
    }

    pub(crate) fn binding(&self, layer: usize, projection: Projection) -> Option<&BindGroup> {
        self.0[layer][projection as usize].as_ref().map(|(group, _)| group)
    }
}

/// A header for each module that a projection may have, and then the matrices. A rank of 0 stands for none.
fn contents(file: &AdapterFile, layer: usize, projection: Projection) -> Option<Vec<i32>> {
    let mut words = vec![0; Module::MOST_STACKED * HEADER_WORDS];
    for (place, &module) in Module::of(projection).iter().enumerate() {
        let Some(low_rank) = file.low_rank(layer, module) else { continue };
        let outputs = module.outputs(file.config());
        let scales = scale_words(low_rank.up.scales, low_rank.up.exponents, 0..outputs.len());
        let [down, up, scales] = [cast_slice(low_rank.down), cast_slice(low_rank.up.codes), &scales[..]].map(|part| {
            words.extend_from_slice(part);
            (words.len() - part.len()) / 4
        });
        let header = [low_rank.rank(), down, up, scales, outputs.start, outputs.len()];
        words[place * HEADER_WORDS..].iter_mut().zip(header).for_each(|(to, value)| *to = value as i32);
    }
    Some(words).filter(|words| words.len() > Module::MOST_STACKED * HEADER_WORDS)
}
