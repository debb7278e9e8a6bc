use std::fmt;
use std::io::Write;
use std::path::PathBuf;

use anyhow::{Context, Result, anyhow};
use clap::Args;
use serde::Deserialize;
use serde::de::{Deserializer, MapAccess, Visitor};
use serde_json::json;
use superslm::Intents;
use superslm_format::limits::DOCUMENT_BYTES;

use crate::engine::EngineOptions;

#[derive(Args)]
pub(crate) struct Classify {
    /// An embedder's .sslm file, a checkpoint folder or a Hugging Face name
    #[arg(value_name = "EMBEDDER")]
    model: PathBuf,
    /// A JSON object from each label to a list of its examples
    #[arg(long, value_name = "FILE")]
    examples: PathBuf,
    /// The least confidence, from 0 to 1, at which a line gets a label [default: 0.3]
    #[arg(long, value_name = "X", value_parser = share)]
    threshold: Option<f64>,
    #[command(flatten)]
    engine: EngineOptions,
}

fn share(text: &str) -> Result<f64, &'static str> {
    text.parse().ok().filter(|share| (0.0..=1.0).contains(share)).ok_or("give a number from 0 to 1")
}

/// A map would keep only the last examples of a label that comes twice.
#[derive(Default)]
struct Labels(Vec<(String, Vec<String>)>);

impl<'de> Deserialize<'de> for Labels {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        from.deserialize_map(Self::default())
    }
}

impl<'de> Visitor<'de> for Labels {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(r#"an object such as {"attack": ["kill it", "draw my sword"]}"#)
    }

    fn visit_map<A: MapAccess<'de>>(mut self, mut map: A) -> Result<Self, A::Error> {
        while let Some(entry) = map.next_entry()? {
            self.0.push(entry);
        }
        Ok(self)
    }
}

impl Classify {
    pub(crate) fn execute(self, out: &mut impl Write) -> Result<()> {
        let (text, place) =
            (crate::text::read(&self.examples, DOCUMENT_BYTES)?, || self.examples.display().to_string());
        let labels =
            serde_json::from_str(&text).map_err(|error| anyhow!(superslm_schema::explain_json_error(&text, &error)));
        let Labels(labels) = labels.with_context(place)?;
        let intents = Intents::new(&self.engine.open_embedder(&self.model)?, labels).with_context(place)?;
        let intents = self.threshold.into_iter().fold(intents, Intents::threshold);
        crate::lines::answer_each(out, |line| {
            let intent = self.engine.finish(intents.classify(line)?)?;
            Ok(json!({"label": intent.label(), "confidence": intent.confidence()}))
        })
    }
}
