//! Hides whether a model is on the CPU or a GPU. Every layer above this one is the same for both.
//!
//! Each trait here has one implementation, named `Typed...`, which is generic over `superslm_core::ComputeBackend`.

mod block_table;
mod engine;
mod pass;
mod store;
mod typed;

pub(crate) use block_table::{BlockTable, PageStore};
pub(crate) use engine::{Engine, engine};
pub(crate) use pass::{OpenPass, TableSegment};
pub(crate) use store::Supply;

/// A trait that needs `Debug` would link the formatting of all that a backend holds into every game.
macro_rules! debug_by_name {
    ($($name:ident),*) => {$(
        impl std::fmt::Debug for dyn $name {
            fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                f.write_str(stringify!($name))
            }
        }
    )*};
}
debug_by_name!(BlockTable, Engine, PageStore);
