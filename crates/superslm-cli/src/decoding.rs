//! The options that choose a decoder and a schema.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};
use clap::error::ErrorKind;
use clap::{Args, ValueEnum};
use superslm::{Decoder, Error, Model, Request, Schema};
use superslm_format::NamedSchema;
use superslm_format::limits::SCHEMA_BYTES;

#[derive(Args)]
#[command(next_help_heading = "Decoding")]
pub(crate) struct Decoding {
    /// How tokens are picked [default: greedy, or sample with --seed or --temperature]
    #[arg(long)]
    decoder: Option<Kind>,
    /// The seed for sampling [default: 0]
    #[arg(long, value_name = "N")]
    seed: Option<u64>,
    /// The temperature for sampling [default: 0.8]
    #[arg(long, value_name = "X")]
    temperature: Option<f32>,
    /// How strongly a reply avoids repeating earlier sentences [default: 1 for sample, and otherwise 0]
    #[arg(long, value_name = "X")]
    loop_penalty: Option<f32>,
    /// A JSON Schema that the reply keeps to: a file, or the name of one in the model
    #[arg(long, value_name = "FILE|NAME")]
    schema: Option<PathBuf>,
    /// Also puts the schema in the prompt
    #[arg(long, requires = "schema")]
    pub(crate) show_schema: bool,
}

#[derive(Clone, Copy, ValueEnum)]
enum Kind {
    /// Always the likeliest token
    Greedy,
    /// Greedy, with a penalty on repetition
    Damped,
    /// Random, from the seed
    Sample,
}

impl Decoding {
    /// Finds the one conflict that clap cannot, since it depends on an option's value.
    pub(crate) fn check(&self) -> Result<(), clap::Error> {
        if self.temperature.is_some() && matches!(self.decoder, Some(Kind::Greedy | Kind::Damped)) {
            return Err(clap::Error::raw(ErrorKind::ArgumentConflict, "--temperature needs --decoder sample\n"));
        }
        Ok(())
    }

    /// Compiles the schema, and returns what gives a request these options.
    pub(crate) fn prepare(&self, model: &Model) -> Result<impl Fn(Request) -> Request> {
        let asks_to_sample = self.seed.is_some() || self.temperature.is_some();
        let decoder = match self.decoder.unwrap_or(if asks_to_sample { Kind::Sample } else { Kind::Greedy }) {
            Kind::Sample => {
                self.temperature.into_iter().fold(Decoder::sample(self.seed.unwrap_or(0)), Decoder::temperature)
            }
            Kind::Greedy => Decoder::greedy(),
            Kind::Damped => Decoder::damped(),
        };
        let decoder = self.loop_penalty.into_iter().fold(decoder, Decoder::loop_penalty);
        let schema = self.schema.as_deref().map(|argument| schema(model, argument)).transpose()?;
        Ok(move |request: Request| {
            let request = schema.iter().fold(request.decoder(decoder.clone()), Request::schema);
            if self.show_schema { request.show_schema() } else { request }
        })
    }
}

/// Compiles a file, or else the model's schema of that name.
pub(crate) fn schema(model: &Model, argument: &Path) -> Result<Schema> {
    let compiled = match argument.to_str().filter(|&name| NamedSchema::is_name(name) && !argument.is_file()) {
        Some(name) => Schema::named(model, name),
        None => Schema::json(model, &read_schema(argument)?),
    };
    match compiled {
        Err(error @ Error::NoSuchSchema { .. }) => bail!("there is no file {}, and {error}", argument.display()),
        compiled => compiled.with_context(|| argument.display().to_string()),
    }
}

pub(crate) fn read_schema(path: &Path) -> Result<String> {
    crate::text::read(path, SCHEMA_BYTES)
}
