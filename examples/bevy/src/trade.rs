//! The merchant. The model only calls tools; prices, stock and the purse are the game's rules.

use bevy::prelude::*;
use bevy_superslm::{Called, Talker};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::room::{GOLD, MARGIN, at, label, notify};

/// Each with its price.
const WARES: [(&str, u32); 4] = [("ale", 2), ("bread", 1), ("rope", 4), ("lantern", 9)];
const STOCK: u32 = 5;
/// The merchant acts on a call only if the model was at least this sure of it.
const SURE: f64 = 0.5;

#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Trade {
    /// Look up what an item costs.
    GetPrice { item: String },
    /// Buy items from the shop.
    Buy { item: String, count: u8 },
}

#[derive(Resource, Clone, Serialize, Deserialize)]
pub struct Inventory {
    coins: u32,
    bought: [u32; WARES.len()],
}

#[derive(Component)]
struct InventoryText;

pub fn plugin(app: &mut App) {
    app.insert_resource(Inventory { coins: 30, bought: default() })
        .add_systems(Startup, draw)
        .add_systems(Update, show.run_if(resource_changed::<Inventory>))
        .add_observer(serve);
}

impl Inventory {
    /// Makes the sale if it can be made, and says what happened.
    fn trade(&mut self, trade: Trade) -> String {
        let (Trade::GetPrice { item } | Trade::Buy { item, .. }) = &trade;
        let Some(ware) = WARES.iter().position(|ware| item.to_lowercase().trim_end_matches('s') == ware.0) else {
            return format!("Not sold: the shop has no {item}.");
        };
        let (name, price) = WARES[ware];
        let Trade::Buy { count, .. } = trade else { return format!("One {name} costs {price} coins.") };
        let (count, left) = (u32::from(count), STOCK.saturating_sub(self.bought[ware]));
        let cost = count * price;
        if count > left {
            return format!("Not sold: only {left} {name} left.");
        }
        if cost > self.coins {
            return format!("Not sold: the customer does not have {cost} coins.");
        }
        (self.coins, self.bought[ware]) = (self.coins - cost, self.bought[ware] + count);
        format!("Sold {count} {name} for {cost} coins in all.")
    }
}

fn serve(
    called: On<Called>,
    mut talkers: Query<&mut Talker>,
    mut inventory: ResMut<Inventory>,
    mut commands: Commands,
) -> Result {
    let call = &called.call;
    let result = match call.probability() >= SURE {
        true => inventory.trade(call.parse()?),
        false => "Nothing was done. Ask the customer what they want.".to_owned(),
    };
    let (name, arguments, probability) = (call.name(), call.arguments(), call.probability());
    commands.trigger(notify(format!("Odo calls {name} {arguments} ({probability:.2}): {result}")));
    talkers.get_mut(called.entity)?.answer(call, result);
    Ok(())
}

fn draw(mut commands: Commands) {
    commands.spawn((InventoryText, at(MARGIN, 448.0, 640.0, 20.0), label("", GOLD)));
}

fn show(inventory: Res<Inventory>, mut text: Single<&mut Text, With<InventoryText>>) {
    let owned = WARES.iter().zip(inventory.bought).map(|((name, _), count)| format!(", {count} {name}"));
    text.0 = format!("You have {} coins{}.", inventory.coins, owned.collect::<String>());
    info!("{}", text.0);
}
