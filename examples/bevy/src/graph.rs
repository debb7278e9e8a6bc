//! A graph of frame times, and the control for the budget.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use bevy::prelude::*;
use bevy_superslm::{TalkBudget, TalkTime};

use crate::room::{FADED, GOLD, PAPER, at, label, shape};

const FRAMES: usize = 64;
const LEFT: f32 = 688.0;
const TOP: f32 = 438.0;
const HEIGHT: f32 = 88.0;
const BAR_WIDTH: f32 = 4.0;
/// The time at the top of the graph, which is doubled until it holds nearly all frames.
const LEAST_SCALE: Duration = Duration::from_millis(20);
const BUDGET_STEP: Duration = Duration::from_micros(500);
const MOST_BUDGET: Duration = Duration::from_millis(16);

#[derive(Clone, Copy, Default)]
pub struct Frame {
    /// From the start of the frame before.
    pub whole: Duration,
    /// All the game's systems, without rendering.
    pub update: Duration,
    pub talk: Duration,
}

/// The latest frames, newest first.
#[derive(Resource)]
pub struct Frames {
    pub latest: VecDeque<Frame>,
    start: Instant,
}

#[derive(Component)]
struct Bar {
    age: usize,
    time: fn(&Frame) -> Duration,
}

#[derive(Component)]
struct BudgetText;

#[derive(Component)]
struct ScaleText;

pub fn plugin(app: &mut App) {
    let latest = [Frame::default(); FRAMES].into();
    app.insert_resource(Frames { latest, start: Instant::now() })
        .add_systems(Startup, draw)
        .add_systems(First, start)
        .add_systems(Update, show_bars)
        .add_systems(Update, (control_budget, show_budget.run_if(resource_changed::<TalkBudget>)).chain())
        .add_systems(Last, record);
}

fn draw(mut commands: Commands) {
    let width = FRAMES as f32 * BAR_WIDTH;
    commands.spawn((BudgetText, at(LEFT, TOP - 20.0, width, 18.0), label("", PAPER)));
    commands.spawn(shape([LEFT, TOP, width, HEIGHT], 0.0, Color::BLACK)).with_children(|graph| {
        let parts: [(fn(&Frame) -> Duration, _); 2] =
            [(|frame| frame.whole, FADED.with_alpha(0.3)), (|frame| frame.talk, GOLD)];
        for (time, colour) in parts {
            for age in 0..FRAMES {
                let left = width - (age + 1) as f32 * BAR_WIDTH;
                graph.spawn((Bar { age, time }, shape([left, HEIGHT, BAR_WIDTH - 1.0, 0.0], 0.0, colour)));
            }
        }
    });
    commands.spawn((at(LEFT, 533.0, 60.0, 18.0), label("talk", GOLD)));
    commands.spawn((at(LEFT + 52.0, 533.0, 60.0, 18.0), label("frame", FADED)));
    commands.spawn((ScaleText, at(LEFT + 112.0, 533.0, 140.0, 18.0), label("", PAPER)));
}

fn start(mut frames: ResMut<Frames>) {
    frames.start = Instant::now();
}

pub fn record(mut frames: ResMut<Frames>, time: Res<Time<Real>>, talk: Res<TalkTime>) {
    let frame = Frame { whole: time.delta(), update: frames.start.elapsed(), talk: talk.0 };
    frames.latest.pop_back();
    frames.latest.push_front(frame);
}

fn show_bars(frames: Res<Frames>, mut bars: Query<(&Bar, &mut Node)>, mut text: Single<&mut Text, With<ScaleText>>) {
    let mut scale = LEAST_SCALE;
    while frames.latest.iter().filter(|frame| frame.whole > scale).count() > FRAMES / 8 {
        scale *= 2;
    }
    text.reborrow().map_unchanged(|text| &mut text.0).set_if_neq(format!("top: {} ms", scale.as_millis()));
    for (bar, mut node) in &mut bars {
        let height = HEIGHT * (bar.time)(&frames.latest[bar.age]).div_duration_f32(scale).min(1.0);
        (node.top, node.height) = (px(HEIGHT - height), px(height));
    }
}

fn control_budget(keys: Res<ButtonInput<KeyCode>>, mut budget: ResMut<TalkBudget>) {
    if keys.just_pressed(KeyCode::ArrowUp) {
        budget.0 = (budget.0 + BUDGET_STEP).min(MOST_BUDGET);
    }
    if keys.just_pressed(KeyCode::ArrowDown) {
        budget.0 = budget.0.saturating_sub(BUDGET_STEP).max(BUDGET_STEP);
    }
}

fn show_budget(budget: Res<TalkBudget>, mut text: Single<&mut Text, With<BudgetText>>) {
    text.0 = format!("Budget: {:.1} ms a frame", budget.0.as_secs_f32() * 1e3);
    info!("{}", text.0);
}
