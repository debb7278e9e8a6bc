//! What the command, the converter and the tests need beyond the public API. It may change in any release.

mod digests;
mod selfcheck;
mod synthetic;

#[cfg(feature = "gpu")]
pub(crate) use digests::replay_async;
pub use digests::{digests, part_name, replay};
pub use selfcheck::{selfcheck, selfcheck_run};
#[cfg(feature = "gpu")]
pub use superslm_gpu::{Instruments, Options as GpuOptions};
pub use synthetic::{SYNTHETIC, random_model, synthetic};

/// The greedy decoder's choice.
pub fn greedy(logits: &[i32]) -> u32 {
    crate::decoder::greedy(logits)
}
