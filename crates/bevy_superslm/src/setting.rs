use std::sync::{Arc, Mutex, PoisonError};

use bevy::prelude::*;
use superslm::{Error, Model, Preamble, Prefix, PrefixPool};

use crate::assets::LanguageModel;
use crate::elsewhere::DroppedElsewhere;

/// A world that many talkers share. Its text is read and stored once, and all of them take their memory from one pool.
///
/// ```
/// # use bevy::prelude::*;
/// # use bevy_superslm::{Setting, Talker};
/// fn spawn_town(assets: Res<AssetServer>, mut commands: Commands) {
///     let town = Setting::new(assets.load("npc.sslm"), "Emberfall is a mining town. ", 2000);
///     for who in ["You are Mara, its smith.", "You are Tobin, a miner."] {
///         commands.spawn(Talker::new(town.persona(who).tokens(512)));
///     }
/// }
/// ```
///
/// Clones are cheap, and are the same setting. Keep one in a resource to spawn more talkers later.
#[derive(Debug, Clone)]
pub struct Setting {
    pub(crate) model: Handle<LanguageModel>,
    text: Arc<Preamble>,
    tokens: usize,
    prefix: Arc<Mutex<Option<DroppedElsewhere<Prefix>>>>,
}

impl Setting {
    /// Each persona's text is joined to `text` with nothing between, so end `text` with a space.
    ///
    /// `tokens` is the size of the pool, which is allocated when the first talker is built. A word is about 1.3 tokens.
    /// The pool needs room for `text`, and for each talker's persona, tools and [conversation](crate::Persona::tokens)
    /// with 50 tokens to spare. With room for one more conversation, talkers forget old turns without a pause. A talker
    /// that does not fit [fails](crate::Failed), and says how much is missing.
    pub fn new(model: Handle<LanguageModel>, text: impl Into<Preamble>, tokens: usize) -> Self {
        Self { model, text: Arc::new(text.into()), tokens, prefix: default() }
    }

    /// Blocks, the first time.
    pub(crate) fn prefix(&self, model: &Model) -> Result<Prefix, Error> {
        let made = &mut *self.prefix.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(prefix) = made {
            return Ok(Prefix::clone(prefix));
        }
        let pool = PrefixPool::builder(model).tokens(self.tokens).build()?;
        let prefix = pool.prefix(Preamble::clone(&self.text))?;
        *made = Some(DroppedElsewhere::new(prefix.clone()));
        Ok(prefix)
    }
}
