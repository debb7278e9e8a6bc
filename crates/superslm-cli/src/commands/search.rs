use std::io::Write;
use std::path::PathBuf;

use anyhow::{Result, bail};
use clap::{ArgGroup, Args};
use serde_json::json;
use superslm::{Error, Hit, Index, Query};
use superslm_format::FormatError;

use crate::engine::EngineOptions;

#[derive(Args)]
#[command(group = ArgGroup::new("source").required(true).args(["passages", "index"]))]
pub(crate) struct Search {
    /// An embedder's .sslm file, a checkpoint folder or a Hugging Face name
    #[arg(value_name = "EMBEDDER")]
    model: PathBuf,
    /// A passage a line, as a JSON string or as {"text", "tags"}. They are numbered from 0
    #[arg(long, value_name = "FILE")]
    passages: Option<PathBuf>,
    /// A file that `superslm index` or a game has saved
    #[arg(long, value_name = "FILE")]
    index: Option<PathBuf>,
    /// How many passages to find for each line
    #[arg(long, value_name = "N", default_value = "3", value_parser = clap::value_parser!(u16).range(1..=1024))]
    top: u16,
    /// Finds only the passages that have this tag, or none; may be given several times
    #[arg(long)]
    tag: Vec<String>,
    /// Prints each passage as {id, score, text}, instead of its number
    #[arg(long)]
    show: bool,
    #[command(flatten)]
    engine: EngineOptions,
}

impl Search {
    pub(crate) fn execute(self, out: &mut impl Write) -> Result<()> {
        let embedder = self.engine.open_embedder(&self.model)?;
        let index = match &self.index {
            Some(path) => match Index::open(&embedder, path) {
                Err(Error::Format(FormatError::Magic) | Error::OtherEmbedder) => {
                    bail!("{} is no index of this embedder: make one with `superslm index`", path.display())
                }
                opened => crate::source::named(path, opened)?,
            },
            None => Index::new(&embedder),
        };
        self.passages.iter().try_for_each(|path| crate::passages::add(&index, path))?;
        let shown = |hit: &Hit| match self.show {
            true => json!({"id": hit.id(), "score": hit.score(), "text": hit.text()}),
            false => json!(hit.id()),
        };
        crate::lines::answer_each(out, |text| {
            let query = Query::new(text).top(self.top.into());
            let query = if self.tag.is_empty() { query } else { query.tags(&self.tag) };
            Ok(self.engine.finish(index.search(query)?)?.iter().map(shown).collect())
        })
    }
}
