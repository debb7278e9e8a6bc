//! All model work, for sequences and prefixes alike, is done here: batches, budgets, priorities and drafts.
//!
//! `step.rs` is the way in. It calls `round.rs`, which opens a pass and fills it. For each batch, `batch.rs` chooses
//! the members and `forward.rs` runs the operations. `delivery.rs` hands the outputs to the layer above. A step with
//! nothing urgent does the work of `idle.rs`.
//!
//! Work that is half done lies in each [`SequenceState`], so the members may change from one call to the next.
//!
//! An embedder's texts are no sequences. `encoding.rs` takes them through the same operations, under the same meter.

mod acceptance;
mod batch;
mod branches;
mod budget;
mod chunk;
mod cost_model;
mod delivery;
mod demand;
mod device_timing;
mod draft_model;
mod drafter;
mod drafting;
mod encoding;
mod excerpt;
mod executor;
mod fairness;
mod foresight;
mod forward;
mod home;
mod idle;
mod import;
mod member;
mod meter;
mod mirror;
mod pool;
mod prefix;
mod priority;
mod queue;
mod ranking;
mod round;
mod saturation;
mod shadow;
mod state;
mod step;

pub(crate) use branches::room_to_rank;
pub use budget::{Budget, Step};
pub(crate) use delivery::{OutputConsumer, Plan};
pub(crate) use draft_model::DraftModel;
pub(crate) use encoding::{Encoding, Stages};
pub(crate) use executor::Executor;
pub(crate) use fairness::Ledger;
pub(crate) use foresight::{Forecast, TurnCounts};
pub(crate) use home::Home;
pub(crate) use import::offer;
pub(crate) use member::Member;
pub(crate) use meter::Meter;
pub(crate) use mirror::{Marks, Standing, take_counts};
pub(crate) use pool::{Pool, PooledPrefix};
pub use priority::Priority;
pub(crate) use ranking::Ranking;
pub(crate) use saturation::SaturationCounts;
pub(crate) use shadow::{Change, shadow_pages, sync_tokens};
pub(crate) use state::SequenceState;
pub(crate) use step::{flush_alone, step, step_alone};
