use crate::error::{Error, in_range};

pub(crate) const MAX_STOPS: usize = 64;
const MAX_STOP_BYTES: usize = 256;

/// What ends a reply, besides the model.
#[derive(Debug, Clone, Default)]
pub(crate) struct Ending {
    pub(crate) max_tokens: Option<usize>,
    pub(crate) stops: Vec<String>,
}

impl Ending {
    pub(crate) fn check(&self) -> Result<(), Error> {
        in_range("the number of stop strings", self.stops.len(), 0, MAX_STOPS)?;
        for stop in &self.stops {
            in_range("a stop string's size in bytes", stop.len(), 1, MAX_STOP_BYTES)?;
        }
        Ok(())
    }
}
