//! Runs a small language model inside a game.
//!
//! The arithmetic is integer-only, so a model file, a prompt and the decoding settings decide every bit of the reply.
//! The CPU or GPU, the number of threads and how the work is sliced decide only how soon it comes.
//!
//! Make a model file with the `superslm` command (crate `superslm-cli`):
//!
//! ```text
//! superslm convert HuggingFaceTB/SmolLM2-360M-Instruct -o npc.sslm
//! ```
//!
//! Then [`Model`] loads it, and each character is a [`Sequence`]:
//!
//! ```no_run
//! use superslm::Model;
//!
//! let model = Model::builder().threads(2).open("npc.sslm")?;
//! let mut mara = model.sequence().system("You are Mara, a smith.").build()?;
//! mara.ask("Can you mend this sword?")?;
//! println!("{}", mara.finish()?.text());
//! # Ok::<(), superslm::Error>(())
//! ```
//!
//! [`finish`](Sequence::finish) blocks. In a game, give [`step`](Sequence::step) a [`Budget`] each frame instead:
//!
//! ```
//! use std::time::Duration;
//! use superslm::{Budget, Request};
//!
//! # let model = superslm::Model::load(superslm_core::synthetic::synthetic())?;
//! # let mut mara = model.sequence().build()?;
//! mara.ask(Request::new("Can you mend this sword?").max_tokens(40))?;
//! let mut bubble = String::new();
//! loop {
//!     // One frame:
//!     mara.step(&mut Budget::time(Duration::from_millis(2)))?;
//!     bubble.push_str(&mara.take_text());
//!     if let Some(reply) = mara.take_reply() {
//!         assert_eq!(bubble, reply.text());
//!         break;
//!     }
//! }
//! # Ok::<(), superslm::Error>(())
//! ```
//!
//! With a core to spare, add [`background`](ModelBuilder::background) to the builder. The same loop then gets its words
//! at full speed, and `step` takes microseconds.
//!
//! A [`Decoder`] varies the replies, and a [`Schema`] makes them parse into the game's own types. With [`Tools`] a
//! character acts, [`Request::rank`] weighs replies that the game has written, and [`Bans`] keep words out.
//! For a town, a [`PrefixPool`] reserves the memory and stores the world's prompt once, a [`Cast`] steps everyone in
//! one budget, and [`Sequence::save`] puts a character in the game's save file. An [`Adapter`] gives one a
//! fine-tuned voice, without a second model.
//!
//! A small model cannot hold a world in its prompt. With an [`Embedder`], a character
//! [knows](SequenceBuilder::knows) an [`Index`] of lore and [remembers](SequenceBuilder::remembers) turns that it has
//! forgotten, and [`Intents`] tell which command a player means.
//!
//! A debug build is too slow to use, unless the game's `Cargo.toml` optimises its dependencies:
//!
//! ```toml
//! [profile.dev.package."*"]
//! opt-level = 3
//! ```
//!
//! The feature `gpu` adds a backend on wgpu; see [`Backend`].
//!
//! The library prints nothing, reads no environment variable, and creates no thread unless it is told to. A graphics
//! driver may do all three.

#![deny(unsafe_code)]
#![deny(clippy::float_arithmetic)]
#![warn(clippy::missing_errors_doc)]
#![cfg_attr(docsrs, feature(doc_cfg))]

// The modules are layers, and each uses only those before it in `LAYERS` of scripts/layers.py.
// docs/internals/architecture.md describes them.
mod api;
mod backend;
mod background;
mod cache;
mod chat;
mod embed;
mod error;
mod generate;
mod golden;
mod hit;
mod probability;
mod save;
mod scheduler;
mod search;
mod strings;
mod tokenizer;
pub mod verify;
mod weights;

pub use api::{
    Backend, Cast, Embedder, Index, Intents, Model, ModelBuilder, Passage, PoolBuilder, PoolStats, Prefix, PrefixPool,
    Query, Request, RestoreBuilder, SaveBytes, Schema, Sequence, SequenceBuilder, Tools, TypedSchema,
};
pub use background::Job;
pub use chat::{Preamble, ToolCall, Turn, WhenFull};
pub use embed::{Embedding, TextKind};
pub use error::Error;
pub use generate::{Bans, Decoder, FinishReason, Keep, Recall, Reply, Status, ToolChoice};
pub use hit::Hit;
pub use scheduler::{Budget, Priority, Step};
pub use search::Intent;
pub use superslm_core::{Saturation, Site};
pub use superslm_cpu::Kernel;
pub use superslm_format::FormatError;
#[cfg(feature = "gpu")]
pub use superslm_gpu::{GpuApi, GpuDevice};
pub use superslm_schema::SchemaError;
// The converter needs tokens before it has a model.
#[doc(hidden)]
pub use tokenizer::encode as tokenize_pieces;
pub use weights::Adapter;

/// Logits, hidden states and embeddings are integers with this many fraction bits: divide by 65,536 for the real value.
pub const FRACTION_BITS: u32 = superslm_core::fixed::ACTIVATION_POINT as u32;

const _: () = {
    const fn fits_in_a_component<T: Send + Sync + std::fmt::Debug + 'static>() {}
    fits_in_a_component::<(Model, ModelBuilder, Sequence, SequenceBuilder, Budget, Request, Reply, Error)>();
    fits_in_a_component::<(PrefixPool, PoolBuilder, PoolStats, Prefix, Preamble, Cast, Turn, RestoreBuilder)>();
    fits_in_a_component::<(Adapter, Decoder, Schema, TypedSchema<u8>, Tools, ToolCall, Bans)>();
    fits_in_a_component::<(Embedder, Embedding, Index, Passage, Query, Hit, Intents, Intent, Recall, Job<Vec<Hit>>)>();
};
