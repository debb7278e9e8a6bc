//! The guard, his speech bubble and the player's text box, drawn with Fyrox's widgets.

use fyrox::core::algebra::Vector2;
use fyrox::core::color::Color;
use fyrox::core::pool::Handle;
use fyrox::gui::border::BorderBuilder;
use fyrox::gui::brush::Brush;
use fyrox::gui::formatted_text::WrapMode;
use fyrox::gui::message::{KeyCode, UiMessage};
use fyrox::gui::text::{Text, TextBuilder, TextMessage};
use fyrox::gui::text_box::{EmptyTextPlaceholder, TextBox, TextBoxBuilder};
use fyrox::gui::widget::{WidgetBuilder, WidgetMessage};
use fyrox::gui::{Thickness, UiContainer, UserInterface, VerticalAlignment};

pub const WIDTH: f32 = 640.0;
pub const HEIGHT: f32 = 360.0;

const INK: Color = Color::opaque(28, 23, 20);
const STONE: Color = Color::opaque(84, 86, 98);
const STEEL: Color = Color::opaque(170, 178, 190);

/// Left, top, width and height; the radius of the corners; the colour.
const SHAPES: [([f32; 4], f32, Color); 12] = [
    ([0.0, 0.0, WIDTH, HEIGHT], 0.0, Color::opaque(22, 30, 52)),
    ([0.0, 60.0, WIDTH, 240.0], 0.0, STONE),
    ([30.0, 100.0, 170.0, 320.0], 80.0, Color::opaque(70, 44, 26)),
    ([226.0, 216.0, 68.0, 110.0], 26.0, Color::opaque(150, 52, 44)),
    ([236.0, 172.0, 48.0, 50.0], 23.0, Color::opaque(237, 194, 153)),
    ([233.0, 164.0, 54.0, 22.0], 10.0, STEEL),
    ([248.0, 194.0, 6.0, 6.0], 0.0, INK),
    ([267.0, 194.0, 6.0, 6.0], 0.0, INK),
    ([212.0, 150.0, 5.0, 150.0], 0.0, INK),
    ([209.0, 124.0, 11.0, 30.0], 5.0, STEEL),
    ([0.0, 300.0, WIDTH, 60.0], 0.0, INK),
    ([304.0, 90.0, 316.0, 130.0], 12.0, Color::opaque(247, 240, 219)),
];

#[derive(Debug, Default)]
pub struct Screen {
    bubble: Handle<Text>,
    input: Handle<TextBox>,
}

fn at([left, top, width, height]: [f32; 4]) -> WidgetBuilder {
    WidgetBuilder::new().with_desired_position(Vector2::new(left, top)).with_width(width).with_height(height)
}

impl Screen {
    pub fn add_to(interfaces: &mut UiContainer) -> Self {
        let mut ui = UserInterface::new(Vector2::new(WIDTH, HEIGHT));
        let context = &mut ui.build_ctx();
        for (place, radius, colour) in SHAPES {
            BorderBuilder::new(at(place).with_background(Brush::Solid(colour).into()))
                .with_corner_radius(radius.into())
                .with_stroke_thickness(Thickness::zero().into())
                .build(context);
        }
        let bubble = TextBuilder::new(at([316.0, 100.0, 292.0, 110.0]).with_foreground(Brush::Solid(INK).into()))
            .with_font_size(17.0.into())
            .with_wrap(WrapMode::Word)
            .build(context);
        let input = TextBoxBuilder::new(at([20.0, 314.0, 600.0, 32.0]))
            .with_font_size(17.0.into())
            .with_vertical_text_alignment(VerticalAlignment::Center)
            .with_empty_text_placeholder(EmptyTextPlaceholder::Text("Say something, and press Enter"))
            .build(context);
        ui.send(input, WidgetMessage::Focus);
        interfaces.add(ui);
        Self { bubble, input }
    }

    pub fn show(&self, ui: &UserInterface, words: &str) {
        ui.send(self.bubble, TextMessage::Text(words.to_owned()));
    }

    /// The player's line, if `message` is the Enter that ends it. The box is then emptied for the next.
    pub fn take_typed(&self, ui: &UserInterface, message: &UiMessage) -> Option<String> {
        let WidgetMessage::KeyDown(KeyCode::Enter | KeyCode::NumpadEnter) = message.data()? else { return None };
        // From the box itself: after a slow frame, its messages about the last letters come later than this one.
        let typed = ui[self.input].text();
        ui.send(self.input, TextMessage::Text(String::new()));
        ui.send(self.input, WidgetMessage::Focus);
        Some(typed).filter(|typed| !typed.is_empty())
    }
}
