use std::time::Duration;

/// How much work the calls that it is passed to may do between them.
///
/// ```
/// # let model = superslm::Model::load(superslm_core::synthetic::synthetic())?;
/// # let mut guards = [model.sequence().build()?, model.sequence().build()?];
/// # guards[0].ask("Hello")?;
/// let mut budget = superslm::Budget::time(std::time::Duration::from_millis(2)).and_layers(8);
/// for guard in &mut guards {
///     guard.step(&mut budget)?;
/// }
/// assert!(budget.is_spent());
/// # Ok::<(), superslm::Error>(())
/// ```
///
/// Make one for each frame. A fresh budget always makes progress, and a spent one does nothing. The one exception is
/// that a sequence which nobody waits for leaves a time budget unspent while another of its model is being stepped for
/// a request. The budget never changes what the model says.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Budget {
    pub(super) units: u64,
    pub(super) time: Option<Duration>,
    /// Whether it has yet to buy any work.
    pub(super) is_fresh: bool,
}

impl Budget {
    /// Allows this much time inside the calls. Time between them is free.
    ///
    /// The model measures what its work costs as it goes, and cuts that as finely as it must: down to 64 outputs of
    /// one matmul, which a fresh budget always buys. It stops a little short, but no call can keep to its time if the
    /// operating system takes the thread away. In a browser a call may also be late by a tick of its coarse clock.
    ///
    /// On a GPU it bounds the time that the device spends on what a call submits, as its timestamps have measured it.
    /// A delay that every submission has, such as a turn of the game's own drawing, is not counted.
    pub fn time(limit: Duration) -> Self {
        Self { time: Some(limit), ..Self::unlimited() }
    }

    /// Allows `count` layer units, or one if `count` is zero.
    ///
    /// A unit is one layer, or a slice of the output head as large as a layer, over at most 32 tokens. Only a
    /// batch that a call without this limit began can have more. For an
    /// [`Embedder`](crate::Embedder) it is one layer too, or a search of 1,024 passages. A token of a
    /// reply costs [`Model::units_per_token`](crate::Model::units_per_token), or nothing if it was
    /// [drafted](crate::ModelBuilder::speculate). The same calls make the same progress on every CPU. On a GPU
    /// the budget bounds the work that a call submits.
    pub fn layers(count: usize) -> Self {
        Self::unlimited().and_layers(count)
    }

    /// Allows all the work there is.
    pub fn unlimited() -> Self {
        Self { units: u64::MAX, time: None, is_fresh: true }
    }

    /// Adds a limit in [layer units](Self::layers). Whichever limit is reached first spends the budget.
    #[must_use]
    pub fn and_layers(self, count: usize) -> Self {
        Self { units: self.units.min(count.max(1) as u64), ..self }
    }

    pub(super) fn is_unlimited(&self) -> bool {
        // Drawing it down never takes half.
        self.time.is_none() && self.units > u64::MAX / 2
    }

    pub(crate) fn is_timed(&self) -> bool {
        self.time.is_some()
    }

    /// Lets `work` spend up to half of it. If it was fresh, it still owes the next call some progress.
    pub(crate) fn lend_half(&mut self, work: impl FnOnce(&mut Self) -> Step) -> Step {
        let half = Self { units: self.units - self.units / 2, time: self.time.map(|time| time / 2), ..*self };
        let mut left = half.clone();
        let step = work(&mut left);
        self.units -= half.units - left.units;
        self.time = self.time.zip(half.time).zip(left.time).map(|((whole, half), left)| whole - half + left);
        step
    }

    /// Whether nothing is left.
    pub fn is_spent(&self) -> bool {
        self.units == 0 || (self.time == Some(Duration::ZERO) && !self.is_fresh)
    }
}

/// Why [`step`](crate::Sequence::step) returned.
///
/// ```
/// # let model = superslm::Model::load(superslm_core::synthetic::synthetic())?;
/// # let mut mara = model.sequence().build()?;
/// # mara.ask(superslm::Request::new("Hello").max_tokens(2))?;
/// while mara.step(&mut superslm::Budget::layers(8))?.is_working() {
///     // The rest of the frame.
/// }
/// # Ok::<(), superslm::Error>(())
/// ```
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Step {
    /// No work that was asked for is left. Unless this call has finished a reply, a feed or a save, nothing is left to
    /// prepare for the next request either.
    Done,
    /// The budget is spent.
    OutOfBudget,
    /// Nothing more can be done until the GPU or the background threads have finished their work, or another thread its
    /// step on a prefix. Step again next frame, or [`wait`](crate::Sequence::wait).
    InFlight,
}

impl Step {
    /// Whether there is more to do.
    pub fn is_working(self) -> bool {
        self != Self::Done
    }
}
