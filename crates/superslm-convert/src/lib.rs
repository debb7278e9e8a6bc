//! Converts Hugging Face checkpoints into [SuperSLM](https://docs.rs/superslm) model files.
//!
//! Most users want the `superslm convert` command, in the crate `superslm-cli`. This is the library beneath it, for
//! build scripts and asset pipelines. The same checkpoint gives the same bytes on every machine.
//!
//! ```no_run
//! let summary = superslm_convert::Conversion::new("checkpoints/SmolLM2-360M-Instruct")
//!     .context(4096)
//!     .write("npc.sslm")?;
//! println!("{} bytes", summary.bytes);
//! # Ok::<(), superslm_convert::Error>(())
//! ```
//!
//! The feature `hub` adds `download`, which fetches a checkpoint by its Hugging Face name.

#![forbid(unsafe_code)]

mod architecture;
mod conversion;
mod error;
#[cfg(feature = "hub")]
mod hub;
mod json;
#[doc(hidden)]
pub mod partial;
mod probe;
mod progress;
mod quantise;
mod schemas;
mod template;
mod tensors;
mod tokenizer;
mod unicode;
mod weights;

pub use conversion::{Conversion, Summary};
pub use error::Error;
#[cfg(feature = "hub")]
pub use hub::download;
pub use progress::{Progress, Stage};
