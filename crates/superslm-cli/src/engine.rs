//! The options of every command that runs a model.

use std::num::NonZeroUsize;

use anyhow::{Context, Result};
use clap::Args;
use clap::builder::{PossibleValuesParser, TypedValueParser};
use superslm::{Budget, Kernel, Model, ModelBuilder, Sequence};

/// Decoding is bound by memory, which this many cores already fill.
const MOST_DEFAULT_THREADS: usize = 8;

#[derive(Args)]
#[command(next_help_heading = "Engine (these never change a result)")]
pub(crate) struct Engine {
    /// Threads to work on [default: the machine's, up to 8]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u8).range(1..=64))]
    threads: Option<u8>,
    /// The tier of CPU kernels
    #[arg(long, default_value = "auto", value_parser = kernel_parser())]
    kernel: Kernel,
    /// Slices the work into calls of N layer units
    #[arg(long, value_name = "N")]
    layers_per_step: Option<NonZeroUsize>,
}

fn kernel_parser() -> impl TypedValueParser<Value = Kernel> {
    let names = ["auto"].into_iter().chain(Kernel::ALL.iter().map(|kernel| kernel.name()));
    let named = |name: String| Kernel::ALL.iter().copied().find(|kernel| kernel.name() == name);
    PossibleValuesParser::new(names).map(move |name| named(name).unwrap_or_else(Kernel::fastest))
}

impl Engine {
    pub(crate) fn threads(&self) -> usize {
        let machine = || std::thread::available_parallelism().map_or(1, |cores| cores.get().min(MOST_DEFAULT_THREADS));
        self.threads.map_or_else(machine, usize::from)
    }

    pub(crate) fn builder(&self) -> ModelBuilder {
        Model::builder().threads(self.threads()).kernel(self.kernel)
    }

    pub(crate) fn open(&self, model: &std::path::Path) -> Result<Model> {
        crate::source::open(model, self.builder())
    }

    /// The layer units of one call.
    pub(crate) fn units(&self) -> Option<usize> {
        self.layers_per_step.map(NonZeroUsize::get)
    }

    /// Steps `sequence` until it has no work.
    pub(crate) fn flush(&self, sequence: &mut Sequence) -> Result<()> {
        let budget = self.units().map_or_else(Budget::unlimited, Budget::layers);
        while sequence.step(&mut budget.clone()).context("the model stopped")?.is_working() {}
        Ok(())
    }
}
