use std::env::consts;
use std::fmt::Display;
use std::io::{self, Write};

use anyhow::{Result, ensure};
use clap::Args;
use serde_json::{Value, json};
use superslm::{Backend, GpuDevice, Kernel, Model, ModelBuilder};
use superslm_format::hex;
use superslm_gpu::Options as GpuOptions;
use sysinfo::{CpuRefreshKind, RefreshKind, System};

const WHOLE: usize = usize::MAX;

#[derive(Args)]
pub(crate) struct Selfcheck {
    /// Prints a report to send in: the CPU, each tier, each GPU and its driver, and the digests that they gave
    #[arg(long)]
    json: bool,
}

/// Goes on after its reader has left, so that a closed pipe cannot hide a failure.
pub(super) struct Checker<'a> {
    out: &'a mut dyn Write,
    pub(super) written: io::Result<()>,
    pub(super) failures: usize,
}

impl Selfcheck {
    pub(crate) fn execute(self, out: &mut impl Write) -> Result<()> {
        let lines: &mut dyn Write = if self.json { &mut io::sink() } else { out };
        let mut checker = Checker::new(lines);
        checker.line(format_args!("{}, {} {}", cpu_name(), consts::ARCH, consts::OS));
        let tiers: Vec<_> = Kernel::available().map(|kernel| checker.tier(kernel)).collect();
        let gpus: Vec<_> = GpuDevice::list().into_iter().map(|device| checker.gpu(device)).collect();
        if gpus.is_empty() {
            checker.line("gpu: none found");
        }
        let Checker { mut written, failures, .. } = checker;
        if self.json {
            let mut report = describe_machine();
            (report["passed"], report["tiers"], report["gpus"]) = ((failures == 0).into(), tiers.into(), gpus.into());
            written = writeln!(out, "{report:#}");
        }
        ensure!(failures == 0, "{failures} checks failed");
        Ok(written?)
    }
}

impl<'a> Checker<'a> {
    pub(super) fn new(out: &'a mut dyn Write) -> Self {
        Self { out, written: Ok(()), failures: 0 }
    }

    /// Counts and shows a failure, and gives its message for a report.
    pub(super) fn fail(&mut self, what: &str, error: impl Display) -> Value {
        self.failures += 1;
        self.line(format_args!("  {what:<36}FAILED: {error}"));
        error.to_string().into()
    }

    pub(super) fn line(&mut self, text: impl Display) {
        if self.written.is_ok() {
            self.written = writeln!(self.out, "{text}");
        }
    }

    fn tier(&mut self, kernel: Kernel) -> Value {
        self.line(kernel);
        let builder = Model::builder().kernel(kernel);
        let checks = [
            self.check("1 thread, whole", &builder, WHOLE),
            self.check("3 threads, a layer a call", &builder.threads(3), 1),
        ];
        json!({"name": kernel.name(), "checks": checks})
    }

    pub(super) fn gpu(&mut self, device: GpuDevice) -> Value {
        self.line(format_args!("{device}, {} subgroups", if device.has_subgroups() { "with" } else { "without" }));
        let builder = Model::builder().backend(Backend::Device(device.clone()));
        let plain = GpuOptions { packed_dots: false, subgroups: false, ..GpuOptions::default() };
        let checks = [
            self.check("whole", &builder, WHOLE),
            self.check("head on the host, a layer a call", &builder.clone().head_on_host(true), 1),
            self.check("no optional features", &builder.gpu_options(plain), WHOLE),
        ];
        json!({
            "adapter": device.name(), "api": device.api().to_string(), "driver": device.driver(),
            "vendor_id": device.vendor_id(), "device_id": device.device_id(),
            "software": device.is_software(), "subgroups": device.has_subgroups(), "checks": checks,
        })
    }

    fn check(&mut self, setting: &str, builder: &ModelBuilder, units: usize) -> Value {
        let mut digests = Vec::new();
        let error = superslm::verify::selfcheck(builder, units, &mut digests).err().map(|error| error.to_string());
        match &error {
            Some(error) => _ = self.fail(setting, error),
            None => self.line(format_args!("  {setting:<36}ok")),
        }
        let digests: Vec<_> = digests.iter().map(hex).collect();
        json!({"setting": setting, "passed": error.is_none(), "error": error, "digests": digests})
    }
}

/// The start of a report.
pub(super) fn describe_machine() -> Value {
    let os = System::long_os_version().unwrap_or_else(|| consts::OS.to_owned());
    json!({"version": env!("CARGO_PKG_VERSION"), "passed": false, "os": os, "arch": consts::ARCH, "cpu": cpu_name()})
}

fn cpu_name() -> String {
    let system = System::new_with_specifics(RefreshKind::nothing().with_cpu(CpuRefreshKind::nothing()));
    let name = system.cpus().first().map(|cpu| cpu.brand().trim()).filter(|name| !name.is_empty());
    name.unwrap_or("unknown CPU").to_owned()
}
