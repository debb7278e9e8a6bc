use std::io::Write;
use std::path::PathBuf;

use anyhow::Result;
use clap::{Args, ValueEnum};
use indicatif::DecimalBytes;

use crate::source::Checkpoint;

#[derive(Args)]
pub(crate) struct Convert {
    /// A checkpoint folder, or a Hugging Face name
    source: PathBuf,
    /// The file to write
    #[arg(short, long, value_name = "OUT")]
    output: PathBuf,
    /// The most tokens in a sequence [default: the model's own, up to 8192]
    #[arg(long, value_name = "N")]
    context: Option<usize>,
    /// Stores a JSON Schema in the model under a name; may be given several times
    #[arg(long, value_name = "NAME=FILE", value_parser = named_file)]
    schema: Vec<(String, PathBuf)>,
    /// How the weights are stored
    #[arg(long, default_value = "int8")]
    weights: Weights,
}

#[derive(Clone, ValueEnum)]
enum Weights {
    Int8,
}

fn named_file(text: &str) -> Result<(String, PathBuf), &'static str> {
    text.split_once('=')
        .map(|(name, file)| (name.to_owned(), file.into()))
        .ok_or("give a name and a file, as in order=order.json")
}

impl Convert {
    pub(crate) fn execute(self, out: &mut impl Write) -> Result<()> {
        let Weights::Int8 = self.weights;
        let files: Vec<_> = self.schema.iter().map(|(_, file)| file.as_path()).collect();
        crate::output::prepare(&self.output, &files)?;
        let schemas = self.schema.iter().map(|(name, file)| Ok((name.clone(), crate::decoding::read_schema(file)?)));
        let made =
            Checkpoint::find(&self.source)?.convert(&self.output, self.context, schemas.collect::<Result<_>>()?)?;
        super::warn_of_saturation(made.saturation);
        let (path, size) = (self.output.display(), DecimalBytes(made.bytes));
        writeln!(
            out,
            "{path}: {size}, {} tokens of context, {} bytes of K/V a token",
            made.context, made.kv_bytes_per_token
        )?;
        Ok(())
    }
}
