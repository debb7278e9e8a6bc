use std::io::Write;
use std::path::PathBuf;

use anyhow::{Context, Result};
use clap::Args;

#[derive(Args)]
pub(crate) struct Schema {
    /// A .sslm file, a checkpoint folder or a Hugging Face name
    model: PathBuf,
    /// A JSON Schema: a file, or the name of one in the model
    #[arg(value_name = "FILE|NAME")]
    schema: PathBuf,
    /// Reads a JSON document a line, and prints accept or reject: whether the model could write it
    #[arg(long)]
    check: bool,
}

impl Schema {
    pub(crate) fn execute(self, out: &mut impl Write) -> Result<()> {
        let schema = crate::decoding::schema(&crate::engine::open_plainly(&self.model)?, &self.schema)?;
        if !self.check {
            return Ok(writeln!(out, "ok: the shortest document takes {} tokens", schema.min_tokens())?);
        }
        for line in crate::lines::numbered(|| ()) {
            let (number, document) = line?;
            let is_allowed = schema.accepts(&document).with_context(|| format!("line {number}"))?;
            writeln!(out, "{}", if is_allowed { "accept" } else { "reject" })?;
        }
        Ok(())
    }
}
