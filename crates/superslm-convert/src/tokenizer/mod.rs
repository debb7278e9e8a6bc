//! Turns `tokenizer.json` into the file's tables. What would tokenise differently is refused, never ignored.

mod pipeline;
mod unicode;

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::path::Path;

use pipeline::{Pipeline, Rules};
use serde::Deserialize;
use superslm_format::{AddedKind, AddedToken, Merge, NO_TOKEN, VocabularyTables};

use crate::{Error, file, json};

const SUPPORTED: &str =
    "a tokenizer.json with byte-level BPE that splits text as GPT-2, SmolLM2, Qwen2 or Llama 3 does";

/// What `tokenizer_config.json` adds.
#[derive(Default, Deserialize)]
struct Additions {
    added_tokens_decoder: Option<BTreeMap<u32, Added>>,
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
    normalized: bool,
    single_word: bool,
    lstrip: bool,
    rstrip: bool,
}

impl Added {
    fn kind(&self) -> AddedKind {
        match (self.special, self.normalized) {
            (true, _) => AddedKind::Control,
            (false, true) => AddedKind::Normalised,
            (false, false) => AddedKind::Plain,
        }
    }
}

/// Reads the tokenizer of a model with `logits` logits. The end tokens are left for the caller.
pub(crate) fn read(folder: &Path, logits: usize) -> Result<VocabularyTables, Error> {
    let path = folder.join("tokenizer.json");
    if !path.exists() && folder.join("tokenizer.model").exists() {
        return Err(Error::unsupported("a SentencePiece tokenizer", SUPPORTED));
    } else if !path.exists() && folder.join("merges.txt").exists() {
        return Err(Error::invalid(
            folder,
            "it has no tokenizer.json: copy the base model's, or save it with transformers",
        ));
    }
    let text = json::read_tables(&path)?;
    let pipeline: Pipeline = json::parse(&path, &text)?;
    let Rules { normalises, split, start } = pipeline.rules().map_err(|what| Error::unsupported(what, SUPPORTED))?;
    let Tables { added_tokens, model: Bpe { vocab, merges } } = json::parse(&path, &text)?;
    let added_tokens = with_additions(folder, added_tokens)?;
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
        let is_normal = normalises && added.kind() == AddedKind::Normalised;
        spellings[added.id as usize] =
            if is_normal { unicode::nfc(&added.content) } else { added.content.clone() }.into();
    }
    let is_added = |id: u32| added_tokens.binary_search_by_key(&id, |added| added.id).is_ok();
    if let Some(id) = start.filter(|&id| !is_added(id)) {
        return Err(Error::invalid(&path, format_args!("its post-processor adds token {id}, which is no added token")));
    }
    let words = vocab.iter().filter(|(text, _)| text.chars().all(|letter| byte_of.contains_key(&letter)));
    let words = words.map(|(_, &id)| id).filter(|&id| pipeline.model.ignore_merges == Some(true) && !is_added(id));
    Ok(VocabularyTables {
        split,
        byte_tokens,
        spellings,
        merges: resolve_merges(&path, &vocab, &merges)?,
        added: added_tokens.iter().map(|added| AddedToken::new(added.id, added.kind())).collect(),
        added_texts: BTreeMap::new(),
        classes: unicode::classes(),
        ends: Vec::new(),
        start,
        normalisation: normalises.then(unicode::normalisation),
        words: words.collect::<BTreeSet<_>>().into_iter().collect(),
    })
}

/// The added tokens in order of id. A fine-tune may have listed some only in `tokenizer_config.json`.
fn with_additions(folder: &Path, added: Vec<Added>) -> Result<Vec<Added>, Error> {
    let additions: Additions = file::optional(json::read(&folder.join("tokenizer_config.json")))?.unwrap_or_default();
    let mut all = additions.added_tokens_decoder.unwrap_or_default();
    for added in added {
        let (id, content) = (added.id, added.content.clone());
        if let Some(other) = all.insert(id, added).map(|other| other.content).filter(|other| *other != content) {
            let problem =
                format_args!("token {id} is {content:?} in tokenizer.json, but {other:?} in tokenizer_config.json");
            return Err(Error::invalid(folder, problem));
        }
    }
    Ok(all.into_iter().map(|(id, added)| Added { id, ..added }).collect())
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
