//! Characters for Bevy who talk, act and remember, on a small language model that runs inside the game.
//!
//! Make a model file with the `superslm` command (crate `superslm-cli`):
//!
//! ```text
//! superslm convert ibm-granite/granite-4.0-350m -o assets/npc.sslm
//! ```
//!
//! Then add the [`TalkPlugin`], and give each character a [`Talker`]:
//!
//! ```no_run
#![doc = include_str!("../examples/smith.rs")]
//! ```
//!
//! A [`Persona`] says who the character is, and gives it tools, lore and a memory. Many characters can share one
//! [`Setting`]. The talker triggers [`Said`], [`SaidSentence`], [`Called`], [`Replied`] and [`Failed`] on its entity, and
//! its [`Activity`] tells an animation what it is doing. [`Talker::save`] puts it in the game's save file.
//!
//! A debug build is too slow to use, unless the game's `Cargo.toml` optimises its dependencies:
//!
//! ```toml
//! [profile.dev.package."*"]
//! opt-level = 3
//! ```

#![forbid(unsafe_code)]

mod activity;
mod assets;
mod conversation;
mod elsewhere;
mod error;
mod events;
mod persona;
mod plugin;
mod save;
mod setting;
mod talker;

pub use activity::Activity;
pub use assets::{EmbeddingModel, LanguageModel, Lore};
pub use error::TalkError;
pub use events::{Called, Failed, Forgot, Replied, Said, SaidSentence, Saved};
pub use persona::Persona;
pub use plugin::{TalkBudget, TalkPlugin, TalkSystems, TalkTime};
pub use save::TalkerSave;
pub use setting::Setting;
/// The library beneath, which has [`Request`](superslm::Request), [`Tools`](superslm::Tools) and the rest.
pub use superslm;
pub use talker::Talker;
