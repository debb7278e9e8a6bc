//! Saved games. A guest who is saved in mid-sentence finishes it after loading.

use std::fs::{self, File};
use std::io::Write;

use bevy::input::common_conditions::input_just_pressed;
use bevy::prelude::*;
use serde::{Deserialize, Serialize};
use superslm::{Prefix, Sequence};

use crate::background::job;
use crate::guests::{Guest, guest};
use crate::lore::PEOPLE;
use crate::opening::{TOKENS_EACH, Tavern};
use crate::room::notify;
use crate::talk::{TalkSystems, Talker};
use crate::trade::Inventory;

const FILE: &str = "tavern.json";

#[derive(Serialize, Deserialize)]
struct SavedGame {
    inventory: Inventory,
    seats: [Option<SavedGuest>; PEOPLE.len()],
}

#[derive(Serialize, Deserialize)]
struct SavedGuest {
    words: String,
    sequence: Vec<u8>,
}

pub fn plugin(app: &mut App) {
    let systems = (save.run_if(input_just_pressed(KeyCode::F5)), load.run_if(input_just_pressed(KeyCode::F9)));
    // After the talk, so that each bubble has all that its sequence has given.
    app.add_systems(Update, systems.after(TalkSystems).run_if(resource_exists::<Tavern>));
}

fn save(guests: Query<(&Guest, &Talker)>, inventory: Res<Inventory>, mut commands: Commands) {
    let mut game = SavedGame { inventory: inventory.clone(), seats: default() };
    for (guest, talker) in &guests {
        game.seats[guest.seat] = Some(SavedGuest { words: guest.words.clone(), sequence: talker.save() });
    }
    commands.spawn(job(move || write(&game), |(), world| world.trigger(notify(format!("Saved {FILE}.")))));
}

/// By a rename, so that a crash cannot cost the last save.
fn write(game: &SavedGame) -> Result {
    let partial = format!("{FILE}.partial");
    let mut file = File::create(&partial)?;
    file.write_all(&serde_json::to_vec(game)?)?;
    file.sync_all()?;
    Ok(fs::rename(partial, FILE)?)
}

fn load(tavern: Res<Tavern>, mut commands: Commands) {
    let personas = tavern.personas.clone();
    commands
        .spawn(job(move || read(&personas).map_err(|error| format!("Cannot load {FILE}: {error}").into()), replace));
}

struct LoadedGame {
    inventory: Inventory,
    /// Each one's seat, sequence and words.
    guests: Vec<(usize, Sequence, String)>,
}

fn read(personas: &[Prefix]) -> Result<LoadedGame> {
    let SavedGame { inventory, seats } = serde_json::from_slice(&fs::read(FILE)?)?;
    let mut guests = Vec::new();
    for (seat, saved) in seats.into_iter().enumerate() {
        if let Some(SavedGuest { words, sequence }) = saved {
            // On today's persona, whatever its text was when the game was saved.
            let mut loaded = personas[seat].sequence().tokens(TOKENS_EACH).build()?;
            loaded.load(sequence)?;
            guests.push((seat, loaded, words));
        }
    }
    Ok(LoadedGame { inventory, guests })
}

fn replace(game: LoadedGame, world: &mut World) {
    for entity in world.query_filtered::<Entity, With<Guest>>().iter(world).collect::<Vec<_>>() {
        world.despawn(entity);
    }
    for (seat, sequence, words) in game.guests {
        world.spawn(guest(seat, sequence, words));
    }
    world.insert_resource(game.inventory);
    world.trigger(notify(format!("Loaded {FILE}.")));
}
