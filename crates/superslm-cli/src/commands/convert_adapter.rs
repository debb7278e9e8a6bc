use std::io::Write;
use std::path::PathBuf;

use anyhow::{Result, ensure};
use clap::Args;
use indicatif::DecimalBytes;
use superslm_convert::{AdapterConversion, Fingerprint};

use crate::source::Checkpoint;

#[derive(Args)]
pub(crate) struct ConvertAdapter {
    /// A PEFT LoRA folder, or its Hugging Face name
    #[arg(value_name = "PEFT_DIR")]
    source: PathBuf,
    /// The model that it is for: a .sslm file, a checkpoint folder or a Hugging Face name
    #[arg(long, value_name = "MODEL")]
    base: PathBuf,
    /// The file to write
    #[arg(short, long, value_name = "OUT")]
    output: PathBuf,
    /// What saves and messages call it [default: OUT, without its folder and extension]
    #[arg(long)]
    name: Option<String>,
}

impl ConvertAdapter {
    pub(crate) fn execute(self, out: &mut impl Write) -> Result<()> {
        crate::output::claim(&self.output)?;
        let source = Checkpoint::find(&self.source)?;
        ensure!(
            !self.base.join("adapter_config.json").exists()
                || self.base.canonicalize().ok() != self.source.canonicalize().ok(),
            "{} converts with this adapter merged in, so it cannot also be its base: run that folder as it is, \
             or move the adapter into a folder of its own",
            self.base.display()
        );
        let (folder, base) = (source.adapter_folder()?, crate::engine::open_plainly(&self.base)?);
        let made = self
            .name
            .into_iter()
            .fold(AdapterConversion::new(folder, &base), AdapterConversion::name)
            .write(&self.output)?;
        if let Some(trained_on) = &made.trained_on {
            crate::base::warn_unless_trained_on(&Fingerprint::of_model(&base), &self.base, trained_on);
        }
        let (path, size) = (self.output.display(), DecimalBytes(made.bytes));
        write!(out, "{path}: {size}, named {:?}, rank up to {} on {} modules", made.name, made.rank, made.modules)?;
        made.trained_on.iter().try_for_each(|base| write!(out, ", trained on {base}"))?;
        Ok(writeln!(out)?)
    }
}
