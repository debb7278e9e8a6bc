//! What the player types, and to whom.

use bevy::input::common_conditions::input_just_pressed;
use bevy::input::keyboard::{Key, KeyboardInput};
use bevy::prelude::*;
use superslm::{Priority, Request, Status};

use crate::guests::{Guest, SEAT_WIDTH, line};
use crate::lore::{MERCHANT, PEOPLE};
use crate::opening::Tavern;
use crate::room::{GOLD, MARGIN, PAPER, TOP_LAYER, at, label, notify, shape};
use crate::talk::{TalkSystems, Talker};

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

fn address(
    spoke: On<Spoke>,
    mut guests: Query<(&mut Guest, &mut Talker)>,
    player: Res<Player>,
    tavern: Option<Res<Tavern>>,
    mut commands: Commands,
) {
    let listener = guests.iter_mut().find(|(guest, _)| guest.seat == player.seat);
    let Some(((mut guest, mut talker), tavern)) = listener.zip(tavern) else {
        return commands.trigger(notify("Nobody is there."));
    };
    let request =
        if guest.seat == MERCHANT { Request::new(&spoke.0).schema(&tavern.order_form) } else { line(&spoke.0) };
    commands.trigger(match guest.ask(&mut talker, request, Priority::High) {
        Ok(()) => notify(format!("You say to {}: {}", PEOPLE[guest.seat].name, spoke.0)),
        Err(error) => notify(error.to_string()),
    });
}

/// Despawning is all that it takes: the guest's memory goes back to the pool.
fn throw_out(guests: Query<(Entity, &Guest, &Talker)>, player: Res<Player>, mut commands: Commands) {
    if let Some((entity, guest, talker)) = guests.iter().find(|(_, guest, _)| guest.seat == player.seat) {
        let when = if talker.status() == Status::Replying { " in mid-sentence" } else { "" };
        commands.trigger(notify(format!("{} is thrown out{when}.", PEOPLE[guest.seat].name)));
        commands.entity(entity).despawn();
    }
}

fn show(player: Res<Player>, mut prompt: Single<&mut Text, With<Prompt>>, mut marker: Single<&mut Node, With<Marker>>) {
    prompt.0 = format!("To {}: {}_", PEOPLE[player.seat].name, player.typed);
    marker.left = px((player.seat as f32 + 0.25) * SEAT_WIDTH);
}
