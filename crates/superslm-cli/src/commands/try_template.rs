//! The process in which a chat template is tried, so that it cannot bring the command down.

use anyhow::Result;
use superslm_convert::trial;

pub(crate) const NAME: &str = "try-template";

/// Windows has no `setrlimit`.
#[cfg(windows)]
#[global_allocator]
static HEAP: cap::Cap<std::alloc::System> = cap::Cap::new(std::alloc::System, usize::MAX);

pub(crate) fn execute() -> Result<()> {
    #[cfg(windows)]
    let _ = HEAP.set_limit(trial::MEMORY_BYTES as usize);
    #[cfg(unix)]
    {
        use rustix::process::{Resource, Rlimit, setrlimit};

        // Where a limit cannot be set, the template's fuel and its time still hold.
        for (resource, most) in [(Resource::Data, trial::MEMORY_BYTES), (Resource::Core, 0)] {
            _ = setrlimit(resource, Rlimit { current: Some(most), maximum: Some(most) });
        }
    }
    Ok(trial::serve()?)
}
