//! Turns `tokenizer.json` into the file's tables. What would tokenize differently is refused, never ignored.

mod added;
mod alphabet;
mod declared;
mod pattern;
mod pipeline;
mod unicode;

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::path::{Path, PathBuf};

use added::Added;
use alphabet::Alphabet;
pub(crate) use declared::Declared;
use declared::Token;
pub(crate) use pipeline::steps;
use pipeline::{Pipeline, Rules};
use serde::Deserialize;
use superslm_format::{AddedKind, AddedToken, Merge, NO_TOKEN, SplitRule, VocabularyTables, limits};

use crate::folder::TOKENIZER_FILE;
use crate::{Error, json};

const SUPPORTED: &str = "a tokenizer.json with BPE as Gemma has it, or with byte-level BPE that splits text as GPT-2, \
    SmolLM2, Qwen2, Llama 3 or MiniCPM5 does";

#[derive(Deserialize)]
struct Tables {
    #[serde(default)]
    added_tokens: Vec<Numbered>,
    model: Bpe,
}

#[derive(Deserialize)]
struct Numbered {
    #[serde(default)]
    id: u32,
    #[serde(flatten)]
    token: Token,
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

impl Pair {
    fn parts(&self) -> [&str; 2] {
        match self {
            Self::Joined(text) => text.split_once(' ').unwrap_or((text, "")).into(),
            Self::Apart(left, right) => [left, right],
        }
    }
}

pub(crate) struct Tokenizer {
    path: PathBuf,
    rules: Rules,
    alphabet: Alphabet,
    /// Whether a word that is a token is taken whole, without merging.
    takes_whole_words: bool,
    vocab: HashMap<String, u32>,
    byte_tokens: [u32; 256],
    merges: Vec<Merge>,
    added: Added,
}

impl Tokenizer {
    /// Its post-processor is looked at only if it `is_for_replies`. An embedder keeps those tokens apart.
    pub(crate) fn read(folder: &Path, is_for_replies: bool) -> Result<Self, Error> {
        let path = folder.join(TOKENIZER_FILE);
        if !path.exists() && folder.join("tokenizer.model").exists() {
            return Err(Error::unsupported("a SentencePiece tokenizer without its tokenizer.json", SUPPORTED));
        } else if !path.exists() && folder.join("merges.txt").exists() {
            let problem = "it has no tokenizer.json: copy the base model's, or save it with transformers";
            return Err(Error::invalid(folder, problem));
        }
        let text = json::read_tables(&path, json::MAX_TABLE_VALUES)?;
        let mut pipeline: Pipeline = json::parse(&path, &text)?;
        if !is_for_replies {
            pipeline.post_processor.take();
        }
        let rules = pipeline.rules().map_err(|what| Error::unsupported(what, SUPPORTED))?;
        let Tables { added_tokens, model: Bpe { vocab, merges } } = json::parse(&path, &text)?;
        let (alphabet, is_sentence_piece) = (Alphabet::of(rules.split), rules.split == SplitRule::SentencePiece);
        let byte_tokens = alphabet.byte_tokens(&vocab);
        if (pipeline.model.unk_token.is_some() || is_sentence_piece) && byte_tokens.contains(&NO_TOKEN) {
            return Err(Error::unsupported("a tokenizer that gives an unknown token for some bytes", SUPPORTED));
        }
        let merges_bytes = |pair: &Pair| pair.parts().into_iter().any(|part| alphabet::fallback_byte(part).is_some());
        if is_sentence_piece
            && (merges.iter().any(merges_bytes) || !vocab.contains_key(&SplitRule::SPACE_MARK.to_string()))
        {
            return Err(Error::unsupported("a SentencePiece tokenizer that merges bytes, or has no space", SUPPORTED));
        }
        Ok(Self {
            rules,
            alphabet,
            takes_whole_words: pipeline.model.ignore_merges == Some(true),
            byte_tokens,
            merges: resolve_merges(&path, &vocab, &merges)?,
            added: Added::new(
                added_tokens.into_iter().map(|added| (added.id, added.token)).collect(),
                pipeline.padding["pad_token"].as_str().map(str::to_owned),
                &vocab,
            ),
            vocab,
            path,
        })
    }

    /// Adds the tokens that the other files have.
    pub(crate) fn declare(&mut self, declared: &Declared) -> Result<(), Error> {
        self.added.declare(declared, &self.vocab)
    }

    pub(crate) fn added_id(&self, text: &str) -> Option<u32> {
        self.added.ids.get(text).copied()
    }

    /// The added tokens that a model with so many rows can neither read nor write, such as a pad token.
    pub(crate) fn rowless(&self, rows: usize) -> impl Iterator<Item = &str> {
        self.added.by_id.range(rows as u32..).map(|(_, token)| token.content.as_str())
    }

    /// The tables of a model with so many rows, but for the end tokens. A player cannot type a token that `is_markup`.
    pub(crate) fn into_tables(
        mut self,
        rows: usize,
        is_markup: impl Fn(&str) -> bool,
    ) -> Result<VocabularyTables, Error> {
        let invalid = |problem: String| Err(Error::invalid(&self.path, problem));
        self.added.by_id.split_off(&(rows as u32));
        let count = self.vocab.values().chain(self.added.by_id.keys()).max().map_or(0, |&id| id as usize + 1);
        if count > rows {
            return invalid(format!("it has {count} tokens, but the model has only {rows}"));
        }

        let mut merged: BTreeSet<_> = self.merges.iter().map(|merge| merge.merged).chain(self.byte_tokens).collect();
        let (mut token_bytes, mut words) = (vec![Vec::new(); count], BTreeSet::new());
        // In order, so that the outcome is the same on every run even if two tokens claim one id.
        for (text, &id) in self.vocab.iter().collect::<BTreeMap<_, _>>() {
            let (bytes, is_character) = (self.alphabet.bytes(text), self.alphabet.is_character(text));
            words.extend((is_character || self.takes_whole_words && bytes.is_some()).then_some(id));
            merged.extend(is_character.then_some(id));
            token_bytes[id as usize] = bytes.unwrap_or_else(|| text.as_bytes().to_vec());
        }

        let is_sentence_piece = self.rules.split == SplitRule::SentencePiece;
        let results =
            self.merges.iter().filter(|_| is_sentence_piece).map(|merge| &token_bytes[merge.merged as usize][..]);
        let joiners = alphabet::joiners(results);
        let (mut added, mut added_texts) = (Vec::new(), BTreeMap::new());
        for (&id, token) in &self.added.by_id {
            if token.single_word {
                let what = format_args!("the token {:?}, which must be a whole word (single_word),", token.content);
                return Err(Error::unsupported(what, SUPPORTED));
            } else if self.vocab.get(&token.content) != Some(&id) && !token_bytes[id as usize].is_empty() {
                return invalid(format!("the added token {:?} would have the id of another, {id}", token.content));
            }
            // One that ordinary text becomes anyway cannot be kept from a player, and still spells its bytes.
            let is_ordinary = merged.contains(&id) || words.contains(&id) && !token.special;
            let kind = match token {
                Token { special: true, .. } if !is_ordinary => AddedKind::Control,
                _ if !is_ordinary && is_markup(&token.content) => AddedKind::Markup,
                _ if token.normalized.unwrap_or(!token.special) => AddedKind::Normalised,
                _ => AddedKind::Plain,
            };
            let text = match kind {
                AddedKind::Normalised if self.rules.normalises => unicode::nfc(&token.content),
                AddedKind::Normalised => self.alphabet.spaced(&token.content),
                _ => token.content.clone(),
            };
            if text.len() > limits::TOKEN_BYTES {
                return invalid(format!(
                    "token {id} has {} bytes, and the limit is {}",
                    text.len(),
                    limits::TOKEN_BYTES
                ));
            }
            let (bytes, shown) = (&mut token_bytes[id as usize], self.alphabet.spaced(&text));
            let stays_a_word = self.alphabet.is_character(&token.content) || is_ordinary && *bytes != text.as_bytes();
            if !is_ordinary {
                *bytes = shown.into();
            }
            if !stays_a_word {
                words.remove(&id);
            }
            if *bytes != text.as_bytes() {
                added_texts.insert(id, text);
            }
            added.push(AddedToken::new(id, kind).stripping(token.lstrip, token.rstrip));
        }
        if let Some(id) =
            self.rules.start.filter(|id| !self.added.by_id.contains_key(id) || added_texts.contains_key(id))
        {
            return invalid(format!("its post-processor adds token {id}, which is no added token"));
        }
        Ok(VocabularyTables {
            split: self.rules.split,
            byte_tokens: self.byte_tokens,
            token_bytes,
            merges: self.merges,
            added,
            added_texts,
            classes: unicode::classes(),
            ends: Vec::new(),
            start: self.rules.start,
            normalisation: self.rules.normalises.then(unicode::normalisation),
            words: words.into_iter().collect(),
            joiners,
        })
    }
}

/// If a pair is listed twice its last rank counts, as in the `tokenizers` crate.
fn resolve_merges(path: &Path, vocab: &HashMap<String, u32>, pairs: &[Pair]) -> Result<Vec<Merge>, Error> {
    let mut merges = BTreeMap::new();
    for (rank, pair) in (0..).zip(pairs) {
        let [left, right] = pair.parts();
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
