//! The plug-in, and the one system in which all talkers work.

use std::time::Duration;

use bevy::platform::time::Instant;
use bevy::prelude::*;
use bevy::tasks::{ComputeTaskPool, TaskPool};
use superslm::{Budget, Cast, Model, ModelBuilder};

use crate::activity::Activity;
use crate::assets::{EmbedderLoader, EmbeddingModel, LanguageModel, Lore, LoreLoader, ModelLoader};
use crate::events::{Called, Failed, Forgot, News, Replied, Said, SaidSentence, Saved};
use crate::persona::Files;
use crate::save::TalkerSave;
use crate::talker::Talker;

/// Memory, and not the cores, limits a reply's speed, so more threads would only take more from the game.
const MOST_THREADS: usize = 4;

/// Loads models as assets, and runs every [`Talker`]. Add it after `DefaultPlugins`.
///
/// By default the model runs inside one system, for the [`TalkBudget`] of each frame. Meanwhile it borrows up to three
/// more threads from Bevy's `ComputeTaskPool`.
#[derive(Debug, Clone, Default)]
#[must_use]
pub struct TalkPlugin {
    builder: ModelBuilder,
    background_threads: Option<usize>,
}

impl TalkPlugin {
    /// Runs the model all the time, on low-priority threads of its own. If the game has a core to spare, the first word
    /// then comes about ten times as soon, and a frame pays only microseconds. Start with one thread.
    pub fn background(threads: usize) -> Self {
        Self { background_threads: Some(threads), ..default() }
    }

    /// Loads language models with this builder, which may choose a backend or a draft model. Its threads are ignored.
    pub fn with_builder(self, builder: ModelBuilder) -> Self {
        Self { builder, ..self }
    }
}

impl Plugin for TalkPlugin {
    fn build(&self, app: &mut App) {
        assert!(
            app.is_plugin_added::<AssetPlugin>(),
            "add `TalkPlugin` after `DefaultPlugins`, or after `AssetPlugin`"
        );
        let (models, embedders) = match self.background_threads {
            // A model's background thread does its talkers' searches too.
            Some(threads) => (self.builder.clone().background(threads), Model::builder()),
            None => (on_compute_pool(self.builder.clone()), on_compute_pool(Model::builder())),
        };
        app.init_asset::<LanguageModel>()
            .init_asset::<EmbeddingModel>()
            .init_asset::<Lore>()
            .register_asset_loader(ModelLoader(models))
            .register_asset_loader(EmbedderLoader(embedders))
            .register_asset_loader(LoreLoader)
            .register_type::<Activity>()
            .register_type::<TalkerSave>()
            .init_resource::<TalkBudget>()
            .init_resource::<TalkTime>()
            .add_systems(Update, talk.in_set(TalkSystems))
            .add_observer(announce_last_news);
    }
}

fn on_compute_pool(builder: ModelBuilder) -> ModelBuilder {
    let pool = ComputeTaskPool::get_or_init(TaskPool::default);
    builder.thread_pool(pool.thread_num().clamp(1, MOST_THREADS), |task| pool.spawn(async { task() }).detach())
}

/// The time that all talkers share in each frame. The default is 2 ms. Raise it on a loading screen.
#[derive(Resource, Debug, Clone, Copy, PartialEq, Eq)]
pub struct TalkBudget(pub Duration);

impl Default for TalkBudget {
    fn default() -> Self {
        Self(Duration::from_millis(2))
    }
}

/// The time that they took in the latest frame, without that of the game's observers.
#[derive(Resource, Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct TalkTime(pub Duration);

/// Where talkers work and trigger their events, in `Update`.
///
/// A run condition on it pauses them, and their loads and full saves too, so a pause menu should use [`Talker::save`].
/// Background threads go on until [`Model::set_background_share`] pauses them.
#[derive(SystemSet, Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub struct TalkSystems;

fn talk(
    mut talkers: Query<(Entity, &mut Talker, &mut Activity)>,
    mut cast: Local<Cast>,
    files: Files,
    (budget, mut time): (Res<TalkBudget>, ResMut<TalkTime>),
    mut commands: Commands,
) {
    let (start, mut has_started_any) = (Instant::now(), false);
    // Loads and requests get half of the time, and at least one of them starts.
    let has_time = |has_started_any: bool| !has_started_any || start.elapsed() < budget.0 / 2;
    for (_, mut talker, _) in &mut talkers {
        let talker = talker.bypass_change_detection();
        talker.build(&files);
        while has_time(has_started_any) && talker.start_next() {
            has_started_any = true;
        }
    }

    let members = talkers.iter_mut().filter_map(|(_, talker, _)| talker.filter_map_unchanged(Talker::member));
    cast.step(members, &mut Budget::time(budget.0.saturating_sub(start.elapsed())));

    for (entity, mut talker, mut activity) in &mut talkers {
        let due = talker.bypass_change_detection().collect();
        activity.set_if_neq(talker.activity());
        if due > 0 {
            talker.set_changed();
            commands.queue(move |world: &mut World| announce_news(due, entity, world));
        }
    }
    time.0 = start.elapsed();
}

/// One at a time, because an observer may despawn the talker, load it, or take its turn back.
fn announce_news(count: usize, entity: Entity, world: &mut World) {
    for _ in 0..count {
        if let Some(news) = world.get_mut::<Talker>(entity).and_then(|mut talker| talker.next_news()) {
            announce(news, entity, world);
            world.flush();
        }
    }
}

fn announce_last_news(removed: On<Discard, Talker>, mut talkers: Query<&mut Talker>, mut commands: Commands) {
    let entity = removed.entity;
    for news in talkers.get_mut(entity).map(|mut talker| talker.last_news()).unwrap_or_default() {
        commands.queue(move |world: &mut World| announce(news, entity, world));
    }
}

fn announce(news: News, entity: Entity, world: &mut World) {
    match news {
        News::Saved(save) => world.trigger(Saved { entity, save }),
        News::Failed(error) => {
            error!("talker {entity}: {error}");
            world.trigger(Failed { entity, error });
        }
        News::TurnStarted => {}
        News::Said(text) => world.trigger(Said { entity, text }),
        News::Sentence(text) => world.trigger(SaidSentence { entity, text }),
        News::Called { call, is_from_save } => world.trigger(Called { entity, call, is_from_save }),
        News::Replied(reply) => world.trigger(Replied { entity, reply: *reply }),
        News::Forgot(turns) => world.trigger(Forgot { entity, turns }),
    }
}
