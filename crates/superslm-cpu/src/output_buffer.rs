use std::ops::Range;

use superslm_core::{Delivery, MAX_TOP_K, Saturation, TokenLogit, top_k};
use superslm_format::ModelFile;

use crate::aligned::Aligned;

/// One sequence's results.
#[derive(Debug, Default)]
pub struct OutputBuffer {
    pub(crate) values: Aligned<i32>,
    pub(crate) saturation: Saturation,
}

impl OutputBuffer {
    /// Sets its saturation counts to zero.
    pub fn clear_counts(&mut self) {
        self.saturation = Saturation::default();
    }

    /// What it holds.
    pub fn delivery(&self) -> Delivery<'_> {
        Delivery { values: &self.values, saturation: &self.saturation }
    }

    /// Replaces the logits in `slots` with their top `k`. Earlier slots must have had theirs replaced.
    pub fn keep_top_k(&mut self, file: &ModelFile, k: usize, slots: Range<usize>) {
        let best = &mut [TokenLogit::default(); MAX_TOP_K][..k];
        for slot in slots {
            top_k(&self.values[slot * file.config().vocabulary..][..file.token_count()], best);
            self.values[slot * 2 * k..][..2 * k].copy_from_slice(bytemuck::cast_slice(best));
        }
    }
}
