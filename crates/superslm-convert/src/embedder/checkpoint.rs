//! Reads an embedder's checkpoint: first all but its weights, and then those.

use std::collections::BTreeMap;
use std::fs::File;
use std::path::Path;

use superslm_format::{
    Config, EmbedderSettings, Norm, Origin, PieceTables, Tag, VocabularyTables, WordRules, Writer, limits,
};

use super::bert::{self, Bert};
use super::modules::{MODULES_FILE, Modules, SUPPORTED};
use super::pieces::Outline;
use super::{bert_reference, characters};
use crate::architecture::{Architecture, Factors};
use crate::folder::{self, TOKENIZER_FILE};
use crate::reference::{Forward, Vectors};
use crate::settings::Settings;
use crate::source::Source;
use crate::tokenizer::{Declared, Tokenizer};
use crate::workers::Workers;
use crate::{Error, Progress, json, keys, weights};

/// Whether the checkpoint in `folder` is one for an [`EmbedderConversion`](crate::EmbedderConversion): a BERT, or
/// anything that sentence-transformers has saved.
pub fn is_embedder(folder: impl AsRef<Path>) -> bool {
    let config = Settings::read(&folder.as_ref().join(folder::CONFIG_FILE));
    folder.as_ref().join(MODULES_FILE).exists()
        || config.is_ok_and(|config| config.value("model_type") == bert::MODEL_TYPE)
}

pub(crate) struct Checkpoint {
    body: Body,
    pub(super) config: Config,
    /// With nothing yet that only running it can tell.
    pub(super) settings: EmbedderSettings,
    pub(super) pools_prefix: bool,
    tokenizer: Tables,
}

enum Body {
    Encoder(Settings),
    Decoder(Box<Architecture>),
}

enum Tables {
    Pieces(PieceTables),
    Merges(Box<VocabularyTables>),
}

pub(super) enum Weights<'a> {
    Encoder(Box<Bert>),
    Decoder(Box<Source>, &'a Architecture),
}

impl Checkpoint {
    /// `tokens` replaces the length that its files give.
    pub(crate) fn read(folder: &Path, tokens: Option<usize>) -> Result<Self, Error> {
        let (mut settings, modules) = (Settings::read(&folder.join(folder::CONFIG_FILE))?, Modules::read(folder)?);
        let (mut config, body) = if settings.value("model_type") == bert::MODEL_TYPE {
            (bert::config(&mut settings)?, Body::Encoder(settings))
        } else {
            // Such code often has a language model attend in both directions.
            settings.refuse_any(&["auto_map"], SUPPORTED)?;
            let mut architecture = Architecture::read(folder, None).map_err(|error| match error {
                Error::Unsupported { what, .. } => Error::unsupported(what, SUPPORTED),
                other => other,
            })?;
            // It has no use for a head.
            architecture.config.tied_head = true;
            (architecture.config, Body::Decoder(Box::new(architecture)))
        };
        let (declared, longest) = (Declared::read(folder)?, config.context.min(*limits::EMBEDDER_TOKENS.end()));
        let usual = declared.config.value("model_max_length").as_u64().and_then(|length| length.try_into().ok());
        config.context = tokens.unwrap_or(modules.length.or(usual).unwrap_or(longest).min(longest));
        if config.context > longest {
            let what = format_args!("a context of {} tokens", config.context);
            return Err(Error::unsupported(what, format_args!("this embedder for up to {longest}")));
        }
        config.validate()?;

        let (tokenizer, frame) = tokenizer(folder, &declared, config.vocabulary)?;
        for (name, token) in ["add_bos_token", "add_eos_token"].into_iter().zip(frame) {
            if token.is_none() && declared.config.is_on(name) {
                return Err(declared.config.refusal(name, "embedders whose tokenizer.json adds that token"));
            }
        }
        if declared.config.value("truncation_side") == "left" {
            return Err(declared.config.refusal("truncation_side", "embedders that read the start of a long text"));
        }
        let is_uncased = matches!(&tokenizer, Tables::Pieces(tables) if tables.rewrites[1].contains_key("A"));
        if modules.lowers_case && !is_uncased {
            return Err(Error::unsupported("do_lower_case before a tokenizer that keeps case", SUPPORTED));
        }
        let Modules { pooling, normalises, prefixes, pools_prefix, .. } = modules;
        let settings =
            EmbedderSettings { pooling, normalises, frame, prefixes, baselines: [0; 2], fidelity: 0, golden: [0; 32] };
        Ok(Self { body, config, settings, pools_prefix, tokenizer })
    }

    /// What its `config.json` says.
    #[cfg(feature = "hub")]
    pub(crate) fn model_settings(&self) -> &Settings {
        match &self.body {
            Body::Encoder(settings) => settings,
            Body::Decoder(architecture) => &architecture.settings,
        }
    }

    pub(super) fn open(&self, folder: &Path) -> Result<Weights<'_>, Error> {
        let architecture = match &self.body {
            Body::Encoder(settings) => return Ok(Weights::Encoder(Bert::open(folder, settings, self.config)?.into())),
            Body::Decoder(architecture) => architecture,
        };
        let mut source = Source::open(folder, architecture, None)?;
        source.config = self.config;
        weights::refuse_unused(&source)?;
        source.config.layers = source.config.layers.with_wide_keys(keys::wide_layers(&source)?);
        Ok(Weights::Decoder(source.into(), architecture))
    }

    /// Writes all that does not come from the weights.
    pub(super) fn write(&self, writer: &mut Writer<File>, config: &Config) -> std::io::Result<()> {
        let origin = match &self.body {
            Body::Encoder(_) => {
                let [query_factor, residual_factor] = [Factors::NONE.query, Factors::NONE.residual].map(f64::to_bits);
                Origin { model_type: bert::MODEL_TYPE, query_factor, residual_factor }
            }
            Body::Decoder(architecture) => architecture.origin(),
        };
        writer.section(Tag::CONFIG.at(0), &config.to_bytes())?;
        writer.section(Tag::ORIGIN.at(0), &origin.to_bytes())?;
        self.settings.write(writer)?;
        WordRules::write(writer, characters::word_class, &characters::table(characters::word_fold))?;
        match &self.tokenizer {
            Tables::Pieces(tables) => tables.write(writer),
            Tables::Merges(tables) => tables.clone().write(writer),
        }
    }
}

/// Also gives the tokens around each text.
fn tokenizer(folder: &Path, declared: &Declared, rows: usize) -> Result<(Tables, [Option<u32>; 2]), Error> {
    let path = folder.join(TOKENIZER_FILE);
    if !path.exists() {
        return Err(Error::invalid(folder, "it has no tokenizer.json: save its tokenizer with transformers"));
    }
    let text = json::read_tables(&path, json::MAX_TABLE_VALUES)?;
    let outline: Outline = json::parse(&path, &text)?;
    let tables = match outline.rule() {
        Some(rule) => Tables::Pieces(outline.tables(rule, &path, &text, declared)?),
        None => {
            let mut tokenizer = Tokenizer::read(folder, false)?;
            tokenizer.declare(declared)?;
            Tables::Merges(tokenizer.into_tables(rows, |_| false)?.into())
        }
    };
    Ok((tables, outline.frame()?))
}

impl Weights<'_> {
    pub(super) fn config(&self) -> Config {
        match self {
            Self::Encoder(bert) => bert.config,
            Self::Decoder(source, _) => source.config,
        }
    }

    pub(super) fn write(
        &self,
        (writer, output): (&mut Writer<File>, &Path),
        workers: &Workers,
        report: &mut dyn FnMut(Progress),
    ) -> Result<(), Error> {
        let (source, architecture) = match self {
            Self::Encoder(bert) => return bert.write(writer, output, report),
            Self::Decoder(source, architecture) => (source, architecture),
        };
        for (index, rope) in architecture.ropes.iter().enumerate() {
            writer.section(Tag::ROPE.at(index), &rope.table(&source.config)).map_err(Error::writing(output))?;
        }
        weights::write_vectors((writer, output), source)?;
        weights::write_matrices((writer, output), source, &BTreeMap::new(), workers, report)
    }

    /// The last hidden state of each token of each of `runs`, in floats.
    pub(super) fn hidden_states(&self, runs: &[Vec<u32>], workers: &Workers) -> Result<Vectors, Error> {
        let (source, architecture) = match self {
            Self::Encoder(bert) => return bert_reference::hidden_states(bert, runs),
            Self::Decoder(source, architecture) => (source, architecture),
        };
        let mut pass = Forward::new(source, &architecture.ropes, workers, runs)?;
        (0..source.config.layers.len()).try_for_each(|layer| pass.layer(layer, &mut |_, _| {}))?;
        pass.normalised(Norm::Final, &pass.residual)
    }
}
