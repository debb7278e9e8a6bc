//! Checks and measures one graphics card, for a report to send in.

use std::collections::BTreeMap;
use std::io::Write;
use std::path::PathBuf;
use std::time::Instant;

use anyhow::{Context, Result, ensure};
use clap::Args;
use serde_json::{Value, json};
use superslm::{Backend, Budget, Error, GpuDevice, Model};
use superslm_core::lock;
use superslm_core::synthetic::{QWEN_500M, SYNTHETIC, random_model, random_packed_model};
use superslm_gpu::Options as GpuOptions;

use super::selfcheck::{Checker, describe_machine};
use crate::engine::numbered_gpu;
use crate::frames::Frames;
use crate::workload::{Pace, Workload, weight_bytes};

/// The speakers of the cast that is timed.
const CAST: usize = 4;

#[derive(Args)]
pub(crate) struct Certify {
    /// Which GPU, as `superslm devices` numbers them
    #[arg(long, value_name = "N", default_value_t = 0)]
    device: usize,
    /// The report to write
    #[arg(short, long, value_name = "FILE", default_value = "superslm-card.json")]
    output: PathBuf,
}

impl Certify {
    pub(crate) fn execute(self, out: &mut impl Write) -> Result<()> {
        crate::output::claim(&self.output)?;
        let (device, mut checker, mut report) = (numbered_gpu(self.device)?, Checker::new(out), describe_machine());
        report["gpu"] = checker.gpu(device.clone());
        // A report of a card that fails is the more useful, so a failure does not end the run.
        let bandwidth = superslm_gpu::bandwidth(&device).map(|bytes| bytes as f64).map_err(Error::from);
        report["bandwidth_bytes_per_s"] = bandwidth.as_ref().ok().copied().into();
        match &bandwidth {
            Ok(bytes) => checker.line(format_args!("  memory is read at {:.1} GB/s", bytes / 1e9)),
            Err(error) => report["bandwidth_error"] = checker.fail("bandwidth", error),
        }
        for (weights, is_packed) in [("int8", false), ("int4", true)] {
            report[weights] = match measure(&device, is_packed, bandwidth.as_ref().ok().copied()) {
                Ok((summary, figures)) => {
                    checker.line(format_args!("  {weights}: {summary}"));
                    figures
                }
                Err(error) => json!({"error": checker.fail(weights, format_args!("{error:#}"))}),
            };
        }
        report["passed"] = (checker.failures == 0).into();
        crate::output::write(&self.output, format!("{report:#}\n").as_bytes())?;
        checker.line(format_args!("wrote {}", self.output.display()));
        ensure!(checker.failures == 0, "{} checks failed", checker.failures);
        Ok(checker.written?)
    }
}

/// Gives a line for the user, and the figures.
fn measure(device: &GpuDevice, is_packed: bool, bandwidth: Option<f64>) -> Result<(String, Value)> {
    // A software driver would take many minutes over a model of a real size.
    let (shape, config, [prompt, reply]) =
        if device.is_software() { ("tiny", SYNTHETIC, [64, 4]) } else { ("qwen2.5-0.5b", QWEN_500M, [512, 128]) };
    let (options, file) =
        (GpuOptions::default(), if is_packed { random_packed_model(&config) } else { random_model(&config) });
    let (instruments, start) = (&*options.instruments.clone(), Instant::now());
    let model = &Model::builder().backend(Backend::Device(device.clone())).gpu_options(options).load(file)?;
    let opening = start.elapsed().as_secs_f64();

    let (workload, frames) =
        (Workload { model, adapter: None, depth: 0, instruments }, &mut Frames::new(Budget::unlimited(), None));
    workload.warm_up(frames)?;
    let (prefill, decode) = (workload.prefill(prompt, frames)?, workload.reply(1, reply, frames)?);
    let cast = workload.reply(CAST, reply, frames)?;
    let share = bandwidth.map(|bandwidth| decode.tokens_a_second * weight_bytes(model, true) as f64 / bandwidth);

    let mut profile = |work: &dyn Fn(&mut Frames) -> Result<Pace>| -> Result<Vec<Value>> {
        *lock(&instruments.profile) = Some(BTreeMap::new());
        work(frames)?;
        let kernels = lock(&instruments.profile).take().context("the profile is gone")?.into_iter();
        let entry = |(kernel, (count, time)): (_, (u64, std::time::Duration))| json!({"kernel": kernel, "dispatches": count, "mean_us": time.as_secs_f64() * 1e6 / count as f64});
        Ok(kernels.map(entry).collect())
    };
    let figures = json!({
        "shape": shape, "open_s": opening, "prefill_tps": prefill.tokens_a_second, "decode_tps": decode.tokens_a_second,
        "cast_of_4_tps": cast.tokens_a_second, "share_of_bandwidth": share,
        "dispatches_per_token": decode.dispatches, "readback_bytes_per_token": decode.readback_bytes,
        "prefill_kernels": profile(&|frames| workload.prefill(prompt, frames))?,
        "decode_kernels": profile(&|frames| workload.reply(1, reply, frames))?,
    });
    let (prefill, decode) = (prefill.tokens_a_second, decode.tokens_a_second);
    let share = share.map_or_else(String::new, |share| format!(", at {:.0}% of the memory's speed", 100.0 * share));
    Ok((format!("the {shape} shape prefills {prefill:.0} tokens/s, and decodes {decode:.0}{share}"), figures))
}
