//! Turns an embedder's `tokenizer.json` into tables, if that has WordPiece or Unigram.

use std::collections::BTreeMap;
use std::path::Path;

use serde::Deserialize;
use serde_json::Value;
use serde_json::value::RawValue;
use superslm_format::{PieceRule, PieceTables, Pieces, SplitRule, limits};

use super::{character_map, characters};
use crate::tokenizer::{Declared, steps};
use crate::{Error, json};

const SUPPORTED: &str = "embedders with BERT's WordPiece, with SentencePiece's Unigram as XLM-RoBERTa has it, or with \
    the BPE of a supported language model";

/// What an unknown character costs beyond the rarest piece.
const UNKNOWN_PENALTY: f64 = 10.0;

/// All of the file but its vocabulary.
#[derive(Deserialize)]
pub(super) struct Outline {
    #[serde(default)]
    added_tokens: Vec<Added>,
    #[serde(default)]
    normalizer: Option<Box<RawValue>>,
    #[serde(default, deserialize_with = "json::part")]
    pre_tokenizer: Value,
    #[serde(default, deserialize_with = "json::part")]
    post_processor: Value,
    model: Options,
}

#[derive(Deserialize)]
struct Added {
    content: String,
    #[serde(default)]
    special: bool,
}

#[derive(Deserialize)]
struct Options {
    r#type: Option<String>,
    unk_token: Option<String>,
    unk_id: Option<u32>,
    continuing_subword_prefix: Option<String>,
    max_input_chars_per_word: Option<usize>,
    byte_fallback: Option<bool>,
}

#[derive(Deserialize)]
struct Whole<V> {
    model: Vocabulary<V>,
}

#[derive(Deserialize)]
struct Vocabulary<V> {
    vocab: V,
}

impl Outline {
    /// Older files do not name their kind.
    pub(super) fn rule(&self) -> Option<PieceRule> {
        match self.model.r#type.as_deref() {
            Some("WordPiece") => Some(PieceRule::WordPiece),
            Some("Unigram") => Some(PieceRule::Unigram),
            None if self.model.max_input_chars_per_word.is_some() => Some(PieceRule::WordPiece),
            None if self.model.unk_id.is_some() => Some(PieceRule::Unigram),
            _ => None,
        }
    }

    /// The token that the post-processor puts before a text, and the one after it.
    pub(super) fn frame(&self) -> Result<[Option<u32>; 2], Error> {
        let id = |value: &Value| u32::try_from(value.as_u64()?).ok();
        let frame = |step: &Value| {
            if step["type"] == "BertProcessing" || step["type"] == "RobertaProcessing" {
                return Some([Some(id(&step["cls"][1])?), Some(id(&step["sep"][1])?)]);
            }
            let parts = step["single"].as_array()?;
            let token = |parts: &[Value]| match parts {
                [] => Some(None),
                [part] => match &step["special_tokens"][part["SpecialToken"]["id"].as_str()?]["ids"].as_array()?[..] {
                    [only] => id(only).map(Some),
                    _ => None,
                },
                _ => None,
            };
            let is_of_first_type = |part: &Value| {
                ["Sequence", "SpecialToken"].iter().all(|kind| part[kind]["type_id"].as_u64().unwrap_or(0) == 0)
            };
            let text = parts
                .iter()
                .position(|part| part["Sequence"].is_object())
                .filter(|_| parts.iter().all(is_of_first_type))?;
            Some([token(&parts[..text])?, token(&parts[text + 1..])?])
        };
        let mut others = steps(&self.post_processor, "processors").iter().filter(|step| step["type"] != "ByteLevel");
        let found = others.next().map_or(Some([None; 2]), frame).filter(|_| others.next().is_none());
        found.ok_or_else(|| refusal("a tokenizer whose post-processor adds more than a token on each side"))
    }

    /// `text` is the file at `path`. Special tokens are left out, so that no text becomes one.
    pub(super) fn tables(
        &self,
        rule: PieceRule,
        path: &Path,
        text: &str,
        declared: &Declared,
    ) -> Result<PieceTables, Error> {
        if let Some(Added { content, .. }) = self.added_tokens.iter().find(|added| !added.special) {
            return Err(refusal(format_args!("the added token {content:.40?}, which is not special,")));
        }
        // A character map is too large to be read as a small part, but it is one string.
        let normaliser = self.normalizer.as_ref().map_or("null", |raw| raw.get());
        if normaliser.matches([',', '[', '{']).count() > 1000 {
            return Err(refusal("a tokenizer with so large a normalizer"));
        }
        let normaliser: Value = json::parse(path, normaliser)?;
        let mut tables = match rule {
            PieceRule::WordPiece => {
                self.word_piece(json::parse::<Whole<_>>(path, text)?.model.vocab, &normaliser, declared)?
            }
            PieceRule::Unigram => {
                let whole: Whole<Vec<(String, Box<RawValue>)>> = json::parse(path, text)?;
                self.unigram(path, whole.model.vocab, &normaliser)?
            }
        };
        for text in self.added_tokens.iter().map(|added| &added.content).chain(declared.special().map(|it| &it.content))
        {
            tables.pieces.remove(text);
        }
        tables.pieces.retain(|text, &mut (token, _)| !text.is_empty() && token != tables.unknown);
        Ok(tables)
    }

    fn word_piece(
        &self,
        vocabulary: BTreeMap<String, u32>,
        normaliser: &Value,
        declared: &Declared,
    ) -> Result<PieceTables, Error> {
        let is_bert = normaliser["type"] == "BertNormalizer"
            && normaliser["clean_text"] == true
            && self.pre_tokenizer["type"] == "BertPreTokenizer";
        if !is_bert || self.model.continuing_subword_prefix.as_deref().is_some_and(|prefix| prefix != "##") {
            return Err(refusal("a WordPiece tokenizer that prepares its text otherwise than BERT's"));
        }
        // BERT's class in transformers takes these from its config, whatever `tokenizer.json` says.
        let is_rebuilt =
            declared.config.value("tokenizer_class").as_str().is_some_and(|class| class.starts_with("BertTokenizer"));
        let setting = |own: &str, in_config: &str| {
            declared.config.values.get(in_config).filter(|_| is_rebuilt).unwrap_or(&normaliser[own]).as_bool()
        };
        let lowers_case = setting("lowercase", "do_lower_case").unwrap_or(true);
        let strips_accents = setting("strip_accents", "strip_accents").unwrap_or(lowers_case);
        let unknown = self.model.unk_token.as_ref().and_then(|text| vocabulary.get(text));
        Ok(PieceTables {
            rule: PieceRule::WordPiece,
            unknown: *unknown.ok_or_else(|| refusal("a WordPiece tokenizer with no unknown token"))?,
            unknown_cost: 0,
            longest_word: self.model.max_input_chars_per_word.unwrap_or(100).min(limits::TOKEN_BYTES + 1),
            pieces: vocabulary.into_iter().map(|(text, token)| (text, (token, 0))).collect(),
            classes: match setting("handle_chinese_chars", "tokenize_chinese_chars") {
                Some(false) => characters::word_piece_class::<false>,
                _ => characters::word_piece_class::<true>,
            },
            orders: if strips_accents { characters::order } else { |_| 0 },
            rewrites: [
                if strips_accents { characters::table(characters::decomposed) } else { BTreeMap::new() },
                characters::table(|character| characters::folded(character, strips_accents, lowers_case)),
            ],
        })
    }

    fn unigram(
        &self,
        path: &Path,
        vocabulary: Vec<(String, Box<RawValue>)>,
        normaliser: &Value,
    ) -> Result<PieceTables, Error> {
        let marks_words = |step: &Value| {
            step["type"] == "Metaspace"
                && step["replacement"] == SplitRule::SPACE_MARK.to_string()
                && [&step["add_prefix_space"], &step["split"]].iter().all(|flag| **flag != false)
                && step["prepend_scheme"].as_str().is_none_or(|scheme| scheme == "always")
        };
        let splitters = steps(&self.pre_tokenizer, "pretokenizers");
        let splits = matches!(splitters, [first, second] if first["type"] == "WhitespaceSplit" && marks_words(second));
        let map = match steps(normaliser, "normalizers") {
            [] if splits => "",
            [step] if splits && step["type"] == "Precompiled" => {
                step["precompiled_charsmap"].as_str().unwrap_or_default()
            }
            _ => return Err(refusal("a Unigram tokenizer that prepares its text otherwise than XLM-RoBERTa's")),
        };
        let unknown = self.model.unk_id.filter(|_| self.model.byte_fallback != Some(true));
        let (mut pieces, mut largest) = (BTreeMap::new(), 0f64);
        for (token, (text, score)) in (0..).zip(vocabulary) {
            let cost = cost_of(score.get()).filter(|cost| (0.0..=256.0).contains(cost));
            let cost = cost.ok_or_else(|| {
                Error::invalid(path, format_args!("token {token} has a score that is not from -256 to 0"))
            })?;
            largest = largest.max(cost);
            pieces.insert(text, (token, fixed(cost)));
        }
        Ok(PieceTables {
            rule: PieceRule::Unigram,
            unknown: unknown
                .ok_or_else(|| refusal("a Unigram tokenizer with no unknown token, or that falls back on bytes,"))?,
            unknown_cost: fixed(largest + UNKNOWN_PENALTY),
            longest_word: 0,
            pieces,
            classes: characters::unigram_class,
            orders: |_| 0,
            rewrites: [
                character_map::read(map).ok_or_else(|| Error::invalid(path, "its precompiled_charsmap is damaged"))?,
                BTreeMap::new(),
            ],
        })
    }
}

/// A score without its sign, as the `tokenizers` crate reads it: its digits, over a power of ten. That may be a bit off
/// the nearest double, and such bits decide ties. serde_json reads it either way, depending on its features.
fn cost_of(number: &str) -> Option<f64> {
    let (whole, fraction) = number.trim_start_matches('-').split_once('.').unwrap_or((number, "e"));
    let plain = [whole, fraction].concat().parse::<u64>().ok().zip(10u128.checked_pow(fraction.len() as u32));
    let nearest = -number.parse::<f64>().ok()?;
    Some(plain.filter(|_| nearest > 0.0).map_or(nearest, |(digits, power)| digits as f64 / power as f64))
}

fn fixed(cost: f64) -> u64 {
    libm::scalbn(cost, Pieces::COST_POINT) as u64
}

fn refusal(what: impl std::fmt::Display) -> Error {
    Error::unsupported(what, SUPPORTED)
}
