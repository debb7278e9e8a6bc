//! The level beneath replies: tokens in, logits or hidden states out.

use superslm_core::{Output, OutputValues};

use crate::error::{Error, reserve};

/// The most values that one feed may ask for, on any backend: they fit a GPU's largest buffer.
pub(crate) const MAX_RESULTS: usize = 60_000_000;

/// What to keep of tokens that are [fed](crate::Sequence::feed) to a sequence, beyond their KV cache.
///
/// ```
/// # let model = superslm::Model::load(superslm_core::synthetic::synthetic())?;
/// # let mut mara = model.sequence().build()?;
/// mara.feed("Once upon a", superslm::Keep::Hidden)?;
/// mara.flush()?;
/// assert!(mara.hidden().is_some());
/// # Ok::<(), superslm::Error>(())
/// ```
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Keep {
    /// Nothing more.
    Nothing,
    /// The logits after the last token.
    Logits,
    /// The logits after each token, 60 million values at most; feed a longer text in parts.
    AllLogits,
    /// The final hidden state of the last token, after the last norm.
    Hidden,
}

impl Keep {
    /// The output, and how many of the last `fed` tokens have one.
    pub(super) fn outputs(self, fed: usize) -> (Output, usize) {
        match self {
            Self::Nothing => (Output::None, 0),
            Self::Logits => (Output::AllLogits, 1),
            Self::AllLogits => (Output::AllLogits, fed),
            Self::Hidden => (Output::Hidden, 1),
        }
    }
}

/// The outputs of the last feed.
#[derive(Debug, Clone, Default)]
pub(crate) struct Kept {
    output: Option<Output>,
    values: Vec<i32>,
}

impl Kept {
    pub(super) fn clear(&mut self) {
        self.output = None;
        self.values.clear();
    }

    pub(super) fn reserve(&mut self, values: usize) -> Result<(), Error> {
        reserve(&mut self.values, values)
    }

    pub(super) fn fill(&mut self, output: Output, values: OutputValues<'_>) {
        self.output = Some(output);
        match values {
            OutputValues::AllLogits(values) | OutputValues::Hidden(values) => self.values.extend_from_slice(values),
            OutputValues::None | OutputValues::ListedLogits(..) | OutputValues::TopK(_) => {}
        }
    }

    pub(super) fn is_filled(&self) -> bool {
        self.output.is_some()
    }

    pub(crate) fn get(&self, output: Output) -> Option<&[i32]> {
        (self.output == Some(output)).then_some(&self.values)
    }
}
