//! What tests need from the machine, and how long they may take on it.

use std::io::Write;
use std::sync::OnceLock;

use superslm::GpuDevice;

/// Says that this test cannot run. In CI that is a failure.
pub fn skip(reason: &str) {
    assert!(std::env::var_os("CI").is_none(), "{reason}");
    // Straight to stderr, since the harness hides what a passing test prints.
    let test = std::thread::current().name().unwrap_or_default().to_owned();
    std::io::stderr().write_all(format!("\n*** SKIPPED {test}: {reason} ***\n").as_bytes()).unwrap();
}

/// The best GPU, which may be a software driver. If there is none, CI fails and anyone else is told.
pub fn gpu() -> Option<GpuDevice> {
    static BEST: OnceLock<Option<GpuDevice>> = OnceLock::new();
    let best = BEST.get_or_init(|| GpuDevice::list().into_iter().next());
    if best.is_none() {
        skip("no GPU driver was found; on Debian, install mesa-vulkan-drivers");
    }
    best.clone()
}

/// A long sweep takes one in so many of its cases. `.ci/full` sets `THOROUGH`, which takes them all.
pub fn stride() -> usize {
    if std::env::var_os("THOROUGH").is_some() { 1 } else { 3 }
}
