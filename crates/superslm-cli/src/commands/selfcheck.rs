use std::io::{self, Write};

use anyhow::{Result, ensure};
use superslm::plumbing::{self, GpuOptions};
use superslm::{Backend, GpuDevice, Kernel, Model, ModelBuilder};

const WHOLE: usize = usize::MAX;

/// Goes on after its reader has left, so that a closed pipe cannot hide a failure.
struct Report<'a> {
    out: &'a mut dyn Write,
    written: io::Result<()>,
    failures: usize,
}

impl Report<'_> {
    fn line(&mut self, text: impl std::fmt::Display) {
        if self.written.is_ok() {
            self.written = writeln!(self.out, "{text}");
        }
    }

    fn check(&mut self, setting: &str, builder: ModelBuilder, units: usize) {
        let outcome = plumbing::selfcheck(builder, units);
        self.failures += usize::from(outcome.is_err());
        let verdict = outcome.map_or_else(|error| format!("FAILED: {error}"), |()| "ok".to_owned());
        self.line(format_args!("  {setting:<36}{verdict}"));
    }
}

pub(crate) fn execute(out: &mut impl Write) -> Result<()> {
    let mut report = Report { out, written: Ok(()), failures: 0 };
    for &kernel in Kernel::ALL {
        if Kernel::available().any(|available| available == kernel) {
            report.line(kernel);
            report.check("1 thread, whole", Model::builder().kernel(kernel), WHOLE);
            report.check("3 threads, a layer a call", Model::builder().kernel(kernel).threads(3), 1);
        } else {
            report.line(format_args!("{kernel}: not on this CPU"));
        }
    }
    let devices = GpuDevice::list();
    if devices.is_empty() {
        report.line("gpu: none found");
    }
    for device in devices {
        report.line(format_args!("{device}, {} subgroups", if device.has_subgroups() { "with" } else { "without" }));
        let builder = Model::builder().backend(Backend::Device(device));
        let plain = GpuOptions { packed_dots: false, subgroups: false, ..GpuOptions::default() };
        report.check("whole", builder.clone(), WHOLE);
        report.check("head on the host, a layer a call", builder.clone().head_on_host(true), 1);
        report.check("no optional features", builder.gpu_options(plain), WHOLE);
    }
    ensure!(report.failures == 0, "{} checks failed", report.failures);
    Ok(report.written?)
}
