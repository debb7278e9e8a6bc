/// What a [`Sequence`](crate::Sequence) is doing.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum Status {
    /// It has no work.
    Idle,
    /// It is reading a prompt, or tokens that it was fed.
    #[non_exhaustive]
    Reading {
        /// Tokens read so far.
        done: usize,
        /// Tokens to read in all.
        total: usize,
    },
    /// It is writing a reply.
    Replying,
    /// A reply waits for [`take_reply`](crate::Sequence::take_reply).
    Finished,
}

impl Status {
    /// Whether [`step`](crate::Sequence::step) has work to do.
    pub fn is_working(self) -> bool {
        matches!(self, Self::Reading { .. } | Self::Replying)
    }
}

/// Why [`step`](crate::Sequence::step) returned.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum Step {
    /// No work is left.
    Done,
    /// The budget is spent.
    OutOfBudget,
    /// The GPU has work of this sequence's, and nothing more can be done until that is finished. Step again next frame,
    /// or [`wait`](crate::Sequence::wait).
    InFlight,
}

impl Step {
    /// Whether there is more to do.
    pub fn is_working(self) -> bool {
        self != Self::Done
    }
}
