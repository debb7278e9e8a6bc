use std::fmt;
use std::path::{Path, PathBuf};

use superslm::{FRACTION_BITS, Kernel, Saturation, verify};
use superslm_cpu::MAX_THREADS;
use superslm_format::{Config, EmbedderSettings, Kind, Tag, Writer};

use super::checkpoint::Checkpoint;
use super::modules::SUPPORTED;
use super::probe;
use crate::probe::{Probe, residual_point};
use crate::workers::Workers;
use crate::{Error, Progress, Stage, folder, inputs, partial};

/// An embedder that is further than this from its checkpoint is refused.
const LEAST_COSINE: f64 = 0.95;

/// The conversion of a sentence-transformers checkpoint, for [`superslm::Embedder`].
///
/// ```no_run
/// let summary = superslm_convert::EmbedderConversion::new("checkpoints/all-MiniLM-L6-v2").write("minilm.sslm")?;
/// println!("{} dimensions", summary.dimensions);
/// # Ok::<(), superslm_convert::Error>(())
/// ```
///
/// The pooling, the normalising, the length and the prefixes are those that the checkpoint's files give.
#[must_use]
pub struct EmbedderConversion<'a> {
    folder: PathBuf,
    context: Option<usize>,
    /// For a query and for a passage.
    prefixes: [Option<String>; 2],
    threads: usize,
    kernel: Kernel,
    report: Box<dyn FnMut(Progress) + Send + 'a>,
}

/// What the conversion of an embedder made.
#[derive(Debug, Clone, PartialEq)]
#[non_exhaustive]
pub struct EmbedderSummary {
    /// The size of the file.
    pub bytes: u64,
    /// The elements in each embedding.
    pub dimensions: usize,
    /// The most tokens that go through it for one text.
    pub context: usize,
    /// The least cosine of its embeddings with the checkpoint's in floats, on a few short texts that are built in.
    pub cosine: f64,
    /// What it clamped on those. Anything but nothing costs accuracy.
    pub saturation: Saturation,
}

impl<'a> EmbedderConversion<'a> {
    /// Starts from a folder with `config.json`, `tokenizer.json` and safetensors weights.
    pub fn new(folder: impl Into<PathBuf>) -> Self {
        let threads = std::thread::available_parallelism().map_or(1, usize::from).min(MAX_THREADS);
        let (folder, kernel, report) = (folder.into(), Kernel::fastest(), Box::new(|_| {}));
        Self { folder, context: None, prefixes: [None, None], threads, kernel, report }
    }

    /// The most tokens that go through it for one text, from 8 to 2,048. The default is the checkpoint's own.
    pub fn context(mut self, tokens: usize) -> Self {
        self.context = Some(tokens);
        self
    }

    /// The text before each query, for a checkpoint that names it only in its README, as E5 does.
    pub fn query_prefix(mut self, text: impl Into<String>) -> Self {
        self.prefixes[0] = Some(text.into());
        self
    }

    /// The same for each passage.
    pub fn passage_prefix(mut self, text: impl Into<String>) -> Self {
        self.prefixes[1] = Some(text.into());
        self
    }

    /// As [`Conversion::threads`](crate::Conversion::threads).
    pub fn threads(mut self, count: usize) -> Self {
        self.threads = count.clamp(1, MAX_THREADS);
        self
    }

    /// As [`Conversion::kernel`](crate::Conversion::kernel).
    pub fn kernel(mut self, kernel: Kernel) -> Self {
        self.kernel = kernel;
        self
    }

    /// Calls `report` as the work goes on.
    pub fn on_progress(mut self, report: impl FnMut(Progress) + Send + 'a) -> Self {
        self.report = Box::new(report);
        self
    }

    /// Converts the checkpoint, and checks the embedder against it. The file appears at `output` whole, or not at all.
    ///
    /// # Errors
    ///
    /// [`Error::Read`], [`Error::Invalid`] or [`Error::Unsupported`] for the checkpoint, [`Error::Model`] if the
    /// embedder is past a limit, [`Error::InaccurateEmbedder`], and [`Error::Write`].
    pub fn write(mut self, output: impl AsRef<Path>) -> Result<EmbedderSummary, Error> {
        let (output, failed) = (output.as_ref(), Error::writing(output.as_ref()));
        inputs::protect(&self.folder, output).map_err(failed)?;
        let checkpoint = self.read()?;
        let (weights, workers) = (checkpoint.open(&self.folder)?, Workers::start(self.threads, self.kernel)?);
        let ((file, path), mut config) = (partial::create(output).map_err(failed)?.into_parts(), weights.config());
        let mut writer = Writer::new(file, Kind::Embedder, config.most_sections()).map_err(failed)?;
        checkpoint.write(&mut writer, &config).map_err(failed)?;
        weights.write((&mut writer, output), &workers, &mut self.report)?;
        let mut file = writer.finish_unsealed().map_err(failed)?;

        (self.report)(Progress { stage: Stage::Probe, done: 0, total: 1 });
        let mut draft = Probe { file: &mut file, path: &path, output, workers: &workers };
        let mut open = |config: Config| -> Result<_, Error> {
            draft.replace(&[(Tag::CONFIG, config.to_bytes())])?;
            Ok(workers.model().open_embedder(&path)?)
        };
        if !config.is_encoder() {
            config.residual_point =
                residual_point(|residual_point| probe::saturation(&open(Config { residual_point, ..config })?))?;
        }
        let embedder = open(config)?;
        for prefix in &checkpoint.settings.prefixes {
            let (tokens, room) = (embedder.tokenize(prefix)?.len(), embedder.max_tokens());
            if 2 * tokens > room {
                let what = format_args!("a prefix of {tokens} tokens in an embedder that reads {room}");
                return Err(Error::unsupported(what, "prefixes that leave half of that for the text"));
            }
        }
        let settings = EmbedderSettings {
            baselines: probe::baselines(&embedder)?,
            fidelity: probe::fidelity(&embedder, &checkpoint.settings, &weights, &workers)?,
            golden: verify::embedder_digest(&embedder)?,
            ..checkpoint.settings.clone()
        };
        let cosine = libm::scalbn(settings.fidelity.into(), -(FRACTION_BITS as i32));
        if cosine < LEAST_COSINE {
            return Err(Error::InaccurateEmbedder { cosine, limit: LEAST_COSINE });
        }
        draft.replace(&[(Tag::EMBEDDER, settings.to_bytes())])?;
        (self.report)(Progress { stage: Stage::Probe, done: 1, total: 1 });
        let (saturation, bytes) = (probe::saturation(&embedder)?, partial::keep(file, path, output).map_err(failed)?);
        Ok(EmbedderSummary { bytes, dimensions: config.hidden, context: config.context, cosine, saturation })
    }

    fn read(&self) -> Result<Checkpoint, Error> {
        folder::check(&self.folder, folder::CONFIG_FILE)?;
        if folder::has_adapter(&self.folder) {
            return Err(Error::unsupported("an embedder with an adapter that is not merged into it", SUPPORTED));
        }
        let mut checkpoint = Checkpoint::read(&self.folder, self.context)?;
        let prefixes = &mut checkpoint.settings.prefixes;
        for (own, given) in prefixes[1..].iter_mut().zip(&self.prefixes) {
            given.iter().for_each(|text| own.clone_from(text));
        }
        let pools_all = checkpoint.settings.pooling == superslm_format::Pooling::Mean;
        if pools_all && !checkpoint.pools_prefix && prefixes.iter().any(|text| !text.is_empty()) {
            return Err(Error::unsupported("pooling that leaves out a prefix (include_prompt)", SUPPORTED));
        }
        Ok(checkpoint)
    }
}

impl fmt::Debug for EmbedderConversion<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("EmbedderConversion").field("folder", &self.folder).finish_non_exhaustive()
    }
}
