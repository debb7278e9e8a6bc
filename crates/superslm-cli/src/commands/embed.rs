use std::io::Write;
use std::path::PathBuf;

use anyhow::Result;
use clap::{Args, ValueEnum};
use superslm::{FRACTION_BITS, TextKind};

use crate::engine::EngineOptions;

#[derive(Args)]
pub(crate) struct Embed {
    /// An embedder's .sslm file, a checkpoint folder or a Hugging Face name
    #[arg(value_name = "EMBEDDER")]
    model: PathBuf,
    /// Puts the embedder's prefix for this kind of text before each, if it has one
    #[arg(long = "as", value_name = "KIND", default_value = "plain")]
    kind: Kind,
    #[command(flatten)]
    engine: EngineOptions,
}

#[derive(Clone, Copy, ValueEnum)]
enum Kind {
    Plain,
    Query,
    Passage,
}

impl Embed {
    pub(crate) fn execute(self, out: &mut impl Write) -> Result<()> {
        let embedder = self.engine.open_embedder(&self.model)?;
        let kind = match self.kind {
            Kind::Plain => TextKind::Plain,
            Kind::Query => TextKind::Query,
            Kind::Passage => TextKind::Passage,
        };
        crate::lines::answer_each(out, |text| {
            let embedding = self.engine.finish(embedder.embed_as(kind, [text])?)?.remove(0);
            super::warn_of_saturation(embedding.saturation());
            Ok(embedding.values().iter().map(|&value| f64::from(value) / f64::from(1 << FRACTION_BITS)).collect())
        })
    }
}
