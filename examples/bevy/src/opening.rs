//! Loads the model and prefills the world's prompt, while the frames go on.

use bevy::asset::AssetLoadFailedEvent;
use bevy::prelude::*;
use superslm::{Decoder, Model, Prefix, PrefixPool, Schema, Sequence};

use crate::background::job;
use crate::guests::guest;
use crate::lore::{MERCHANT, PEOPLE, WORLD};
use crate::room::notify;
use crate::talk::LanguageModel;
use crate::trade::Order;

const MODEL: &str = "npc.sslm";
pub const TOKENS_EACH: usize = 320;

/// It exists once the guests can talk.
#[derive(Resource)]
pub struct Tavern {
    pub order_form: Schema,
    /// Kept, so that a guest who comes back with a saved game finds the prompt already prefilled.
    pub personas: Vec<Prefix>,
}

#[derive(Resource)]
struct Loading(Handle<LanguageModel>);

pub fn plugin(app: &mut App) {
    app.add_systems(PostStartup, start_loading)
        .add_systems(Update, (open_when_loaded.run_if(resource_exists::<Loading>), report_failure));
}

fn start_loading(server: Res<AssetServer>, mut commands: Commands) {
    commands.insert_resource(Loading(server.load(MODEL)));
    commands.trigger(notify("Loading the model..."));
}

fn report_failure(mut failures: MessageReader<AssetLoadFailedEvent<LanguageModel>>, mut commands: Commands) {
    if failures.read().last().is_some() {
        commands.trigger(notify(format!("Cannot load assets/{MODEL}: see the log. `superslm convert` makes one.")));
    }
}

fn open_when_loaded(loading: Res<Loading>, models: Res<Assets<LanguageModel>>, mut commands: Commands) {
    let Some(LanguageModel(model)) = models.get(&loading.0) else { return };
    let model = model.clone();
    commands.remove_resource::<Loading>();
    commands.trigger(notify("The guests are arriving..."));
    commands.spawn(job(move || prepare(&model), open));
}

/// Writing the pool's memory, the model's first schema and prefilling the prompts each take longer than a frame.
fn prepare(model: &Model) -> Result<(Tavern, Vec<Sequence>)> {
    // Loading a game builds new guests before it drops the present ones, so that a damaged save changes nothing.
    let plan = PrefixPool::builder(model).prefixes(1 + PEOPLE.len(), 160).sequences(2 * PEOPLE.len(), TOKENS_EACH);
    let pool = plan.build()?;
    let world = pool.prefix(WORLD)?;
    let (mut tavern, mut guests) = (Tavern { order_form: Order::form(model)?, personas: vec![] }, vec![]);
    for (seat, person) in PEOPLE.iter().enumerate() {
        let persona = world.extend(person.preamble())?;
        persona.flush()?;
        let decoder = if seat == MERCHANT { Decoder::greedy() } else { Decoder::sample(seat as u64).temperature(0.5) };
        guests.push(persona.sequence().tokens(TOKENS_EACH).decoder(decoder).build()?);
        tavern.personas.push(persona);
    }
    Ok((tavern, guests))
}

fn open((tavern, guests): (Tavern, Vec<Sequence>), world: &mut World) {
    world.insert_resource(tavern);
    for (seat, sequence) in guests.into_iter().enumerate() {
        world.spawn(guest(seat, sequence, String::new()));
    }
    world.trigger(notify("The tavern is open."));
}
