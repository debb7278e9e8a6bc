//! Counts a sequence's clamped values, so that the counts do not depend on how its work was sliced or repeated.
//!
//! The backend's counts are cleared when the forward pass reaches the first token that is not counted yet, and are
//! added here when outputs are delivered. So a token that is only prefilled again, as after a restore, is not counted
//! twice.

use superslm_core::Saturation;

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(crate) struct SaturationCounts {
    pub(crate) total: Saturation,
    /// How many of the first tokens the total covers.
    pub(crate) tokens: usize,
}

#[derive(Debug, Clone, Copy, Default)]
pub(crate) struct SaturationCounter {
    pub(crate) counts: SaturationCounts,
    /// Whether the backend's counts may include work that was thrown away, or lack work that was done elsewhere.
    pub(super) has_strays: bool,
}
