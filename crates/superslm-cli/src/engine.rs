//! The options of every command that runs a model.

use std::num::NonZeroUsize;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use clap::builder::{PossibleValuesParser, TypedValueParser};
use clap::{Args, ValueEnum};
use superslm::{Backend, Budget, Embedder, GpuDevice, Job, Kernel, Model, ModelBuilder, Sequence};
use superslm_cpu::MAX_THREADS;

use crate::progress::note;

/// Decoding is bound by memory, which this many cores already fill.
const MOST_DEFAULT_THREADS: usize = 8;

#[derive(Args)]
#[command(next_help_heading = "Options for speed (these never change a result)")]
pub(crate) struct EngineOptions {
    /// Where the model runs
    #[arg(long, default_value = "cpu")]
    backend: Place,
    /// Which GPU, as `superslm devices` numbers them; implies --backend gpu
    #[arg(long, value_name = "N", conflicts_with = "backend")]
    device: Option<usize>,
    /// On a GPU, keeps the output head on the CPU to save video memory
    #[arg(long)]
    pub(crate) head_on_host: bool,
    #[command(flatten)]
    pub(crate) cores: Cores,
    /// Works on --threads background threads, as a game with cores to spare would
    #[arg(long, conflicts_with = "layers_per_step")]
    pub(crate) background: bool,
    /// Slices the work into calls of N layer units
    #[arg(long, value_name = "N")]
    layers_per_step: Option<NonZeroUsize>,
    /// Never drafts a reply's next tokens
    #[arg(long)]
    no_speculation: bool,
}

/// For the commands that generate replies.
#[derive(Args)]
#[command(next_help_heading = "Options for speed (these never change a result)")]
pub(crate) struct DraftOption {
    /// A much smaller model with the same tokenizer, which drafts the next tokens on the CPU
    #[arg(long, value_name = "MODEL", conflicts_with = "no_speculation")]
    draft: Option<PathBuf>,
}

#[derive(Args)]
#[command(next_help_heading = "Options for speed (these never change a result)")]
pub(crate) struct Cores {
    /// Threads to work on [default: the machine's; up to 8, except to convert]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u8).range(1..=MAX_THREADS as i64))]
    pub(crate) threads: Option<u8>,
    /// The tier of CPU kernels
    #[arg(long, default_value = "auto", value_parser = kernel_parser())]
    pub(crate) kernel: Kernel,
}

#[derive(Clone, Copy, ValueEnum)]
enum Place {
    Cpu,
    /// The best GPU, even if it is a software driver
    Gpu,
    /// A graphics card if one works, or else the CPU
    Auto,
}

fn kernel_parser() -> impl TypedValueParser<Value = Kernel> {
    let names = ["auto"].into_iter().chain(Kernel::ALL.iter().map(|kernel| kernel.name()));
    let named = |name: String| Kernel::ALL.iter().copied().find(|kernel| kernel.name() == name);
    PossibleValuesParser::new(names).map(move |name| named(name).unwrap_or_else(Kernel::fastest))
}

fn default_threads() -> usize {
    std::thread::available_parallelism().map_or(1, |cores| cores.get().min(MOST_DEFAULT_THREADS))
}

/// For the commands that have no engine options. Their threads only share the reading of the file.
pub(crate) fn plain_builder() -> ModelBuilder {
    Model::builder().threads(default_threads())
}

pub(crate) fn open_plainly(model: &Path) -> Result<Model> {
    crate::source::open(model, plain_builder())
}

impl Cores {
    pub(crate) fn threads(&self) -> usize {
        self.threads.map_or_else(default_threads, usize::from)
    }
}

impl EngineOptions {
    pub(crate) fn builder(&self) -> Result<ModelBuilder> {
        let backend = match (self.device, self.backend) {
            (Some(index), _) => Backend::Device(numbered_gpu(index)?),
            (None, Place::Cpu) => Backend::Cpu,
            (None, Place::Gpu) => Backend::Gpu,
            (None, Place::Auto) => Backend::GpuOrCpu,
        };
        let (builder, threads) = (Model::builder(), self.cores.threads());
        Ok(if self.background { builder.background(threads) } else { builder.threads(threads) }
            .backend(backend)
            .head_on_host(self.head_on_host)
            .speculate(!self.no_speculation)
            .kernel(self.cores.kernel))
    }

    pub(crate) fn open(&self, model: &Path) -> Result<Model> {
        self.open_with(model, &DraftOption { draft: None })
    }

    pub(crate) fn open_with(&self, model: &Path, DraftOption { draft }: &DraftOption) -> Result<Model> {
        let draft = draft.as_deref().map(open_plainly).transpose().context("the draft model cannot be used")?;
        let model = crate::source::open(model, draft.iter().fold(self.builder()?, ModelBuilder::draft_model))?;
        if draft.is_some() && model.gpu().is_some() {
            note(format_args!("a model on a GPU does not use its draft model"));
        } else if draft.is_some_and(|draft| 3 * draft.as_ref().len() as u64 > model.as_ref().len() as u64) {
            note(format_args!(
                "the draft model is too large to be of much use: it should be about a tenth of the model"
            ));
        }
        note_fallback(model.fallback_reason());
        Ok(model)
    }

    pub(crate) fn open_embedder(&self, model: &Path) -> Result<Embedder> {
        let builder = self.builder()?;
        let embedder = crate::source::open_as(model, &|path| builder.clone().open_embedder(path))?;
        note_fallback(embedder.fallback_reason());
        Ok(embedder)
    }

    /// Steps `job` until it is done.
    pub(crate) fn finish<T: Send + 'static>(&self, mut job: Job<T>) -> Result<T> {
        while job.step(&mut self.budget()).context("the embedder stopped")?.is_working() {
            job.wait()?;
        }
        Ok(job.finish()?)
    }

    /// The layer units of one call.
    pub(crate) fn units(&self) -> Option<usize> {
        self.layers_per_step.map(NonZeroUsize::get)
    }

    /// The budget of one call.
    pub(crate) fn budget(&self) -> Budget {
        self.units().map_or_else(Budget::unlimited, Budget::layers)
    }

    /// Steps `sequence` until it has no work.
    pub(crate) fn flush(&self, sequence: &mut Sequence) -> Result<()> {
        while sequence.step(&mut self.budget()).context("the model stopped")?.is_working() {
            sequence.wait()?;
        }
        Ok(())
    }
}

pub(crate) fn numbered_gpu(index: usize) -> Result<GpuDevice> {
    let device = GpuDevice::list().into_iter().nth(index);
    device.with_context(|| format!("there is no GPU {index}: `superslm devices` lists them"))
}

pub(crate) fn note_fallback(reason: Option<&superslm::Error>) {
    reason.iter().for_each(|reason| note(format_args!("running on the CPU, because {reason}")));
}

/// What does an embedder's work, for reports.
pub(crate) fn describe_embedder(embedder: &Embedder) -> String {
    embedder.gpu().map_or_else(|| embedder.kernel().to_string(), ToString::to_string)
}

/// What does the model's work, for reports.
pub(crate) fn describe(model: &Model) -> String {
    model.gpu().map_or_else(|| model.kernel().to_string(), ToString::to_string)
}
