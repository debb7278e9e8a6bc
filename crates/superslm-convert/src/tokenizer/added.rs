//! Gives added tokens their ids, as the `tokenizers` crate does: by the order in which they come, whatever a file says.

use std::collections::{BTreeMap, HashMap};

use super::declared::{Declared, Token};
use crate::Error;

pub(super) struct Added {
    pub(super) by_id: BTreeMap<u32, Token>,
    pub(super) ids: HashMap<String, u32>,
    /// The text that `tokenizer.json` gives each id, against which the other files are checked.
    written: BTreeMap<u32, String>,
    next_id: u32,
}

impl Added {
    /// From the list in `tokenizer.json`.
    pub(super) fn new(listed: Vec<(u32, Token)>, vocab: &HashMap<String, u32>) -> Self {
        let written = listed.iter().map(|(id, token)| (*id, token.content.clone())).collect();
        let mut added = Self { by_id: BTreeMap::new(), ids: HashMap::new(), written, next_id: vocab.len() as u32 };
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
        let (known, new): (Vec<_>, Vec<_>) =
            declared.special().partition(|token| self.ids.contains_key(&token.content));
        for token in known {
            self.by_id.entry(self.ids[&token.content]).and_modify(|token| token.special = true);
        }
        for token in new {
            self.replace(token.clone(), vocab);
        }
        Ok(())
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
