//! SuperSLM in Bevy. This file knows nothing of the tavern: copy it into your game.
//!
//! Add [`TalkPlugin`], load a [`LanguageModel`] with the asset server, and give each character a [`Talker`]. Call `ask`
//! on that, after `cancel` if it may be speaking, and observe [`Said`], [`Replied`] and [`Failed`]. A talker can be
//! despawned at any moment.

use std::time::Duration;

use bevy::asset::io::Reader;
use bevy::asset::{AssetLoader, LoadContext};
use bevy::platform::time::Instant;
use bevy::prelude::*;
use bevy::tasks::ComputeTaskPool;
use superslm::{Budget, Cast, Model, ModelBuilder, Reply, Sequence};

/// Memory, not the cores, limits a reply's speed, so more threads would only take more from the game.
const MOST_THREADS: usize = 4;

/// Add it after `DefaultPlugins`. Its builder may choose a backend; the threads are always Bevy's.
#[derive(Default)]
pub struct TalkPlugin(pub ModelBuilder);

impl Plugin for TalkPlugin {
    fn build(&self, app: &mut App) {
        let pool = ComputeTaskPool::get();
        let threads = pool.thread_num().clamp(1, MOST_THREADS);
        let builder = self.0.clone().thread_pool(threads, |task| pool.spawn(async { task() }).detach());
        app.init_asset::<LanguageModel>()
            .register_asset_loader(ModelLoader(builder))
            .insert_resource(TalkBudget(Duration::from_millis(2)))
            .init_resource::<TalkTime>()
            .add_systems(Update, talk.in_set(TalkSystems));
    }
}

/// A `.sslm` file.
#[derive(Asset, TypePath)]
pub struct LanguageModel(pub Model);

/// A character's conversation.
#[derive(Component, Deref, DerefMut)]
pub struct Talker(pub Sequence);

/// The time that all talkers share in each frame.
#[derive(Resource)]
pub struct TalkBudget(pub Duration);

/// The time that they took in the latest frame.
#[derive(Resource, Default)]
pub struct TalkTime(pub Duration);

/// Where that time is spent, in `Update`.
#[derive(SystemSet, Debug, Clone, PartialEq, Eq, Hash)]
pub struct TalkSystems;

/// More of a talker's reply has come.
#[derive(EntityEvent)]
pub struct Said {
    pub entity: Entity,
    pub text: String,
}

/// A talker's reply is finished.
#[derive(EntityEvent)]
pub struct Replied {
    pub entity: Entity,
    pub reply: Reply,
}

/// A talker's work failed, as when its GPU is lost. The reply under way, if there was one, will not come.
#[derive(EntityEvent)]
pub struct Failed {
    pub entity: Entity,
    pub error: superslm::Error,
}

#[derive(TypePath)]
struct ModelLoader(ModelBuilder);

impl AssetLoader for ModelLoader {
    type Asset = LanguageModel;
    type Settings = ();
    type Error = BevyError;

    async fn load(&self, reader: &mut dyn Reader, (): &(), _: &mut LoadContext<'_>) -> Result<LanguageModel> {
        let mut bytes = Vec::new();
        reader.read_to_end(&mut bytes).await?;
        Ok(LanguageModel(self.0.clone().load_async(bytes).await?))
    }

    fn extensions(&self) -> &[&str] {
        &["sslm"]
    }
}

fn talk(
    mut talkers: Query<(Entity, &mut Talker)>,
    mut cast: Local<Cast>,
    budget: Res<TalkBudget>,
    mut time: ResMut<TalkTime>,
    mut commands: Commands,
) {
    let start = Instant::now();
    let sequences = talkers.iter_mut().map(|(_, talker)| talker.map_unchanged(|talker| &mut talker.0));
    cast.step(sequences, &mut Budget::time(budget.0));

    for (entity, mut talker) in &mut talkers {
        let talker = talker.bypass_change_detection();
        if let Some(error) = talker.take_error() {
            talker.cancel();
            commands.trigger(Failed { entity, error });
        }
        let text = talker.take_text();
        if !text.is_empty() {
            commands.trigger(Said { entity, text });
        }
        if let Some(reply) = talker.take_reply() {
            // This game keeps no diary, and they would otherwise stay in its saves.
            talker.take_forgotten();
            commands.trigger(Replied { entity, reply });
        }
    }
    time.0 = start.elapsed();
}
