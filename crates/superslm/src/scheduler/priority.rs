/// How large a share of a [`Cast`](crate::Cast)'s batches a sequence gets. It never changes a reply.
///
/// ```
/// # let model = superslm::Model::load(superslm_core::synthetic::synthetic())?;
/// # let mut mara = model.sequence().build()?;
/// // The player has walked up to her.
/// mara.set_priority(superslm::Priority::High);
/// # Ok::<(), superslm::Error>(())
/// ```
///
/// Beside a member who is one level higher, a sequence joins about one batch in four; two levels, one in sixteen.
/// A prefill that no request waits for, as after a restore, is done only while no other work is waiting.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[non_exhaustive]
pub enum Priority {
    /// For chatter in the background.
    Low,
    /// The default.
    #[default]
    Normal,
    /// For whoever the player is talking to.
    High,
}

impl Priority {
    pub(super) fn weight(self) -> u64 {
        1 << (2 * self as u32)
    }
}
