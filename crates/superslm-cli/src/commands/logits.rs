use std::io::{self, BufWriter, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use clap::Args;
use superslm::{FRACTION_BITS, Keep};
use superslm_convert::partial;

use super::UNIT_BATCH;
use crate::adapter::AdapterOption;
use crate::engine::EngineOptions;

const MAX_IDS_BYTES: usize = 16 << 20;

#[derive(Args)]
pub(crate) struct Logits {
    /// A .sslm file, a checkpoint folder or a Hugging Face name
    model: PathBuf,
    /// A file with a JSON list of token ids
    #[arg(long, value_name = "IDS.json")]
    tokens: PathBuf,
    /// The NumPy file to write
    #[arg(short, long, value_name = "OUT.npy")]
    output: PathBuf,
    #[command(flatten)]
    adapter: AdapterOption,
    #[command(flatten)]
    engine: EngineOptions,
}

impl Logits {
    pub(crate) fn execute(self) -> Result<()> {
        crate::output::claim(&self.output)?;
        let tokens = read_ids(&self.tokens)?;
        let model = self.engine.open(&self.model)?;
        let (count, context) = (tokens.len(), model.context());
        ensure!(count <= context, "there are {count} tokens, and the model's context is {context}");
        let mut sequence =
            model.sequence().adapter(self.adapter.open(&model)?.as_ref()).tokens(count.max(1)).build()?;

        let failed = || format!("cannot write {}", self.output.display());
        let mut file = BufWriter::new(partial::create(&self.output).with_context(failed)?);
        write_header(&mut file, count, model.vocabulary_size()).with_context(failed)?;
        let unit = 1.0 / (1 << FRACTION_BITS) as f32;
        for batch in tokens.chunks(UNIT_BATCH) {
            sequence.feed_tokens(batch, Keep::AllLogits)?;
            self.engine.flush(&mut sequence)?;
            let mut logits = sequence.logits().context("the model gave no logits")?.iter();
            logits.try_for_each(|&logit| file.write_all(&(logit as f32 * unit).to_le_bytes())).with_context(failed)?;
        }
        let (file, path) = file.into_inner().map_err(io::Error::from).with_context(failed)?.into_parts();
        partial::keep(file, path, &self.output).with_context(failed)?;
        super::warn_of_saturation(sequence.saturation());
        Ok(())
    }
}

fn read_ids(path: &Path) -> Result<Vec<u32>> {
    let text = crate::text::read(path, MAX_IDS_BYTES)?;
    serde_json::from_str(&text).with_context(|| format!("{} must be a JSON list of token ids", path.display()))
}

/// Version 1.0 of the `.npy` header, padded so that the data starts on 64 bytes.
fn write_header(file: &mut impl Write, rows: usize, columns: usize) -> io::Result<()> {
    const START: &[u8] = b"\x93NUMPY\x01\x00";
    let fields = format!("{{'descr': '<f4', 'fortran_order': False, 'shape': ({rows}, {columns}), }}");
    let width = (START.len() + 2 + fields.len() + 1).next_multiple_of(64) - START.len() - 3;
    file.write_all(START)?;
    file.write_all(&(width as u16 + 1).to_le_bytes())?;
    writeln!(file, "{fields:width$}")
}
