//! What a sequence keeps of work that nobody has asked for yet. `idle.rs` and `shadow.rs` do that work.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use crate::cache::Spare;
use crate::weights::AdapterSpans;

/// The tokens that a conversation will have once it has next forgotten turns, as far as they are known.
#[derive(Debug)]
pub(crate) struct Forecast {
    pub(crate) tokens: Vec<u32>,
    pub(crate) adapters: AdapterSpans,
    /// About how many more tokens it can take before that.
    pub(crate) slack: usize,
}

/// The turns that have left a conversation.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(crate) struct TurnCounts {
    pub(crate) for_good: usize,
    /// Those that come back if its request is cancelled.
    pub(crate) displaced: usize,
}

#[derive(Debug, Default)]
pub(super) struct Foresight {
    /// Whether the conversation must be asked for a forecast.
    pub(super) needs_forecast: bool,
    /// Whether the next request will probably need the shadow, and not the first KV cache.
    pub(super) is_nearly_full: bool,
    /// The last forecast, for as long as the shadow lacks some of it and can get more.
    pub(super) forecast: Option<Forecast>,
    /// Where the shadow is, and how many tokens it had when it was put there.
    pub(super) spare: Option<Spare>,
    pub(super) shadow_tokens: usize,
    /// Higher for whoever was asked later.
    pub(super) recency: u64,
    /// Its executor's demand, when it last looked.
    pub(super) demand: u64,
    /// The conversation's, when it last looked.
    pub(super) forgotten: TurnCounts,
    /// After a failure nothing more is tried until the tokens change. Work that is asked for will report it.
    pub(super) has_failed: bool,
}

impl Foresight {
    pub(super) fn note_request(&mut self) {
        static LATEST: AtomicU64 = AtomicU64::new(1);
        self.recency = LATEST.fetch_add(1, Relaxed);
    }

    pub(super) fn wants_shadow(&self) -> bool {
        !self.has_failed && (self.needs_forecast || self.forecast.is_some())
    }

    pub(super) fn drop_shadow(&mut self) {
        (self.forecast, self.spare, self.shadow_tokens) = (None, None, 0);
    }
}
