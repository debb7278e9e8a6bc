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
//! [`AdapterConversion`] does the same for a LoRA adapter, and [`EmbedderConversion`] for a sentence-transformers
//! model. The feature `hub` adds `download` and `download_adapter`,
//! which fetch by Hugging Face name; it needs a C compiler.

#![forbid(unsafe_code)]
#![warn(clippy::missing_errors_doc)]
#![cfg_attr(docsrs, feature(doc_cfg))]

mod adapter;
mod architecture;
mod attachable;
mod blame;
mod calibrate;
mod conversion;
mod directions;
mod embedder;
mod error;
mod family;
mod fidelity;
mod file;
mod fingerprint;
mod folder;
mod generation;
#[cfg(feature = "hub")]
mod hub;
#[doc(hidden)]
pub mod inputs;
mod job;
mod json;
mod keys;
mod lanes;
mod names;
mod panel;
#[doc(hidden)]
pub mod partial;
mod peft;
mod probe;
mod processor;
mod progress;
mod quantise;
mod reference;
mod rope;
mod schemas;
mod settings;
mod source;
mod stack;
mod stream;
mod template;
mod tensors;
#[doc(hidden)]
pub mod text;
mod tokenizer;
mod weights;
mod workers;

pub use adapter::{AdapterConversion, AdapterSummary};
#[doc(hidden)]
pub use calibrate::written_by;
pub use conversion::{Conversion, Summary, Weights};
pub use embedder::{EmbedderConversion, EmbedderSummary, is_embedder};
pub use error::Error;
pub use fidelity::Fidelity;
#[doc(hidden)]
pub use fingerprint::Fingerprint;
#[cfg(feature = "hub")]
#[doc(hidden)]
pub use hub::{Download, Name, fetch_adapter, fetch_checkpoint, is_offline, present_commit, snapshots_named};
#[cfg(feature = "hub")]
pub use hub::{download, download_adapter};
pub use progress::{Progress, Stage};
#[doc(hidden)]
pub use template::trial;

/// Rises whenever a checkpoint that converted before would now give another file.
#[doc(hidden)]
pub const REVISION: u32 = 6;

const _: () = {
    const fn can_go_to_a_worker<T: Send>() {}
    can_go_to_a_worker::<(Conversion<'_>, AdapterConversion<'_>, EmbedderConversion<'_>, Summary, AdapterSummary, Error)>(
    );
};
