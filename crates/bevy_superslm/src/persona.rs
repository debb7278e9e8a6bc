use std::fmt;
use std::sync::Arc;

use bevy::asset::LoadState;
use bevy::ecs::system::SystemParam;
use bevy::prelude::*;
use superslm::{Decoder, Embedder, Error, Model, Preamble, Recall, Sequence, SequenceBuilder, Tools};

use crate::assets::{EmbeddingModel, LanguageModel, Lore};
use crate::error::TalkError;
use crate::setting::Setting;

type MakeTools = Arc<dyn Fn(&Model) -> Result<Tools, Error> + Send + Sync>;
type Change = Arc<dyn Fn(SequenceBuilder, &Model) -> Result<SequenceBuilder, Error> + Send + Sync>;

/// Who a [`Talker`](crate::Talker) is, and what it has. One persona can be cloned for many talkers.
///
/// ```
/// # use bevy::prelude::*;
/// # use bevy_superslm::{Persona, Talker};
/// use bevy_superslm::superslm::Decoder;
///
/// fn spawn_bard(assets: Res<AssetServer>, mut commands: Commands) {
///     let wren = Persona::new(assets.load("npc.sslm"), "You are Wren, a travelling bard.")
///         .decoder(Decoder::sample(1).temperature(0.5))
///         .knows(assets.load("minilm.sslm"), assets.load("lore.index"))
///         .remembers(assets.load("minilm.sslm"));
///     commands.spawn(Talker::new(wren));
/// }
/// ```
#[derive(Clone)]
#[must_use]
pub struct Persona {
    home: Home,
    tools: Option<MakeTools>,
    lore: Option<(Handle<EmbeddingModel>, Handle<Lore>)>,
    memory: Option<Handle<EmbeddingModel>>,
    changes: Vec<Change>,
    is_prefilled: bool,
}

#[derive(Debug, Clone)]
enum Home {
    Alone(Handle<LanguageModel>, String),
    In(Setting, Box<Preamble>),
}

impl Setting {
    /// A character of this world. `text` says who it is, and as a [`Preamble`] it can have example turns.
    pub fn persona(&self, text: impl Into<Preamble>) -> Persona {
        Persona::at(Home::In(self.clone(), Box::new(text.into())))
    }
}

impl Persona {
    /// A character with memory of its own, whose `system` prompt says who it is. For a crowd, use a [`Setting`].
    pub fn new(model: Handle<LanguageModel>, system: impl Into<String>) -> Self {
        Self::at(Home::Alone(model, system.into()))
    }

    fn at(home: Home) -> Self {
        Self { home, tools: None, lore: None, memory: None, changes: Vec::new(), is_prefilled: false }
    }

    /// How many tokens of conversation it holds before it forgets the oldest turns. The default is 2,048.
    pub fn tokens(self, count: usize) -> Self {
        self.configure(move |builder, _| Ok(builder.tokens(count)))
    }

    /// How its tokens are picked. The default is always the likeliest, which makes it repeat itself.
    pub fn decoder(self, decoder: Decoder) -> Self {
        self.configure(move |builder, _| Ok(builder.decoder(decoder.clone())))
    }

    /// Gives it tools, which `make` makes once the model has loaded: pass `Tools::of::<YourEnum>`.
    ///
    /// Observe [`Called`](crate::Called), because the talker waits for an answer to each call.
    pub fn tools(mut self, make: impl Fn(&Model) -> Result<Tools, Error> + Send + Sync + 'static) -> Self {
        self.tools = Some(Arc::new(make));
        self
    }

    /// Has it look up the passages of `lore` that fit each request. `embedder` is the one that made the index.
    pub fn knows(mut self, embedder: Handle<EmbeddingModel>, lore: Handle<Lore>) -> Self {
        self.lore = Some((embedder, lore));
        self
    }

    /// Has it keep the turns that it forgets as memories, and recall those that fit each request.
    pub fn remembers(mut self, embedder: Handle<EmbeddingModel>) -> Self {
        self.memory = Some(embedder);
        self
    }

    /// Its share of the lore, and how much it recalls.
    pub fn recall(self, recall: Recall) -> Self {
        self.configure(move |builder, _| Ok(builder.recall(recall.clone())))
    }

    /// Has the model read the persona while the talker is [loading](crate::Activity::Loading), at full speed and
    /// outside the budget. This suits a loading screen. By default the persona is read under the budget, which can hold
    /// the first reply back by seconds.
    pub fn prefilled(mut self) -> Self {
        self.is_prefilled = true;
        self
    }

    /// Sets anything else that a [`SequenceBuilder`] has, such as an adapter. `change` runs in a task, so it may block.
    pub fn configure(
        mut self,
        change: impl Fn(SequenceBuilder, &Model) -> Result<SequenceBuilder, Error> + Send + Sync + 'static,
    ) -> Self {
        self.changes.push(Arc::new(change));
        self
    }

    /// The blocking work that builds its sequence, once all its assets have loaded.
    pub(crate) fn work(&self, files: &Files) -> Result<impl FnOnce() -> Built + use<>, Missing> {
        let (Home::Alone(model, _) | Home::In(Setting { model, .. }, _)) = &self.home;
        let model = Model::clone(files.get(&files.models, model)?);
        let embedder = |handle| files.get(&files.embedders, handle).map(|embedder| Embedder::clone(embedder));
        let lore =
            self.lore.as_ref().map(|(made_by, lore)| Ok((embedder(made_by)?, files.get(&files.lore, lore)?.clone())));
        let (lore, memory) = (lore.transpose()?, self.memory.as_ref().map(embedder).transpose()?);
        let persona = self.clone();
        Ok(move || {
            let tools = persona.tools.as_ref().map(|make| make(&model)).transpose()?;
            let mut builder = persona.home.builder(&model, tools.as_ref())?;
            if let Some((embedder, lore)) = lore {
                builder = builder.knows(&lore.open(&embedder)?);
            }
            if let Some(embedder) = memory {
                builder = builder.remembers(&embedder);
            }
            let mut sequence =
                persona.changes.iter().try_fold(builder, |builder, change| change(builder, &model))?.build()?;
            if persona.is_prefilled {
                sequence.flush()?;
            }
            Ok((sequence, tools))
        })
    }
}

impl Home {
    fn builder(&self, model: &Model, tools: Option<&Tools>) -> Result<SequenceBuilder, Error> {
        Ok(match self {
            Self::Alone(_, system) => tools.into_iter().fold(model.sequence().system(system), SequenceBuilder::tools),
            Self::In(setting, text) => setting
                .prefix(model)?
                .extend(tools.into_iter().fold(Preamble::clone(text), Preamble::tools))?
                .sequence(),
        })
    }
}

impl fmt::Debug for Persona {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Persona").field("home", &self.home).finish_non_exhaustive()
    }
}

pub(crate) type Built = Result<(Sequence, Option<Tools>), Error>;

pub(crate) enum Missing {
    NotYet,
    ForGood(TalkError),
}

#[derive(SystemParam)]
pub(crate) struct Files<'w> {
    server: Res<'w, AssetServer>,
    models: Res<'w, Assets<LanguageModel>>,
    embedders: Res<'w, Assets<EmbeddingModel>>,
    lore: Res<'w, Assets<Lore>>,
}

impl Files<'_> {
    fn get<'a, A: Asset>(&self, assets: &'a Assets<A>, handle: &Handle<A>) -> Result<&'a A, Missing> {
        assets.get(handle).ok_or_else(|| match self.server.load_state(handle) {
            LoadState::Failed(error) => Missing::ForGood(TalkError::Asset(error)),
            _ => Missing::NotYet,
        })
    }
}
