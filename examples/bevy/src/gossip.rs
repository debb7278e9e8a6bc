//! Mara and Tobin talk to each other: the reply of one is the next request of the other.

use bevy::prelude::*;
use bevy_superslm::superslm::{FinishReason, Priority, Turn};
use bevy_superslm::{Failed, Replied, TalkSystems, Talker};
use serde::{Deserialize, Serialize};

use crate::guests::{Guest, Manners};
use crate::opening::Open;
use crate::people::{MINER, PEOPLE, SMITH, TOPICS};

const LINES: usize = 4;
/// The seconds that a player gets to read a line, and those between two topics.
const BEAT: f32 = 2.0;
const PAUSE: f32 = 20.0;

#[derive(Resource, Clone, Default, Serialize, Deserialize)]
pub struct Gossip {
    topic: usize,
    /// How many more are to be said on this topic.
    lines_left: usize,
    /// A seat, and what that guest said, which the other has yet to answer.
    unanswered: Option<(usize, String)>,
    is_speaking: bool,
    wait: f32,
}

impl Gossip {
    /// The player has spoken to one of the two, or has thrown one out.
    pub fn break_off(&mut self) {
        *self = Self { topic: self.topic, wait: PAUSE, ..default() };
    }
}

pub fn plugin(app: &mut App) {
    app.init_resource::<Gossip>()
        .add_systems(Update, go_on.before(TalkSystems).run_if(resource_exists::<Open>))
        .add_observer(pass_on)
        .add_observer(|_: On<Failed>, mut gossip: ResMut<Gossip>| gossip.break_off());
}

pub fn partner(seat: usize) -> Option<usize> {
    [(SMITH, MINER), (MINER, SMITH)].into_iter().find(|pair| pair.0 == seat).map(|pair| pair.1)
}

fn go_on(mut gossip: ResMut<Gossip>, mut guests: Query<(&Guest, &mut Talker)>, manners: Res<Manners>, time: Res<Time>) {
    gossip.wait -= time.delta_secs();
    if gossip.is_speaking || gossip.wait > 0.0 {
        return;
    }
    // A topic starts as if the smith had brought it up.
    let (speaker, line) = gossip.unanswered.take().unwrap_or_else(|| {
        (gossip.topic, gossip.lines_left) = (gossip.topic + 1, LINES);
        (SMITH, TOPICS[(gossip.topic - 1) % TOPICS.len()].to_owned())
    });
    match guests.iter_mut().find(|(guest, _)| Some(guest.seat) == partner(speaker)) {
        Some((guest, mut talker)) => {
            info!("{} answers {}.", PEOPLE[guest.seat].name, PEOPLE[speaker].name);
            talker.set_priority(Priority::Normal);
            talker.ask(manners.line(&line).spoken_by(PEOPLE[speaker].name));
            gossip.is_speaking = true;
        }
        None => gossip.break_off(),
    }
}

fn pass_on(replied: On<Replied>, mut gossip: ResMut<Gossip>, mut guests: Query<(&Guest, &mut Talker)>) {
    let Ok((&Guest { seat }, _)) = guests.get(replied.entity) else { return };
    let Some((_, mut other)) = guests.iter_mut().find(|(guest, _)| Some(guest.seat) == partner(seat)) else { return };
    let (line, is_whole) = (replied.reply.text(), replied.reply.finish_reason() != FinishReason::Interrupted);
    if gossip.is_speaking && is_whole && gossip.lines_left > 1 {
        (gossip.unanswered, gossip.lines_left) = (Some((seat, line.to_owned())), gossip.lines_left - 1);
        (gossip.is_speaking, gossip.wait) = (false, BEAT);
    } else {
        // The other still hears it, even if it was cut short.
        if !line.is_empty() {
            other.add_turn(Turn::user(line).spoken_by(PEOPLE[seat].name));
        }
        gossip.break_off();
    }
}
