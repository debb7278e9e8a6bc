//! Gives added tokens their ids, as the `tokenizers` crate does: by the order in which they come, whatever a file says.

use std::collections::{BTreeMap, HashMap, HashSet};

use super::declared::{Declared, Token};
use crate::Error;

pub(super) struct Added {
    pub(super) by_id: BTreeMap<u32, Token>,
    pub(super) ids: HashMap<String, u32>,
    /// The text that `tokenizer.json` gives each id, against which the other files are checked.
    written: BTreeMap<u32, String>,
    /// The token that `tokenizer.json` pads with.
    padding: Option<Token>,
    next_id: u32,
}

impl Added {
    /// From the list in `tokenizer.json`.
    pub(super) fn new(listed: Vec<(u32, Token)>, padding: Option<String>, vocab: &HashMap<String, u32>) -> Self {
        let written = listed.iter().map(|(id, token)| (*id, token.content.clone())).collect();
        let padding = padding.map(|content| Token { content, special: true, ..Token::default() });
        let mut added =
            Self { by_id: BTreeMap::new(), ids: HashMap::new(), written, padding, next_id: vocab.len() as u32 };
        for (_, token) in listed {
            added.replace(token, vocab);
        }
        added
    }

    pub(super) fn declare(&mut self, declared: &Declared, vocab: &HashMap<String, u32>) -> Result<(), Error> {
        for (id, token) in &declared.decoder {
            // What transformers makes of this depends on the tokenizer's class.
            if let Some(other) = self.written.get(id).filter(|&other| *other != token.content) {
                let problem = format_args!("token {id} is {other:?} in tokenizer.json, but {:?} here", token.content);
                return Err(Error::invalid(&declared.config.path, problem));
            }
            self.replace(token.clone(), vocab);
        }
        for (id, token) in &declared.listed {
            if !self.written.contains_key(id) {
                self.replace(token.clone(), vocab);
            }
        }
        // Being named makes a token that is there special, and leaves its other properties as they are.
        let padding = self.padding.take();
        let special = declared.special_with(padding.as_ref()).into_iter();
        let (known, new): (Vec<_>, Vec<_>) = special.partition(|token| self.ids.contains_key(&token.content));
        for token in known {
            self.by_id.entry(self.ids[&token.content]).and_modify(|token| token.special = true);
        }
        for token in new {
            self.replace(token.clone(), vocab);
        }
        self.check_skipped(declared, vocab.len() as u32)
    }

    /// A class that rebuilds the tokenizer skips a token that only `tokenizer.json` has, so later ones get other ids.
    fn check_skipped(&self, declared: &Declared, first_new: u32) -> Result<(), Error> {
        let listed: HashSet<_> = declared.all().map(|token| &token.content).collect();
        let mut from_skipped = self.by_id.range(first_new..).skip_while(|(_, token)| listed.contains(&token.content));
        let skipped = from_skipped.next().filter(|_| declared.rebuilds() && !declared.decoder.is_empty());
        match skipped.filter(|_| from_skipped.any(|(_, token)| listed.contains(&token.content))) {
            Some((id, Token { content, .. })) => {
                let problem = format_args!("added_tokens_decoder lacks token {id} of tokenizer.json, {content:?}");
                Err(Error::invalid(&declared.config.path, problem))
            }
            None => Ok(()),
        }
    }

    /// Adds a token, or gives one that is there these properties. One that was special stays so.
    fn replace(&mut self, mut token: Token, vocab: &HashMap<String, u32>) {
        if token.content.is_empty() {
            return;
        }
        let known = self.ids.get(&token.content).or(vocab.get(&token.content)).copied();
        let id = known.unwrap_or(self.next_id);
        self.next_id += u32::from(known.is_none());
        token.special |= self.by_id.get(&id).is_some_and(|old| old.special);
        self.ids.insert(token.content.clone(), id);
        self.by_id.insert(id, token);
    }
}
