//! The room, drawn with rounded rectangles, and the line of notices beneath it.

use bevy::prelude::*;

pub const WIDTH: f32 = 960.0;
pub const HEIGHT: f32 = 560.0;
pub const MARGIN: f32 = 16.0;

pub const GUEST_LAYER: i32 = 1;
const COUNTER_LAYER: i32 = 2;
pub const TOP_LAYER: i32 = 3;

pub const INK: Color = Color::srgb(0.11, 0.09, 0.08);
pub const PAPER: Color = Color::srgb(0.97, 0.94, 0.86);
pub const FADED: Color = Color::srgb(0.62, 0.58, 0.52);
pub const GOLD: Color = Color::srgb(0.98, 0.76, 0.3);
const WALL: Color = Color::srgb(0.3, 0.21, 0.16);
const TIMBER: Color = Color::srgb(0.2, 0.13, 0.1);

#[derive(Event)]
pub struct Notice(String);

#[derive(Component)]
struct NoticeText;

pub fn plugin(app: &mut App) {
    app.insert_resource(ClearColor(INK)).add_systems(Startup, draw).add_observer(show_notice);
}

pub fn notify(text: impl Into<String>) -> Notice {
    Notice(text.into())
}

pub fn at(left: f32, top: f32, width: f32, height: f32) -> Node {
    let (left, top, width, height) = (px(left), px(top), px(width), px(height));
    Node { position_type: PositionType::Absolute, left, top, width, height, ..default() }
}

pub fn shape([left, top, width, height]: [f32; 4], radius: f32, colour: Color) -> impl Bundle {
    (Node { border_radius: BorderRadius::all(px(radius)), ..at(left, top, width, height) }, BackgroundColor(colour))
}

pub fn label(text: impl Into<String>, colour: Color) -> impl Bundle {
    (Text::new(text), TextFont::from_font_size(14.0), TextColor(colour))
}

fn draw(mut commands: Commands) {
    commands.spawn((Camera2d, Msaa::Off));
    commands.spawn(shape([0.0, 0.0, WIDTH, 400.0], 0.0, WALL)).with_children(|wall| {
        wall.spawn(shape([0.0, 18.0, WIDTH, 16.0], 0.0, TIMBER));
        for left in [0.0, 240.0, 480.0, 720.0, 960.0] {
            wall.spawn(shape([left - 9.0, 0.0, 18.0, 400.0], 0.0, TIMBER));
        }
        for left in [70.0, 550.0] {
            wall.spawn(shape([left, 60.0, 100.0, 100.0], 8.0, TIMBER));
            for (right, down) in [(6.0, 6.0), (53.0, 6.0), (6.0, 53.0), (53.0, 53.0)] {
                wall.spawn(shape([left + right, 60.0 + down, 41.0, 41.0], 3.0, Color::srgb(0.13, 0.19, 0.31)));
            }
        }
        for middle in [360.0, 840.0] {
            wall.spawn(shape([middle - 46.0, 44.0, 92.0, 92.0], 46.0, GOLD.with_alpha(0.03)));
            wall.spawn(shape([middle - 1.0, 34.0, 2.0, 36.0], 0.0, INK));
            wall.spawn(shape([middle - 15.0, 68.0, 30.0, 42.0], 6.0, INK));
            wall.spawn(shape([middle - 11.0, 75.0, 22.0, 29.0], 4.0, GOLD));
        }
    });
    let counter = shape([0.0, 352.0, WIDTH, 52.0], 0.0, Color::srgb(0.4, 0.25, 0.14));
    commands.spawn((counter, GlobalZIndex(COUNTER_LAYER))).with_children(|counter| {
        counter.spawn(shape([0.0, 0.0, WIDTH, 12.0], 0.0, Color::srgb(0.58, 0.39, 0.21)));
        for left in [170.0, 290.0, 650.0] {
            counter.spawn(shape([left, -22.0, 18.0, 24.0], 3.0, Color::srgb(0.78, 0.53, 0.16)));
            counter.spawn(shape([left - 1.0, -27.0, 20.0, 9.0], 4.0, PAPER));
        }
    });
    commands.spawn((NoticeText, at(MARGIN, 478.0, 640.0, 36.0), label("", PAPER)));
    let keys = "Type, Enter: speak   Tab: next guest   Delete: throw out\nF5: save   F9: load   Up, Down: budget";
    commands.spawn((at(MARGIN, 516.0, 640.0, 36.0), label(keys, FADED)));
}

fn show_notice(notice: On<Notice>, mut text: Single<&mut Text, With<NoticeText>>) {
    info!("{}", notice.0);
    text.0.clone_from(&notice.0);
}
