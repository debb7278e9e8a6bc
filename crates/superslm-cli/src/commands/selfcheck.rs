use std::io::Write;

use anyhow::{Result, ensure};
use superslm::{Kernel, Model, plumbing};

pub(crate) fn execute(out: &mut impl Write) -> Result<()> {
    let (mut report, mut failures) = (Vec::new(), 0);
    for &kernel in Kernel::ALL {
        if !Kernel::available().any(|available| available == kernel) {
            writeln!(report, "{kernel:<8}not on this CPU")?;
            continue;
        }
        for (setting, threads, units) in [("1 thread, whole", 1, usize::MAX), ("3 threads, a layer a call", 3, 1)] {
            let outcome = plumbing::selfcheck(Model::builder().kernel(kernel).threads(threads), units);
            failures += usize::from(outcome.is_err());
            let verdict = outcome.map_or_else(|error| format!("FAILED: {error}"), |()| "ok".to_owned());
            writeln!(report, "{kernel:<8}{setting:<27}{verdict}")?;
        }
    }
    // A closed pipe must not hide a failure.
    let written = out.write_all(&report);
    ensure!(failures == 0, "{failures} checks failed");
    Ok(written?)
}
