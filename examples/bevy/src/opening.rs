//! Seats the guests, who load the model and read their personas while the frames go on.

use bevy::prelude::*;
use bevy_superslm::superslm::{Decoder, Tools};
use bevy_superslm::{Activity, Lore, Persona, Setting, Talker};

use crate::guests::guest;
use crate::people::{BARD, MERCHANT, PEOPLE, WORLD};
use crate::room::notify;
use crate::trade::Trade;

/// So few that the bard soon forgets, and has to remember.
const TOKENS_EACH: usize = 256;
const POOL_TOKENS: usize = 2600;

/// Kept, so that a guest who was thrown out can come back with a saved game.
#[derive(Resource)]
pub struct Personas(pub Vec<Persona>);

/// It exists once the guests can talk.
#[derive(Resource)]
pub struct Open;

pub fn plugin(app: &mut App) {
    app.add_systems(PostStartup, seat_guests).add_systems(Update, open.run_if(not(resource_exists::<Open>)));
}

fn seat_guests(assets: Res<AssetServer>, mut commands: Commands) {
    let tavern = Setting::new(assets.load("npc.sslm"), WORLD, POOL_TOKENS);
    let (embedder, lore) = (assets.load("minilm.sslm"), assets.add(Lore::document(include_str!("lore.txt"))));
    let personas = Vec::from_iter(PEOPLE.iter().enumerate().map(|(seat, person)| {
        let persona = tavern.persona(person.preamble()).tokens(TOKENS_EACH).prefilled();
        match seat {
            MERCHANT => persona.tools(Tools::of::<Trade>),
            BARD => persona.knows(embedder.clone(), lore.clone()).remembers(embedder.clone()),
            _ => persona.decoder(Decoder::sample(seat as u64).temperature(0.5)),
        }
    }));
    for (seat, persona) in personas.iter().enumerate() {
        commands.spawn(guest(seat, Talker::new(persona.clone())));
    }
    commands.insert_resource(Personas(personas));
    commands.trigger(notify("The guests are arriving..."));
}

fn open(guests: Query<&Activity>, mut commands: Commands) {
    if guests.iter().all(|&activity| activity == Activity::Idle) {
        commands.insert_resource(Open);
        commands.trigger(notify("The tavern is open."));
    }
}
