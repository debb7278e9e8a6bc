use crate::Saturation;

/// A reader's saturation counts, kept so that they do not depend on how its work was sliced or repeated.
///
/// The backend's counts are cleared when reading reaches the first token that is not counted yet, and added here when
/// results are delivered. So a token that is only read again, as after a restore, is not counted twice.
#[derive(Debug, Clone, Copy, Default)]
pub(crate) struct Counts {
    pub(crate) total: Saturation,
    /// How many of the first tokens the total covers.
    pub(crate) tokens: usize,
}
