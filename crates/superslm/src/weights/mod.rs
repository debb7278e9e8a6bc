//! A model's file, opened on its backend, and the adapters that are loaded for it.

mod adapter;
mod adapter_spans;
mod bytes;
mod model;
mod registry;

pub use adapter::Adapter;
pub(crate) use adapter_spans::{AdapterChange, AdapterSpans};
pub(crate) use bytes::{read_file, take_bytes};
pub(crate) use model::Weights;
pub(crate) use registry::AdapterRef;
