//! Saved games. A guest who is saved in mid-sentence finishes it after loading, without reading anything again.

use std::collections::HashMap;
use std::fs::{self, File};
use std::io::Write;

use bevy::input::common_conditions::input_just_pressed;
use bevy::prelude::*;
use bevy_superslm::{Saved, TalkSystems, Talker, TalkerSave};
use serde::{Deserialize, Serialize};

use crate::background::job;
use crate::gossip::Gossip;
use crate::guests::{Guest, guest};
use crate::opening::{Open, Personas};
use crate::people::PEOPLE;
use crate::room::notify;
use crate::trade::Inventory;

const FILE: &str = "tavern.save";
/// Over the whole file, so that a damaged one is refused before any guest is changed.
static CHECKSUM: crc::Crc<u32> = crc::Crc::<u32>::new(&crc::CRC_32_ISCSI);

#[derive(Serialize, Deserialize)]
struct SavedGame {
    inventory: Inventory,
    gossip: Gossip,
    seats: [Option<TalkerSave>; PEOPLE.len()],
}

/// A game that is written once the guests in these seats have given their saves.
#[derive(Resource)]
struct Saving {
    game: SavedGame,
    awaited: HashMap<Entity, usize>,
}

pub fn plugin(app: &mut App) {
    let keys = (save.run_if(input_just_pressed(KeyCode::F5)), load.run_if(input_just_pressed(KeyCode::F9)));
    let keys = keys.run_if(resource_exists::<Open>).run_if(not(resource_exists::<Saving>));
    // After the talk, so that the game has acted on all that the guests have said.
    app.add_systems(Update, (keys, write_when_whole.run_if(resource_exists::<Saving>)).after(TalkSystems))
        .add_observer(keep_full_save);
}

fn save(world: &mut World) {
    let (inventory, gossip) = (world.resource::<Inventory>().clone(), world.resource::<Gossip>().clone());
    let mut saving = Saving { game: SavedGame { inventory, gossip, seats: default() }, awaited: default() };
    for (entity, guest, mut talker) in world.query::<(Entity, &Guest, &mut Talker)>().iter_mut(world) {
        talker.request_full_save();
        saving.awaited.insert(entity, guest.seat);
    }
    world.insert_resource(saving);
}

/// A guest who is thrown out before the full save has come gives a small one.
fn keep_full_save(mut saved: On<Saved>, mut saving: ResMut<Saving>) {
    if let Some(seat) = saving.awaited.remove(&saved.entity) {
        saving.game.seats[seat] = Some(std::mem::take(&mut saved.save));
    }
}

fn write_when_whole(world: &mut World) {
    if world.resource::<Saving>().awaited.is_empty()
        && let Some(Saving { game, .. }) = world.remove_resource()
    {
        world.spawn(job(move || write(&game), |(), world| world.trigger(notify(format!("Saved {FILE}.")))));
    }
}

/// By a rename, so that a crash cannot cost the last save.
fn write(game: &SavedGame) -> Result {
    static ONE_AT_A_TIME: std::sync::Mutex<()> = std::sync::Mutex::new(());

    let (partial, _turn) = (format!("{FILE}.partial"), ONE_AT_A_TIME.lock());
    let mut file = File::create(&partial)?;
    file.write_all(&postcard::to_stdvec_crc32(game, CHECKSUM.digest())?)?;
    file.sync_all()?;
    Ok(fs::rename(partial, FILE)?)
}

fn load(mut commands: Commands) {
    commands.spawn(job(|| read().map_err(|error| format!("Cannot load {FILE}: {error}").into()), replace));
}

fn read() -> Result<SavedGame> {
    Ok(postcard::from_bytes_crc32(&fs::read(FILE)?, CHECKSUM.digest()).map_err(|_| "it is damaged")?)
}

fn replace(game: SavedGame, world: &mut World) {
    for (seat, save) in game.seats.into_iter().enumerate() {
        let present = world.query::<(Entity, &Guest)>().iter(world).find(|(_, guest)| guest.seat == seat);
        let entity = present.map(|(entity, _)| entity).unwrap_or_else(|| {
            let persona = world.resource::<Personas>().0[seat].clone();
            world.spawn(guest(seat, Talker::new(persona))).id()
        });
        match save.zip(world.get_mut::<Talker>(entity)) {
            Some((save, mut talker)) => talker.load(save),
            None => _ = world.despawn(entity),
        }
    }
    world.insert_resource(game.inventory);
    world.insert_resource(game.gossip);
    world.trigger(notify(format!("Loaded {FILE}.")));
}
