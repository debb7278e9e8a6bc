//! A tavern whose guests talk. `talk.rs` is all that joins SuperSLM to Bevy; the rest is the game.

#![forbid(unsafe_code)]

mod background;
mod graph;
mod guests;
mod lore;
mod measure;
mod opening;
mod player;
mod room;
mod saves;
mod talk;
mod trade;

use bevy::prelude::*;
use bevy::render::pipelined_rendering::PipelinedRenderingPlugin;
use superslm::Model;

fn main() -> AppExit {
    let window = Window {
        title: "The Leaky Lantern".into(),
        resolution: (room::WIDTH as u32, room::HEIGHT as u32).into(),
        resizable: false,
        ..default()
    };
    let builder = Model::builder();
    #[cfg(feature = "gpu")]
    let builder = builder.backend(superslm::Backend::GpuOrCpu);

    // Bevy would give a machine of two cores one compute thread, and the model then has none to borrow.
    let pools = TaskPoolPlugin { task_pool_options: TaskPoolOptions { min_total_threads: 4, ..default() } };
    let mut engine = DefaultPlugins.set(WindowPlugin { primary_window: Some(window), ..default() }).set(pools);
    let mut app = App::new();
    if std::env::args().any(|argument| argument == "--measure") {
        // Drawing one frame during the next would hide the time added, or with a software driver take its cores.
        engine = engine.disable::<PipelinedRenderingPlugin>();
        app.add_plugins(measure::plugin);
    }
    app.add_plugins(engine)
        .add_plugins(talk::TalkPlugin(builder))
        .add_plugins((background::plugin, room::plugin, opening::plugin, guests::plugin))
        .add_plugins((player::plugin, trade::plugin, saves::plugin, graph::plugin))
        .run()
}
