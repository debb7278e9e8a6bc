//! Guards the files that commands write.

use std::path::{Path, PathBuf};
use std::sync::{Mutex, MutexGuard, Once, PoisonError};

use anyhow::{Context, Result, ensure};
use superslm_convert::partial;

/// The status of a process that Ctrl-C ended.
const INTERRUPTED: i32 = 130;

static OUTPUTS: Mutex<Vec<PathBuf>> = Mutex::new(Vec::new());

fn outputs() -> MutexGuard<'static, Vec<PathBuf>> {
    OUTPUTS.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Checks, before any long work, that `output` can be written and is none of `inputs`. From then on, an interruption
/// leaves no part of it behind.
pub(crate) fn prepare(output: &Path, inputs: &[&Path]) -> Result<()> {
    static HANDLER: Once = Once::new();

    partial::check(output).with_context(|| format!("cannot write {}", output.display()))?;
    let is_input = output
        .canonicalize()
        .is_ok_and(|real| inputs.iter().any(|input| input.canonicalize().is_ok_and(|input| input == real)));
    ensure!(!is_input, "{} is an input of this command: choose another output", output.display());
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
