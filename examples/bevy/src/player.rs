//! What the player types, and to whom.

use bevy::input::common_conditions::input_just_pressed;
use bevy::input::keyboard::{Key, KeyboardInput};
use bevy::prelude::*;
use bevy_superslm::superslm::Priority;
use bevy_superslm::{Activity, TalkSystems, Talker};

use crate::gossip::{Gossip, partner};
use crate::guests::{Guest, Manners, SEAT_WIDTH};
use crate::people::PEOPLE;
use crate::room::{GOLD, MARGIN, PAPER, TOP_LAYER, at, label, notify, shape};

const MOST_LETTERS: usize = 64;

#[derive(Resource, Default)]
struct Player {
    /// The seat that the player faces.
    seat: usize,
    typed: String,
}

#[derive(Event)]
struct Spoke(String);

#[derive(Component)]
struct Prompt;

#[derive(Component)]
struct Marker;

pub fn plugin(app: &mut App) {
    let throw_out = throw_out.run_if(input_just_pressed(KeyCode::Delete));
    let show = show.run_if(resource_changed::<Player>);
    app.init_resource::<Player>()
        .add_systems(Startup, draw)
        .add_systems(Update, (read_keys, throw_out, show).chain().before(TalkSystems))
        .add_observer(address);
}

fn draw(mut commands: Commands) {
    commands.spawn((Prompt, at(MARGIN, 418.0, 660.0, 20.0), label("", PAPER)));
    commands.spawn((Marker, shape([0.0, 395.0, SEAT_WIDTH / 2.0, 4.0], 2.0, GOLD), GlobalZIndex(TOP_LAYER)));
}

fn read_keys(mut keys: MessageReader<KeyboardInput>, mut player: ResMut<Player>, mut commands: Commands) {
    for key in keys.read().filter(|key| key.state.is_pressed()) {
        match (&key.logical_key, &key.text) {
            (Key::Tab, _) => player.seat = (player.seat + 1) % PEOPLE.len(),
            (Key::Backspace, _) => _ = player.typed.pop(),
            (Key::Enter, _) if !player.typed.is_empty() => commands.trigger(Spoke(std::mem::take(&mut player.typed))),
            (_, Some(text)) if player.typed.chars().count() < MOST_LETTERS => {
                player.typed.extend(text.chars().filter(|letter| !letter.is_control()));
            }
            _ => {}
        }
    }
}

/// A guest who is speaking stops, and remembers having said that much.
fn address(
    spoke: On<Spoke>,
    mut guests: Query<(&Guest, &mut Talker)>,
    player: Res<Player>,
    manners: Res<Manners>,
    mut gossip: ResMut<Gossip>,
    mut commands: Commands,
) {
    let Some((_, mut talker)) = guests.iter_mut().find(|(guest, _)| guest.seat == player.seat) else {
        return commands.trigger(notify("Nobody is there."));
    };
    let mut request = manners.line(&spoke.0);
    if partner(player.seat).is_some() {
        request = request.spoken_by("Traveller");
        gossip.break_off();
    }
    talker.interrupt();
    talker.set_priority(Priority::High);
    talker.ask(request);
    commands.trigger(notify(format!("You say to {}: {}", PEOPLE[player.seat].name, spoke.0)));
}

/// Despawning is all that it takes: the guest's memory goes back to the pool.
fn throw_out(
    guests: Query<(Entity, &Guest, &Activity)>,
    player: Res<Player>,
    mut gossip: ResMut<Gossip>,
    mut commands: Commands,
) {
    if let Some((entity, guest, &activity)) = guests.iter().find(|(_, guest, _)| guest.seat == player.seat) {
        let when = if activity == Activity::Speaking { " in mid-sentence" } else { "" };
        commands.trigger(notify(format!("{} is thrown out{when}.", PEOPLE[guest.seat].name)));
        commands.entity(entity).despawn();
        if partner(guest.seat).is_some() {
            gossip.break_off();
        }
    }
}

fn show(player: Res<Player>, mut prompt: Single<&mut Text, With<Prompt>>, mut marker: Single<&mut Node, With<Marker>>) {
    prompt.0 = format!("To {}: {}_", PEOPLE[player.seat].name, player.typed);
    marker.left = px((player.seat as f32 + 0.25) * SEAT_WIDTH);
}
