//! SuperSLM's C API. Each function checks its arguments, and calls the function of `superslm` that has its name.
//!
//! The doc comments become those of `include/superslm.h`, whose opening says what a caller promises.

#![expect(unreachable_pub, reason = "cbindgen exports only what is `pub`, and no Rust code can link to this crate")]

mod adapter;
mod arguments;
mod arrays;
mod backend;
mod budget;
mod cast;
mod decoder;
mod embedder;
mod exclusive;
#[cfg_attr(not(feature = "gpu"), path = "no_gpu.rs")]
mod gpu;
mod history;
mod index;
mod job;
mod job_system;
mod model;
mod options;
mod pool;
mod prefix;
mod reply;
mod request;
mod save;
mod schema;
mod sequence;
mod sequence_options;
mod status;
mod tools;
