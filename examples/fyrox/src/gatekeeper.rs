//! The plug-in: it loads the model off the main thread, and gives it two milliseconds of each frame.

use std::time::Duration;

use fyrox::core::log::Log;
use fyrox::core::pool::Handle;
use fyrox::core::reflect::prelude::*;
use fyrox::core::visitor::prelude::*;
use fyrox::gui::UserInterface;
use fyrox::gui::message::UiMessage;
use fyrox::plugin::error::GameResult;
use fyrox::plugin::{Plugin, PluginContext};
use superslm::{Budget, Decoder, Embedder, Index, Model, Request, Sequence, Turn};

use crate::screen::Screen;

const MODEL: &str = "data/npc.sslm";
const EMBEDDER: &str = "data/minilm.sslm";
const BUDGET: Duration = Duration::from_millis(2);
const PERSONA: &str = "You are Brand, the weary guard at the gate of Emberfall, a mining town. It is night, and wolves \
    are about. You answer in one short sentence.";
const LORE: &str = "The mayor of Emberfall is Ysolde Thorne.

The only tavern of Emberfall is the Leaky Lantern, where travellers can sleep.

The silver mine was closed because miners heard knocking in its deepest shaft.";

#[derive(Debug, Default, Visit, Reflect)]
#[reflect(non_cloneable)]
pub struct Gatekeeper {
    #[visit(skip)]
    #[reflect(hidden)]
    screen: Screen,
    /// Until the model is loaded, there is none.
    #[visit(skip)]
    #[reflect(hidden)]
    guard: Option<Sequence>,
    words: String,
}

/// Opening the model and reading the persona each take longer than a frame.
fn wake_guard() -> Result<Sequence, superslm::Error> {
    let model = Model::builder().threads(2).open(MODEL)?;
    let lore = Index::new(&Embedder::open(EMBEDDER)?);
    lore.add_document(LORE)?;
    let guard = model.sequence().system(PERSONA).tokens(512).decoder(Decoder::sample(1).temperature(0.5));
    let mut guard = guard.knows(&lore).remembers(lore.embedder()).build()?;
    guard.add_turn(Turn::new("When does the gate open?", "It opens at dawn, traveller."))?;
    guard.flush()?;
    Ok(guard)
}

impl Gatekeeper {
    fn say(&mut self, words: impl Into<String>, context: &PluginContext) {
        self.words = words.into();
        self.screen.show(context.user_interfaces.first(), if self.words.is_empty() { "..." } else { &self.words });
    }
}

impl Plugin for Gatekeeper {
    fn init(&mut self, _: Option<&str>, context: PluginContext) -> GameResult {
        self.screen = Screen::add_to(context.user_interfaces);
        self.say("Zzz...", &context);
        context.task_pool.spawn_plugin_task(async { wake_guard() }, |guard, plugin: &mut Self, context| {
            let words = guard.as_ref().map_or_else(ToString::to_string, |_| "Halt! Who goes there?".to_owned());
            Log::info(&words);
            plugin.say(words, context);
            plugin.guard = guard.ok();
            Ok(())
        });
        Ok(())
    }

    fn on_ui_message(
        &mut self,
        context: &mut PluginContext,
        message: &UiMessage,
        _: Handle<UserInterface>,
    ) -> GameResult {
        if let Some(guard) = &mut self.guard
            && let Some(typed) = self.screen.take_typed(context.user_interfaces.first(), message)
        {
            Log::info(format!("You said: {typed}"));
            // He remembers having said as much as the player saw.
            guard.interrupt();
            let asked = guard.ask(Request::new(typed).stop("\n").max_sentences(1).max_tokens(40));
            self.say(asked.map_or_else(|error| error.to_string(), |()| String::new()), context);
        }
        Ok(())
    }

    /// Not in `update`, which Fyrox calls several times in a frame that is late.
    fn before_rendering(&mut self, context: PluginContext) -> GameResult {
        let Some(guard) = &mut self.guard else { return Ok(()) };
        Log::verify(guard.step(&mut Budget::time(BUDGET)));
        let text = guard.take_text();
        if let Some(reply) = guard.take_reply() {
            Log::info(format!("Brand said: {}", reply.text()));
            // He has his memories of them, and they would otherwise pile up.
            guard.take_forgotten();
        }
        if !text.is_empty() {
            self.say(format!("{}{text}", self.words), &context);
        }
        Ok(())
    }
}
