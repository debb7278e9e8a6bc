//! The KV cache: a pool's pages, each sequence's share of them, and prefixes whose pages many sequences use.

mod export;
mod kv_cache;
mod page_pool;
mod shared;

pub(crate) use export::KvExport;
pub(crate) use kv_cache::{KvCache, SavedKv};
pub(crate) use page_pool::PagePool;
pub(crate) use shared::{Base, Loan, PrefixOwner, PrefixProgress, Shared};
