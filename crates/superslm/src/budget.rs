/// How much work the calls that it is passed to may do between them.
///
/// Make one for each frame. A fresh budget always makes progress, and a spent one does nothing. The budget never
/// changes what the model says.
///
/// ```
/// # let model = superslm::Model::load(superslm::plumbing::synthetic())?;
/// # let mut cast = [model.sequence().build()?, model.sequence().build()?];
/// # cast[0].ask("Hello")?;
/// let mut budget = superslm::Budget::layers(8);
/// for character in &mut cast {
///     character.step(&mut budget)?;
/// }
/// assert!(budget.is_spent());
/// # Ok::<(), superslm::Error>(())
/// ```
#[derive(Debug, Clone)]
pub struct Budget {
    pub(crate) units: u64,
}

impl Budget {
    /// Allows `count` layer units, or one if `count` is zero.
    ///
    /// A unit is one layer, or a slice of the output head as large as a layer, over at most 32 tokens. A token of a
    /// reply costs [`Model::units_per_token`](crate::Model::units_per_token). The same calls make the same progress
    /// on every CPU. On a GPU the budget bounds the work that a call submits.
    pub fn layers(count: usize) -> Self {
        Self { units: count.max(1) as u64 }
    }

    /// Allows all the work there is.
    pub fn unlimited() -> Self {
        Self { units: u64::MAX }
    }

    /// Whether nothing is left.
    pub fn is_spent(&self) -> bool {
        self.units == 0
    }
}
