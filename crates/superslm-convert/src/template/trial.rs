//! Tries a template in another process first.
//!
//! A template is a program. Fuel bounds nearly all that it can do, but a value that contains itself overflows any stack,
//! and no thread survives that. Rendering is deterministic, so what the trial survives is safe to do again here.

use std::io::{self, Write};
use std::path::Path;
use std::process::{Command, ExitStatus, Stdio};
use std::sync::OnceLock;

use super::{STACK_BYTES, Template};
use crate::Error;

/// The memory to which a trial's process should hold itself.
pub const MEMORY_BYTES: u64 = STACK_BYTES as u64 + (256 << 20);
/// The status of a trial whose template ran out of time.
const TOO_SLOW: i32 = 75;

static ARGUMENT: OnceLock<&str> = OnceLock::new();

/// From now on, templates are tried by running this program again with `argument`, on which it must call [`serve`].
pub fn enable(argument: &'static str) {
    ARGUMENT.get_or_init(|| argument);
}

/// Renders the template that comes on standard input, and ends the process. It succeeds even if the template is refused.
pub fn serve() -> io::Result<()> {
    let template: Template = serde_json::from_reader(io::stdin().lock())?;
    std::process::exit(if template.chat_format_here().is_some() { 0 } else { TOO_SLOW })
}

pub(super) fn check(template: &Template) -> Result<(), Error> {
    let Some(argument) = ARGUMENT.get() else { return Ok(()) };
    let program = std::env::current_exe().map_err(Error::reading(Path::new("this program")))?;
    match run(Command::new(&program).arg(argument), template).map_err(Error::reading(&program))?.code() {
        Some(0) => Ok(()),
        Some(TOO_SLOW) => Err(super::too_slow()),
        _ => Err(super::crashes()),
    }
}

fn run(command: &mut Command, template: &Template) -> io::Result<ExitStatus> {
    let input = serde_json::to_vec(template)?;
    let mut child = command.stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::null()).spawn()?;
    // If it has died, its status says so.
    _ = child.stdin.take().map(|mut pipe| pipe.write_all(&input));
    child.wait()
}
