//! The KV cache: a pool's pages, each sequence's share of them, and prefixes whose pages many sequences use.

mod export;
mod kv_cache;
mod page_pool;
mod saved;
mod shared;
mod spares;

pub(crate) use export::KvExport;
pub(crate) use kv_cache::KvCache;
pub(crate) use page_pool::{PagePool, Reservation};
pub(crate) use saved::SavedKv;
pub(crate) use shared::{Base, Loan, PrefixOwner, PrefixProgress, Shared, Slot};
pub(crate) use spares::Spare;
