//! The least that talks: one character, whose words go to the terminal.
//!
//! `cargo run --example least`

#[path = "../src/talk.rs"]
#[expect(dead_code, reason = "this uses only a part of it")]
mod talk;

use bevy::prelude::*;
use talk::{LanguageModel, Said, TalkPlugin, Talker};

#[derive(Resource)]
struct Loading(Handle<LanguageModel>);

fn main() {
    App::new()
        .add_plugins((DefaultPlugins, TalkPlugin::default()))
        .add_systems(Startup, |server: Res<AssetServer>, mut commands: Commands| {
            commands.insert_resource(Loading(server.load("npc.sslm")));
        })
        .add_systems(Update, greet.run_if(resource_exists::<Loading>))
        .add_observer(|said: On<Said>| eprint!("{}", said.text))
        .run();
}

fn greet(loading: Res<Loading>, models: Res<Assets<LanguageModel>>, mut commands: Commands) -> Result {
    let Some(LanguageModel(model)) = models.get(&loading.0) else { return Ok(()) };
    commands.remove_resource::<Loading>();
    let mut mara = model.sequence().system("You are Mara, a village blacksmith.").tokens(128).build()?;
    mara.ask(superslm::Request::new("Who are you?").max_tokens(40))?;
    commands.spawn(Talker(mara));
    Ok(())
}
