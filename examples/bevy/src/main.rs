//! A tavern whose guests talk to you and to each other, trade, know the town's lore and remember.

#![forbid(unsafe_code)]

mod background;
mod gossip;
mod graph;
mod guests;
mod measure;
mod opening;
mod people;
mod player;
mod room;
mod saves;
mod trade;

use bevy::prelude::*;
use bevy::render::pipelined_rendering::PipelinedRenderingPlugin;
use bevy_superslm::TalkPlugin;

fn main() -> AppExit {
    let window = Window {
        title: "The Leaky Lantern".into(),
        resolution: (room::WIDTH as u32, room::HEIGHT as u32).into(),
        resizable: false,
        ..default()
    };
    let has_option = |option: &str| std::env::args().any(|argument| argument == option);
    let talk = if has_option("--background") { TalkPlugin::background(1) } else { TalkPlugin::default() };
    #[cfg(feature = "gpu")]
    let talk = {
        use bevy_superslm::superslm::{Backend, Model};
        talk.with_builder(Model::builder().backend(Backend::GpuOrCpu))
    };

    // Bevy would give a machine of two cores one compute thread, and the model then has none to borrow.
    let pools = TaskPoolPlugin { task_pool_options: TaskPoolOptions { min_total_threads: 4, ..default() } };
    let mut engine = DefaultPlugins.set(WindowPlugin { primary_window: Some(window), ..default() }).set(pools);
    let mut app = App::new();
    if has_option("--measure") {
        // Drawing one frame during the next would hide the time added, or with a software driver take its cores.
        engine = engine.disable::<PipelinedRenderingPlugin>();
        app.add_plugins(measure::plugin);
    }
    app.add_plugins(engine)
        .add_plugins(talk)
        .add_plugins((background::plugin, room::plugin, opening::plugin, guests::plugin, gossip::plugin))
        .add_plugins((player::plugin, trade::plugin, saves::plugin, graph::plugin))
        .run()
}
