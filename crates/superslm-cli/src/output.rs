//! Guards the files that commands write.

use std::path::{Path, PathBuf};
use std::sync::{Mutex, Once, PoisonError};

use anyhow::{Context, Result, ensure};
use superslm_convert::partial;

/// The status of a process that Ctrl-C ended.
const INTERRUPTED: i32 = 130;

static OUTPUTS: Mutex<Vec<PathBuf>> = Mutex::new(Vec::new());

/// Checks, before any long work, that `output` can be written and is none of `inputs`. From then on, an interruption
/// leaves no part of it behind.
pub(crate) fn prepare(output: &Path, inputs: &[&Path]) -> Result<()> {
    static HANDLER: Once = Once::new();
    let outputs = || OUTPUTS.lock().unwrap_or_else(PoisonError::into_inner);

    partial::check(output).with_context(|| format!("cannot write {}", output.display()))?;
    let is_input = output
        .canonicalize()
        .is_ok_and(|real| inputs.iter().any(|input| input.canonicalize().is_ok_and(|input| input == real)));
    ensure!(!is_input, "{} is an input of this command: choose another output", output.display());
    outputs().push(output.to_owned());
    // This fails if a signal is being ignored, as under `nohup`; it then stays so.
    HANDLER.call_once(|| {
        _ = ctrlc::try_set_handler(move || {
            outputs().iter().for_each(|output| partial::remove(output));
            std::process::exit(INTERRUPTED);
        });
    });
    Ok(())
}
