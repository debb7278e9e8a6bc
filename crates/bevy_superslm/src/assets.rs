//! The files that a talker needs.

use std::fmt;
use std::ops::Deref;
use std::sync::{Arc, Mutex, PoisonError};

use bevy::asset::io::Reader;
use bevy::asset::{AssetLoader, LoadContext};
use bevy::prelude::*;
use superslm::{Embedder, Error, Index, Model, ModelBuilder};

use crate::elsewhere::DroppedElsewhere;

/// A `.sslm` file of a language model. It dereferences to the [`Model`].
#[derive(Asset, TypePath, Debug)]
pub struct LanguageModel(DroppedElsewhere<Model>);

/// A `.sslm` file of an embedder, the tiny model that finds lore and memories by their meaning. It dereferences to the
/// [`Embedder`].
#[derive(Asset, TypePath, Debug)]
pub struct EmbeddingModel(DroppedElsewhere<Embedder>);

impl From<Model> for LanguageModel {
    fn from(model: Model) -> Self {
        Self(DroppedElsewhere::new(model))
    }
}

impl Deref for LanguageModel {
    type Target = Model;

    fn deref(&self) -> &Model {
        &self.0
    }
}

impl From<Embedder> for EmbeddingModel {
    fn from(embedder: Embedder) -> Self {
        Self(DroppedElsewhere::new(embedder))
    }
}

impl Deref for EmbeddingModel {
    type Target = Embedder;

    fn deref(&self) -> &Embedder {
        &self.0
    }
}

/// Passages that talkers look things up in: an `.index` file, which the command `superslm index` writes.
#[derive(Asset, TypePath, Clone)]
pub struct Lore(Arc<Mutex<Source>>);

/// An index needs its embedder, so the first talker who knows the lore makes the index for all.
#[derive(Clone)]
enum Source {
    File(Arc<[u8]>),
    Document(Arc<str>),
    Index(Index),
}

impl Lore {
    /// Lore of a text, whose paragraphs have blank lines between them. Each is embedded when the game runs, which takes
    /// some milliseconds of the budget, so make a file of any lore that is long.
    pub fn document(text: &str) -> Self {
        Self::of(Source::Document(text.into()))
    }

    fn of(source: Source) -> Self {
        Self(Arc::new(Mutex::new(source)))
    }

    /// The index, in which passages can be added and removed while the game runs. It is there once a talker who knows
    /// this lore has been built.
    pub fn index(&self) -> Option<Index> {
        // A task holds the lock while it makes the index, and a frame must not wait for that.
        if let Source::Index(index) = &*self.0.try_lock().ok()? { Some(index.clone()) } else { None }
    }

    pub(crate) fn open(&self, embedder: &Embedder) -> Result<Index, Error> {
        let source = &mut *self.0.lock().unwrap_or_else(PoisonError::into_inner);
        let index = match source.clone() {
            Source::File(bytes) => Index::load(embedder, bytes)?,
            Source::Document(text) => {
                let index = Index::new(embedder);
                index.add_document(&*text)?;
                index
            }
            Source::Index(index) => index,
        };
        *source = Source::Index(index.clone());
        Ok(index)
    }
}

impl From<Index> for Lore {
    fn from(index: Index) -> Self {
        Self::of(Source::Index(index))
    }
}

impl fmt::Debug for Lore {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Lore").field(&self.index()).finish()
    }
}

async fn read(reader: &mut dyn Reader) -> Result<Vec<u8>> {
    let mut bytes = Vec::new();
    reader.read_to_end(&mut bytes).await?;
    // A model keeps this very buffer, which has grown to as much as twice the file's size.
    bytes.shrink_to_fit();
    Ok(bytes)
}

#[derive(TypePath)]
pub(crate) struct ModelLoader(pub(crate) ModelBuilder);

impl AssetLoader for ModelLoader {
    type Asset = LanguageModel;
    type Settings = ();
    type Error = BevyError;

    async fn load(&self, reader: &mut dyn Reader, (): &(), _: &mut LoadContext<'_>) -> Result<LanguageModel> {
        Ok(self.0.clone().load_async(read(reader).await?).await?.into())
    }

    fn extensions(&self) -> &[&str] {
        &["sslm"]
    }
}

/// It has no extension of its own, so it is chosen by the handle's type.
#[derive(TypePath)]
pub(crate) struct EmbedderLoader(pub(crate) ModelBuilder);

impl AssetLoader for EmbedderLoader {
    type Asset = EmbeddingModel;
    type Settings = ();
    type Error = BevyError;

    async fn load(&self, reader: &mut dyn Reader, (): &(), _: &mut LoadContext<'_>) -> Result<EmbeddingModel> {
        Ok(self.0.clone().load_embedder_async(read(reader).await?).await?.into())
    }
}

#[derive(TypePath)]
pub(crate) struct LoreLoader;

impl AssetLoader for LoreLoader {
    type Asset = Lore;
    type Settings = ();
    type Error = BevyError;

    async fn load(&self, reader: &mut dyn Reader, (): &(), _: &mut LoadContext<'_>) -> Result<Lore> {
        Ok(Lore::of(Source::File(read(reader).await?.into())))
    }

    fn extensions(&self) -> &[&str] {
        &["index"]
    }
}
