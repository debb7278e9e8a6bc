use std::io::Write;
use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use clap::{Args, ValueEnum};
use indicatif::DecimalBytes;
use superslm_convert::{Conversion, EmbedderConversion, Fingerprint};

use crate::engine::Cores;
use crate::progress::note;
use crate::source::Checkpoint;

#[derive(Args)]
pub(crate) struct Convert {
    /// A checkpoint folder, or a Hugging Face name: owner/name or owner/name@revision
    #[arg(required_unless_present = "calibrate")]
    source: Option<PathBuf>,
    /// The file to write
    #[arg(short, long, value_name = "OUT")]
    output: PathBuf,
    /// The most tokens in a sequence [default: the model's own, up to 8192; for an embedder, up to 2048]
    #[arg(long, value_name = "N")]
    context: Option<usize>,
    /// Stores a JSON Schema in the model under a name; may be given several times
    #[arg(long, value_name = "NAME=FILE", value_parser = named_file)]
    schema: Vec<(String, PathBuf)>,
    /// Bakes a PEFT LoRA adapter into the weights: a folder, or a Hugging Face name
    #[arg(long, value_name = "PEFT_DIR")]
    merge: Option<PathBuf>,
    /// How the weights are stored; int4 is always calibrated
    #[arg(long, default_value = "int8")]
    weights: Weights,
    /// Takes minutes to come closer to the checkpoint, on text that the model writes or on the game's own
    #[arg(long, value_name = "TEXT_FILE", num_args = 0..=1)]
    calibrate: Option<Option<PathBuf>>,
    /// For an embedder: the text before each query [default: the checkpoint's own]
    #[arg(long, value_name = "TEXT")]
    query_prefix: Option<String>,
    /// For an embedder: the text before each passage [default: the checkpoint's own]
    #[arg(long, value_name = "TEXT")]
    passage_prefix: Option<String>,
    #[command(flatten)]
    cores: Cores,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub(super) enum Weights {
    /// A byte each
    Int8,
    /// Four bits for most: smaller and faster, but less exact
    Int4,
}

fn named_file(text: &str) -> Result<(String, PathBuf), &'static str> {
    text.split_once('=')
        .map(|(name, file)| (name.to_owned(), file.into()))
        .ok_or("give a name and a file, as in order=order.json")
}

impl Convert {
    fn convert_embedder(&self, folder: PathBuf, out: &mut impl Write) -> Result<()> {
        let is_plain =
            self.weights == Weights::Int8 && self.calibrate.is_none() && self.merge.is_none() && self.schema.is_empty();
        ensure!(
            is_plain,
            "this checkpoint is an embedder, which takes no --weights int4, --calibrate, --merge or --schema"
        );
        let conversion = crate::source::embedder_conversion(folder).kernel(self.cores.kernel);
        let conversion = self.cores.threads.map(usize::from).into_iter().fold(conversion, EmbedderConversion::threads);
        let conversion = self.context.into_iter().fold(conversion, EmbedderConversion::context);
        let conversion = self.query_prefix.iter().fold(conversion, EmbedderConversion::query_prefix);
        let made =
            self.passage_prefix.iter().fold(conversion, EmbedderConversion::passage_prefix).write(&self.output)?;
        super::warn_of_saturation(made.saturation);
        let (path, size) = (self.output.display(), DecimalBytes(made.bytes));
        writeln!(
            out,
            "{path}: {size}, an embedder of {} dimensions that reads {} tokens",
            made.dimensions, made.context
        )?;
        Ok(writeln!(out, "against the checkpoint: cosine {:.4}", made.cosine)?)
    }

    pub(crate) fn execute(self, out: &mut impl Write) -> Result<()> {
        let weights = match self.weights {
            Weights::Int8 => superslm_convert::Weights::Int8,
            Weights::Int4 => superslm_convert::Weights::Int4,
        };
        let mut text_file = self.calibrate.as_ref().and_then(Option::as_deref);
        // In `convert --calibrate SOURCE`, the option has taken the source for its file.
        let source = self.source.as_deref().or_else(|| text_file.take()).context("give a checkpoint to convert")?;
        crate::output::claim(&self.output)?;
        let schemas = self.schema.iter().map(|(name, file)| Ok((name.clone(), crate::decoding::read_schema(file)?)));
        let schemas: Vec<_> = schemas.collect::<Result<_>>()?;
        let text = text_file.map(crate::text::read_prose).transpose()?;
        let checkpoint = Checkpoint::find(source)?;
        let merged = self.merge.as_deref().map(|adapter| Checkpoint::find(adapter)?.adapter_folder()).transpose()?;
        let folder = checkpoint.model_folder()?;
        if superslm_convert::is_embedder(&folder) {
            return self.convert_embedder(folder, out);
        }
        let has_prefix = self.query_prefix.is_some() || self.passage_prefix.is_some();
        ensure!(!has_prefix, "--query-prefix and --passage-prefix are for embedders, and this checkpoint is none");
        let conversion = crate::source::conversion(folder.clone()).weights(weights).kernel(self.cores.kernel);
        let conversion = self.cores.threads.map(usize::from).into_iter().fold(conversion, Conversion::threads);
        let conversion = if self.calibrate.is_some() { conversion.calibrate() } else { conversion };
        let conversion = text.into_iter().fold(conversion, Conversion::calibrate_on);
        let conversion = merged.into_iter().fold(conversion, Conversion::merge);
        let conversion = self.context.into_iter().fold(conversion, Conversion::context);
        let conversion =
            schemas.into_iter().fold(conversion, |conversion, (name, source)| conversion.schema(name, source));
        let made = conversion.write(&self.output)?;
        if let Some(trained_on) = made.trained_on.as_ref().filter(|_| self.merge.is_some())
            && let Some(base) = Fingerprint::of_checkpoint(&folder)
        {
            crate::base::warn_unless_trained_on(&base, source, trained_on);
        }
        crate::source::note_extras(&made);
        text_file
            .iter()
            .for_each(|file| note(format_args!("calibrated on {} tokens from {}", made.text_tokens, file.display())));
        if !made.has_chat_template {
            note("the checkpoint has no chat template, so the model only continues raw text");
        }
        let (path, size) = (self.output.display(), DecimalBytes(made.bytes));
        let clamps = match made.saturation.total() {
            0 => "no saturation on the probe text".to_owned(),
            _ => format!("saturation on the probe text, which costs accuracy: {:?}", made.saturation),
        };
        writeln!(
            out,
            "{path}: {size}, {} tokens of context, {} bytes of KV cache a token, {clamps}",
            made.context, made.kv_bytes_per_token
        )?;
        let (kl, top1) = (made.fidelity.kl(), 100.0 * made.fidelity.top1());
        writeln!(out, "against the checkpoint: KL {kl:.4} nats, same top token {top1:.1}%")?;
        Ok(())
    }
}
