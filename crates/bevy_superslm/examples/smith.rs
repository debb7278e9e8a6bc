//! A smith who answers two questions in the terminal. She needs the model file `assets/npc.sslm`.

use bevy::prelude::*;
use bevy_superslm::superslm::Request;
use bevy_superslm::{Persona, Replied, Said, TalkPlugin, Talker};

fn main() -> AppExit {
    App::new().add_plugins((DefaultPlugins, TalkPlugin::default())).add_systems(Startup, spawn_smith).run()
}

fn spawn_smith(assets: Res<AssetServer>, mut commands: Commands) {
    let mut mara = Talker::new(Persona::new(assets.load("npc.sslm"), "You are Mara, a village blacksmith."));
    mara.ask(Request::new("What are you forging today?").max_sentences(1));
    mara.ask(Request::new("Is it heavy?").max_sentences(1)); // It waits for its turn.
    commands
        .spawn(mara)
        .observe(|said: On<Said>| eprint!("{}", said.text)) // A word at a time, for a speech bubble.
        .observe(|_: On<Replied>| eprintln!());
}
