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
    /// How the weights are stored
    #[arg(long, default_value = "int8")]
    weights: Weights,
}

#[derive(Clone, ValueEnum)]
enum Weights {
    Int8,
}

impl Convert {
    pub(crate) fn execute(self, out: &mut impl Write) -> Result<()> {
        let Weights::Int8 = self.weights;
        let made = Checkpoint::find(&self.source)?.convert(&self.output, self.context)?;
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
