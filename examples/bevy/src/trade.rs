//! The merchant. The model only fills in an order; prices, stock and the purse are the game's rules.

use bevy::prelude::*;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use superslm::{Model, Schema};

use crate::guests::Guest;
use crate::lore::MERCHANT;
use crate::room::{GOLD, MARGIN, at, label, notify};
use crate::talk::{Replied, Talker};

/// Each with its price.
const WARES: [(&str, u32); 4] = [("ale", 2), ("bread", 1), ("rope", 4), ("lantern", 9)];
const STOCK: u32 = 5;

#[derive(Deserialize, JsonSchema)]
pub struct Order {
    item: String,
    count: u32,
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
        .add_observer(fill_order);
}

impl Order {
    /// It allows more than is in stock. Otherwise the model would have to write down what nobody asked for.
    pub fn form(model: &Model) -> Result<Schema, superslm::Error> {
        let items = WARES.iter().map(|ware| ware.0).chain(["nothing"]);
        Schema::of::<Self>(model)?.with_choices("item", items)?.with_range("count", 1..=99)
    }
}

impl Inventory {
    /// Makes the sale if it can be made, and gives the merchant's line.
    fn buy(&mut self, Order { item, count }: Order) -> String {
        let Some(ware) = WARES.iter().position(|ware| ware.0 == item) else {
            return format!("I sell {}.", WARES.map(|(name, price)| format!("{name} for {price}")).join(", "));
        };
        let (left, cost) = (STOCK.saturating_sub(self.bought[ware]), count * WARES[ware].1);
        if count > left {
            return format!("{count} x {item}? I have {left} left.");
        }
        if cost > self.coins {
            return format!("{count} x {item} would be {cost} coins, which you do not have.");
        }
        (self.coins, self.bought[ware]) = (self.coins - cost, self.bought[ware] + count);
        format!("{count} x {item}: that is {cost} coins.")
    }
}

fn fill_order(
    replied: On<Replied>,
    mut guests: Query<(&mut Guest, &mut Talker)>,
    mut inventory: ResMut<Inventory>,
    mut commands: Commands,
) -> Result {
    let Ok((mut guest, mut talker)) = guests.get_mut(replied.entity) else { return Ok(()) };
    if guest.seat == MERCHANT {
        guest.words = inventory.buy(replied.reply.parse()?);
        commands.trigger(notify(format!("Odo wrote down {}", replied.reply.text())));
        // An old order in the history would sway the next one.
        talker.reset();
    }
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
