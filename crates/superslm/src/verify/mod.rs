//! Checks that a machine computes the same bits as every other.
//!
//! ```
//! use superslm::{Model, verify};
//!
//! # let bytes = superslm_core::synthetic::synthetic();
//! let (slow, fast) = (Model::load(bytes.clone())?, Model::builder().threads(2).load(bytes)?);
//! let prompt = slow.tokenize("Well met!")?;
//! assert_eq!(verify::digests(slow.sequence(), &prompt, 4, 1)?, verify::digests(fast.sequence(), &prompt, 4, 100)?);
//! # Ok::<(), superslm::Error>(())
//! ```
//!
//! Most games need only [`Model::verify`](crate::Model::verify) or
//! [`ModelBuilder::selfcheck`](crate::ModelBuilder::selfcheck). The functions here are for tools that also vary how the
//! work is sliced, or that record the digests. Each takes `units`: the [layer units](crate::Budget::layers) of one step.

mod runs;
mod selfcheck;

pub use runs::{digests, embedder_digest, stored_runs};
pub use selfcheck::selfcheck;
