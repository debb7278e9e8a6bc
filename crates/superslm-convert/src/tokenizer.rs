//! Turns `tokenizer.json` into the file's tables. What would tokenise differently is refused, never ignored.

use std::collections::{BTreeMap, HashMap};
use std::path::Path;

use serde::Deserialize;
use serde_json::Value;
use superslm_format::{AddedToken, Merge, NO_TOKEN, SplitRule, VocabularyTables};

use crate::{Error, json, unicode};

const SUPPORTED: &str = "byte-level BPE tokenizers that split text as GPT-2 or SmolLM2 does";

/// Read first, since other kinds of tokenizer give their vocabulary in other shapes.
#[derive(Deserialize)]
struct Pipeline {
    #[serde(default)]
    normalizer: Value,
    #[serde(default)]
    pre_tokenizer: Value,
    #[serde(default)]
    post_processor: Value,
    model: Options,
}

#[derive(Deserialize)]
struct Options {
    r#type: Option<String>,
    unk_token: Option<String>,
    continuing_subword_prefix: Option<String>,
    end_of_word_suffix: Option<String>,
    dropout: Option<f64>,
    byte_fallback: Option<bool>,
    ignore_merges: Option<bool>,
}

#[derive(Deserialize)]
struct Tables {
    #[serde(default)]
    added_tokens: Vec<Added>,
    model: Bpe,
}

#[derive(Deserialize)]
struct Bpe {
    vocab: HashMap<String, u32>,
    merges: Vec<Pair>,
}

#[derive(Deserialize)]
#[serde(untagged, expecting = "a merge must be \"a b\" or [\"a\", \"b\"]")]
enum Pair {
    Joined(String),
    Apart(String, String),
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Added {
    id: u32,
    content: String,
    special: bool,
    single_word: bool,
    lstrip: bool,
    rstrip: bool,
}

/// Reads the tokenizer of a model with `logits` logits. The end tokens are left for the caller.
pub(crate) fn read(folder: &Path, logits: usize) -> Result<VocabularyTables, Error> {
    let path = folder.join("tokenizer.json");
    if !path.exists() && folder.join("tokenizer.model").exists() {
        return Err(Error::unsupported("a SentencePiece tokenizer", SUPPORTED));
    }
    let pipeline: Pipeline = json::read(&path)?;
    let split =
        pipeline.split_rule().map_err(|what| Error::unsupported(format_args!("a tokenizer with {what}"), SUPPORTED))?;
    let Tables { added_tokens, model: Bpe { vocab, merges } } = json::read(&path)?;
    if let Some(added) = added_tokens.iter().find(|added| added.single_word || added.lstrip || added.rstrip) {
        let what = format_args!("the token {:?}, which strips spaces or must be a whole word,", added.content);
        return Err(Error::unsupported(what, SUPPORTED));
    }

    if let Some(added) = added_tokens.iter().find(|added| added.content.is_empty()) {
        return Err(Error::invalid(&path, format_args!("the added token {} is empty", added.id)));
    }

    let alphabet = byte_alphabet();
    let byte_tokens = alphabet.map(|letter| vocab.get(letter.encode_utf8(&mut [0; 4])).copied().unwrap_or(NO_TOKEN));
    if pipeline.model.unk_token.is_some() && byte_tokens.contains(&NO_TOKEN) {
        return Err(Error::unsupported("a tokenizer that gives an unknown token for some bytes", SUPPORTED));
    }
    let count = vocab.values().chain(added_tokens.iter().map(|added| &added.id)).max().map_or(0, |&id| id as usize + 1);
    if count > logits {
        return Err(Error::invalid(&path, format_args!("it has {count} tokens, but the model has only {logits}")));
    }

    let byte_of: HashMap<char, u8> = alphabet.into_iter().zip(0..=u8::MAX).collect();
    let mut spellings = vec![Vec::new(); count];
    // In order, so that the outcome is the same on every run even if two tokens claim one id.
    for (text, &id) in vocab.iter().collect::<BTreeMap<_, _>>() {
        let bytes: Option<Vec<u8>> = text.chars().map(|letter| byte_of.get(&letter).copied()).collect();
        spellings[id as usize] = bytes.unwrap_or_else(|| text.as_bytes().to_vec());
    }
    for added in &added_tokens {
        spellings[added.id as usize] = added.content.as_bytes().to_vec();
    }
    Ok(VocabularyTables {
        split,
        byte_tokens,
        spellings,
        merges: resolve_merges(&path, &vocab, &merges)?,
        added: added_tokens.iter().map(|added| AddedToken::new(added.id, added.special)).collect(),
        classes: unicode::classes(),
        ends: Vec::new(),
    })
}

/// If a pair is listed twice its last rank counts, as in the `tokenizers` crate.
fn resolve_merges(path: &Path, vocab: &HashMap<String, u32>, pairs: &[Pair]) -> Result<Vec<Merge>, Error> {
    let mut merges = BTreeMap::new();
    for (rank, pair) in (0..).zip(pairs) {
        let (left, right) = match pair {
            Pair::Joined(text) => text.split_once(' ').unwrap_or((text, "")),
            Pair::Apart(left, right) => (left.as_str(), right.as_str()),
        };
        let id = |text: &str| {
            let missing =
                || Error::invalid(path, format_args!("merge {rank} needs the token {text:?}, which is missing"));
            vocab.get(text).copied().ok_or_else(missing)
        };
        let pair = [id(left)?, id(right)?];
        merges.insert(pair, Merge { pair, rank, merged: id(&[left, right].concat())? });
    }
    Ok(merges.into_values().collect())
}

/// The printable character that stands for each byte in a byte-level vocabulary.
fn byte_alphabet() -> [char; 256] {
    let mut stand_ins = '\u{100}'..;
    std::array::from_fn(|byte| match byte as u8 {
        printable @ (b'!'..=b'~' | 0xa1..=0xac | 0xae..=0xff) => char::from(printable),
        _ => stand_ins.next().expect("the range has no end"),
    })
}

impl Pipeline {
    /// The split rule, or what stands in the way.
    fn split_rule(&self) -> Result<SplitRule, String> {
        let model = &self.model;
        if let Some(kind) = model.r#type.as_deref().filter(|&kind| kind != "BPE") {
            return Err(format!("a {kind} model"));
        }
        let is_set = |text: &Option<String>| text.as_deref().is_some_and(|text| !text.is_empty());
        let options = [
            ("SentencePiece's byte_fallback", model.byte_fallback == Some(true)),
            ("ignore_merges", model.ignore_merges == Some(true)),
            ("dropout", model.dropout.is_some_and(|dropout| dropout != 0.0)),
            ("continuing_subword_prefix", is_set(&model.continuing_subword_prefix)),
            ("end_of_word_suffix", is_set(&model.end_of_word_suffix)),
        ];
        if let Some((option, _)) = options.into_iter().find(|&(_, set)| set) {
            return Err(option.to_owned());
        }
        if let Some(normalizer) = steps(&self.normalizer, "normalizers").first() {
            return Err(format!("the normalizer {}", normalizer["type"]));
        }
        let adds_nothing = |step: &Value| {
            let only_text = |pieces: &Vec<Value>| pieces.iter().all(|piece| piece.get("SpecialToken").is_none());
            step["type"] == "ByteLevel" || step["single"].as_array().is_some_and(only_text)
        };
        if !steps(&self.post_processor, "processors").iter().all(adds_nothing) {
            return Err("a post-processor that adds tokens".to_owned());
        }
        let is_gpt2 = |step: &Value| {
            step["type"] == "ByteLevel" && step["add_prefix_space"] == false && step["use_regex"] != false
        };
        match steps(&self.pre_tokenizer, "pretokenizers") {
            [last] if is_gpt2(last) => Ok(SplitRule::Gpt2),
            [first, last] if first["type"] == "Digits" && first["individual_digits"] == true && is_gpt2(last) => {
                Ok(SplitRule::DigitsThenGpt2)
            }
            _ => Err(format!("the pre-tokenizer {:.200}", self.pre_tokenizer.to_string())),
        }
    }
}

/// The steps of a stage, which is null, one step, or a sequence under `list`.
fn steps<'a>(stage: &'a Value, list: &str) -> &'a [Value] {
    match stage[list].as_array() {
        Some(steps) => steps,
        None if stage.is_null() => &[],
        None => std::slice::from_ref(stage),
    }
}
