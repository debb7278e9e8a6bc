//! The guests: their figures and their speech bubbles.

use bevy::prelude::*;
use bevy_superslm::superslm::{Bans, FinishReason, Request};
use bevy_superslm::{Activity, Failed, Forgot, Replied, TalkSystems, Talker};

use crate::people::PEOPLE;
use crate::room::{self, FADED, INK, PAPER, at, label, notify, shape};

pub const SEAT_WIDTH: f32 = room::WIDTH / PEOPLE.len() as f32;

#[derive(Component)]
pub struct Guest {
    pub seat: usize,
}

/// The words that would break the spell.
#[derive(Resource)]
pub struct Manners(Bans);

#[derive(Component)]
struct Mouth;

#[derive(Component)]
struct ActivityText;

#[derive(Component)]
struct Bubble;

#[derive(Component)]
struct BubbleText;

pub fn plugin(app: &mut App) {
    let bans = Bans::new(["AI", "assist", "assistant", "language model", "tool", "tools", "function"]);
    app.insert_resource(Manners(bans.expect("the list is within the limits")))
        .add_systems(Update, (show_bubbles, show_activities, move_mouths).after(TalkSystems))
        .add_observer(log_reply)
        .add_observer(log_forgetting)
        .add_observer(show_failure);
}

pub fn guest(seat: usize, talker: Talker) -> impl Bundle {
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
        Guest { seat },
        talker,
        Node { justify_content: JustifyContent::Center, ..at(seat as f32 * SEAT_WIDTH, 0.0, SEAT_WIDTH, 400.0) },
        GlobalZIndex(room::GUEST_LAYER),
        children![
            shape([middle - 36.0, 290.0, 72.0, 90.0], 28.0, person.coat),
            shape([middle - 24.0, 246.0, 48.0, 50.0], 24.0, Color::srgb(0.93, 0.76, 0.6)),
            shape([middle - 26.0, 240.0, 52.0, 18.0], 9.0, person.coat.darker(0.08)),
            shape([middle - 12.0, 267.0, 5.0, 6.0], 3.0, INK),
            shape([middle + 7.0, 267.0, 5.0, 6.0], 3.0, INK),
            (Mouth, shape([middle - 6.0, 281.0, 12.0, 2.0], 3.0, INK)),
            (ActivityText, at(middle + 34.0, 262.0, 80.0, 20.0), label("", FADED)),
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

impl Manners {
    /// Asks for one sentence. The bubble has no room for more, and small models ramble.
    pub fn line(&self, text: &str) -> Request {
        Request::new(text).bans(&self.0).stop("\n").max_sentences(1).max_tokens(60)
    }
}

fn log_reply(replied: On<Replied>, guests: Query<&Guest>) {
    let Ok(guest) = guests.get(replied.entity) else { return };
    let (name, reply) = (PEOPLE[guest.seat].name, &replied.reply);
    for hit in reply.recalled() {
        info!("{name} {}: {}", if hit.id().is_some() { "looked up" } else { "remembered" }, hit.text());
    }
    let verb = if reply.finish_reason() == FinishReason::Interrupted { "was cut short" } else { "said" };
    info!("{name} {verb}: {}", reply.text());
}

fn log_forgetting(forgot: On<Forgot>, guests: Query<&Guest>) {
    let Ok(guest) = guests.get(forgot.entity) else { return };
    for request in forgot.turns.iter().filter_map(|turn| turn.request()) {
        info!("{} forgot: {request}", PEOPLE[guest.seat].name);
    }
}

fn show_failure(failed: On<Failed>, guests: Query<&Guest>, mut commands: Commands) {
    if let Ok(guest) = guests.get(failed.entity) {
        commands.trigger(notify(format!("{} is silent: {}", PEOPLE[guest.seat].name, failed.error)));
    }
}

fn show_bubbles(
    talkers: Query<&Talker, Changed<Talker>>,
    mut bubbles: Query<(&ChildOf, &mut Visibility), With<Bubble>>,
    mut texts: Query<(&ChildOf, &mut Text), With<BubbleText>>,
) -> Result {
    for (bubble, text) in &mut texts {
        let (owner, mut visibility) = bubbles.get_mut(bubble.parent())?;
        let Ok(talker) = talkers.get(owner.parent()) else { continue };
        // Bevy's built-in font has only ASCII.
        let words = talker.words().replace(['‘', '’'], "'").replace(|letter: char| !letter.is_ascii(), " ");
        visibility.set_if_neq(if words.is_empty() { Visibility::Hidden } else { Visibility::Inherited });
        text.map_unchanged(|text| &mut text.0).set_if_neq(words);
    }
    Ok(())
}

fn show_activities(
    guests: Query<(&Guest, &Activity), Changed<Activity>>,
    mut texts: Query<(&ChildOf, &mut Text), With<ActivityText>>,
) {
    for (owner, mut text) in &mut texts {
        if let Ok((guest, &activity)) = guests.get(owner.parent()) {
            let name = format!("{activity:?}").to_lowercase();
            info!("{} is {name}.", PEOPLE[guest.seat].name);
            text.0 = if activity == Activity::Idle { String::new() } else { name };
        }
    }
}

fn move_mouths(activities: Query<&Activity>, mut mouths: Query<(&ChildOf, &mut Node), With<Mouth>>, time: Res<Time>) {
    for (owner, mouth) in &mut mouths {
        let is_open = activities.get(owner.parent()) == Ok(&Activity::Speaking) && time.elapsed_secs() % 0.3 < 0.2;
        mouth.map_unchanged(|mouth| &mut mouth.height).set_if_neq(px(if is_open { 8 } else { 2 }));
    }
}
