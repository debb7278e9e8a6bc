use std::sync::Arc;

use super::turn::Turn;
use super::turn_tokens::TurnTokens;
use crate::weights::Weights;

/// The turns that have left a transcript to make room.
#[derive(Debug, Clone, Default)]
pub(crate) struct Forgotten {
    /// How many are gone for good.
    pub(crate) count: usize,
    /// Those of them that the game has yet to take. Copies of a transcript share the list.
    pub(crate) untaken: Arc<Vec<Turn>>,
    /// Those that made room for the request under way. They come back if it is cancelled.
    pub(crate) displaced: Vec<TurnTokens>,
}

impl Forgotten {
    /// The displaced turns are now gone for good.
    pub(super) fn settle(&mut self, weights: &Weights) {
        if !self.displaced.is_empty() {
            self.count = self.count.saturating_add(self.displaced.len());
            self.displaced.sort_by_cached_key(|turn| turn.number);
            Arc::make_mut(&mut self.untaken).extend(self.displaced.drain(..).map(|turn| turn.to_turn(weights)));
        }
    }

    pub(crate) fn take(&mut self) -> Vec<Turn> {
        if self.untaken.is_empty() { Vec::new() } else { Arc::unwrap_or_clone(std::mem::take(&mut self.untaken)) }
    }

    pub(super) fn clear(&mut self) {
        self.take();
        self.displaced.clear();
        self.count = 0;
    }
}
