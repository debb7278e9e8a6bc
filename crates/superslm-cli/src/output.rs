//! Guards the files that commands write.

use std::io::Write;
use std::path::{Path, PathBuf};
use std::sync::{Mutex, MutexGuard, Once, OnceLock, PoisonError};

use anyhow::{Context, Result};
use superslm_convert::{inputs, partial};

/// The status of a process that Ctrl-C ended.
const INTERRUPTED: i32 = 130;

/// The file that the user asked for.
static CLAIMED: OnceLock<PathBuf> = OnceLock::new();
/// That, and any in the cache.
static OUTPUTS: Mutex<Vec<PathBuf>> = Mutex::new(Vec::new());

fn outputs() -> MutexGuard<'static, Vec<PathBuf>> {
    OUTPUTS.lock().unwrap_or_else(PoisonError::into_inner)
}

/// As [`prepare`], for the file that the user asked for. It comes before any input is opened.
pub(crate) fn claim(output: &Path) -> Result<()> {
    CLAIMED.get_or_init(|| output.to_owned());
    prepare(output)
}

/// Whatever opens an input calls this, which refuses a file or a checkpoint's folder that the output would overwrite.
pub(crate) fn protect(input: &Path) -> Result<()> {
    let Some(output) = CLAIMED.get() else { return Ok(()) };
    inputs::protect(input, output).with_context(|| format!("cannot write {}", output.display()))
}

/// Writes the whole file, or none of it.
pub(crate) fn write(output: &Path, bytes: &[u8]) -> Result<u64> {
    let written = partial::create(output).and_then(|file| {
        let (mut file, temporary) = file.into_parts();
        file.write_all(bytes).and_then(|()| partial::keep(file, temporary, output))
    });
    written.with_context(|| format!("cannot write {}", output.display()))
}

/// Checks, before any long work, that `output` can be written. From then on, an interruption leaves no part of it behind.
pub(crate) fn prepare(output: &Path) -> Result<()> {
    static HANDLER: Once = Once::new();

    partial::check(output).with_context(|| format!("cannot write {}", output.display()))?;
    outputs().push(output.to_owned());
    HANDLER.call_once(|| {
        // This takes none of its signals if one is being ignored, as a hang-up is under `nohup`.
        if ctrlc::try_set_handler(interrupted).is_err() {
            #[cfg(unix)]
            handle_all_but_hang_up();
        }
    });
    Ok(())
}

#[cfg(unix)]
fn handle_all_but_hang_up() {
    use signal_hook::consts::{SIGINT, SIGTERM};

    if let Ok(mut signals) = signal_hook::iterator::Signals::new([SIGINT, SIGTERM]) {
        std::thread::spawn(move || signals.forever().for_each(|_| interrupted()));
    }
}

fn interrupted() {
    outputs().iter().for_each(|output| partial::remove(output));
    std::process::exit(INTERRUPTED);
}
