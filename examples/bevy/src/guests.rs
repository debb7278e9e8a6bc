//! The guests: their figures, their speech bubbles and their small talk.

use bevy::prelude::*;
use superslm::{Priority, Request, Sequence, Status};

use crate::lore::{MERCHANT, PEOPLE, TOPICS};
use crate::room::{self, INK, PAPER, at, label, notify, shape};
use crate::talk::{Failed, Replied, Said, TalkSystems, Talker};

pub const SEAT_WIDTH: f32 = room::WIDTH / PEOPLE.len() as f32;
/// The seconds that a finished line stays up.
const PAUSE: f32 = 12.0;

#[derive(Component)]
pub struct Guest {
    pub seat: usize,
    /// What the bubble shows.
    pub words: String,
    /// The seconds until the guest speaks unasked.
    pub quiet_for: f32,
}

#[derive(Component)]
struct Bubble;

#[derive(Component)]
struct BubbleText;

pub fn plugin(app: &mut App) {
    app.add_systems(Update, (make_small_talk.before(TalkSystems), show_bubbles.after(TalkSystems)))
        .add_observer(add_words)
        .add_observer(pause)
        .add_observer(fall_silent);
}

pub fn guest(seat: usize, sequence: Sequence, words: String) -> impl Bundle {
    let (person, middle) = (&PEOPLE[seat], SEAT_WIDTH / 2.0);
    let bubble = Node {
        position_type: PositionType::Absolute,
        bottom: px(172),
        min_width: px(48),
        max_width: px(SEAT_WIDTH - 16.0),
        padding: UiRect::all(px(10)),
        border_radius: BorderRadius::all(px(12)),
        justify_content: JustifyContent::Center,
        ..default()
    };
    let tail =
        Node { position_type: PositionType::Absolute, bottom: px(-6), width: px(14), height: px(14), ..default() };
    let name = Node { justify_content: JustifyContent::Center, ..at(0.0, 374.0, SEAT_WIDTH, 20.0) };
    (
        Guest { seat, quiet_for: if words.is_empty() { 0.0 } else { PAUSE }, words },
        Talker(sequence),
        Node { justify_content: JustifyContent::Center, ..at(seat as f32 * SEAT_WIDTH, 0.0, SEAT_WIDTH, 400.0) },
        GlobalZIndex(room::GUEST_LAYER),
        children![
            shape([middle - 36.0, 290.0, 72.0, 90.0], 28.0, person.coat),
            shape([middle - 24.0, 246.0, 48.0, 50.0], 24.0, Color::srgb(0.93, 0.76, 0.6)),
            shape([middle - 26.0, 240.0, 52.0, 18.0], 9.0, person.coat.darker(0.08)),
            shape([middle - 12.0, 267.0, 5.0, 6.0], 3.0, INK),
            shape([middle + 7.0, 267.0, 5.0, 6.0], 3.0, INK),
            (
                name,
                GlobalZIndex(room::TOP_LAYER),
                children![label(format!("{} the {}", person.name, person.title), PAPER)]
            ),
            (
                Bubble,
                bubble,
                BackgroundColor(PAPER),
                Visibility::Hidden,
                children![
                    (tail, BackgroundColor(PAPER), UiTransform::from_rotation(Rot2::degrees(45.0))),
                    (BubbleText, label("", INK)),
                ]
            ),
        ],
    )
}

/// Asks for one line. The bubble has no room for more, and small models ramble.
pub fn line(text: &str) -> Request {
    Request::new(text).stop("\n").max_tokens(40)
}

impl Guest {
    /// Drops whatever the guest was saying, for this.
    pub fn ask(&mut self, talker: &mut Talker, request: Request, priority: Priority) -> Result<(), superslm::Error> {
        talker.cancel();
        self.words.clear();
        talker.set_priority(priority);
        talker.ask(request)
    }
}

fn make_small_talk(mut guests: Query<(&mut Guest, &mut Talker)>, time: Res<Time>, mut topic: Local<usize>) -> Result {
    for (mut guest, mut talker) in &mut guests {
        if guest.seat != MERCHANT && talker.status() == Status::Idle {
            guest.quiet_for -= time.delta_secs();
            if guest.quiet_for <= 0.0 {
                guest.ask(&mut talker, line(TOPICS[*topic]), Priority::Normal)?;
                *topic = (*topic + 1) % TOPICS.len();
            }
        }
    }
    Ok(())
}

fn add_words(said: On<Said>, mut guests: Query<&mut Guest>) {
    // What the merchant writes is for the game, not for the player.
    if let Ok(mut guest) = guests.get_mut(said.entity)
        && guest.seat != MERCHANT
    {
        if guest.words.is_empty() {
            info!("{} begins to speak.", PEOPLE[guest.seat].name);
        }
        // Bevy's built-in font has only ASCII.
        guest.words += &said.text.replace(['‘', '’'], "'").replace(|letter: char| !letter.is_ascii(), " ");
    }
}

fn pause(replied: On<Replied>, mut guests: Query<&mut Guest>) {
    if let Ok(mut guest) = guests.get_mut(replied.entity) {
        info!("{} said: {}", PEOPLE[guest.seat].name, replied.reply.text());
        guest.quiet_for = PAUSE;
    }
}

fn fall_silent(failed: On<Failed>, mut guests: Query<&mut Guest>, mut commands: Commands) {
    if let Ok(mut guest) = guests.get_mut(failed.entity) {
        commands.trigger(notify(format!("{} falls silent: {}", PEOPLE[guest.seat].name, failed.error)));
        guest.quiet_for = f32::INFINITY;
    }
}

fn show_bubbles(
    guests: Query<(&Guest, &Talker)>,
    mut bubbles: Query<(&ChildOf, &mut Visibility), With<Bubble>>,
    mut texts: Query<(&ChildOf, &mut Text), With<BubbleText>>,
) -> Result {
    for (bubble, mut text) in &mut texts {
        let (owner, mut visibility) = bubbles.get_mut(bubble.parent())?;
        let (guest, talker) = guests.get(owner.parent())?;
        let shown = if guest.words.is_empty() && talker.status().is_working() { "..." } else { &guest.words };
        if text.0 != shown {
            text.0 = shown.to_owned();
        }
        visibility.set_if_neq(if shown.is_empty() { Visibility::Hidden } else { Visibility::Inherited });
    }
    Ok(())
}
