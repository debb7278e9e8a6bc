use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;

use superslm_core::{Batch, MAX_BATCH, Site};

use crate::Cpu;

/// One operation's clamps at one site, by segment.
///
/// They reach the sequences only once the operation has succeeded, so that repeating it counts nothing twice.
pub(super) struct Tally([AtomicU32; MAX_BATCH]);

impl Default for Tally {
    fn default() -> Self {
        Self([const { AtomicU32::new(0) }; MAX_BATCH])
    }
}

impl Tally {
    #[inline]
    pub(super) fn add(&self, segment: usize, clamps: u32) {
        if clamps > 0 {
            self.0[segment].fetch_add(clamps, Relaxed);
        }
    }

    pub(super) fn commit(self, site: Site, batch: Batch<'_, '_, Cpu>) {
        for (segment, clamps) in batch.iter_mut().zip(self.0) {
            segment.output_buffer.saturation.record(site, clamps.into_inner().into());
        }
    }
}
