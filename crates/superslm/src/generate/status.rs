/// What a [`Sequence`](crate::Sequence) or a [`Prefix`](crate::Prefix) is doing.
///
/// ```
/// use superslm::{Budget, Status};
///
/// # let model = superslm::Model::load(superslm_core::synthetic::synthetic())?;
/// # let mut mara = model.sequence().build()?;
/// mara.ask("Can you mend this sword?")?;
/// mara.step(&mut Budget::layers(1))?;
/// if let Status::Reading { done, total, .. } = mara.status() {
///     println!("listening: {done} of {total}");
/// }
/// # Ok::<(), superslm::Error>(())
/// ```
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Status {
    /// It has no work that was asked for. Steps may still prepare it for the next request.
    Idle,
    /// It is searching what it [knows](crate::SequenceBuilder::knows) and remembers, before it reads a request.
    Recalling,
    /// It is prefilling a prompt, a prefix, tokens that it was fed, or its history again, or it is copying in a full
    /// save.
    #[non_exhaustive]
    Reading {
        /// Tokens prefilled so far.
        done: usize,
        /// Tokens to prefill in all.
        total: usize,
    },
    /// It is [thinking](crate::Request::think), before a reply.
    Thinking,
    /// It is writing a reply.
    Replying,
    /// A reply waits for [`take_reply`](crate::Sequence::take_reply).
    Finished,
    /// It has no work but a [full save](crate::Sequence::request_full_save).
    Saving,
    /// Its work in a [`Cast`](crate::Cast) failed, and waits for [`take_error`](crate::Sequence::take_error).
    Failed,
}

impl Status {
    /// Whether [`step`](crate::Sequence::step) has work to do that was asked for.
    pub fn is_working(self) -> bool {
        matches!(self, Self::Recalling | Self::Reading { .. } | Self::Thinking | Self::Replying | Self::Saving)
    }
}
