//! Where a model runs: its backend and its threads.

use std::mem::MaybeUninit;

use superslm::{Backend, Model, ModelBuilder};

use crate::arguments::{item, result, unknown};
use crate::arrays::SslmText;
use crate::gpu;
use crate::job_system::{Host, SslmJobSystem};
use crate::options::{self, With};
use crate::status::{Failure, Result, SslmStatus, guard};

/// One of the SSLM_BACKEND constants. It never changes what a model says.
pub type SslmBackend = u32;
/// On the CPU.
pub const SSLM_BACKEND_CPU: SslmBackend = 0;
/// On a GPU. Opening fails if none works.
pub const SSLM_BACKEND_GPU: SslmBackend = 1;
/// On a graphics card if one works, and otherwise on the CPU.
pub const SSLM_BACKEND_GPU_OR_CPU: SslmBackend = 2;

/// An opened model file, on its backend.
pub struct SslmModel(pub Model);

/// How a model or an embedder runs. No field changes what it says.
#[repr(C)]
pub struct SslmModelOptions<'a> {
    /// The sizeof this struct.
    size: usize,
    /// The default is the CPU.
    backend: SslmBackend,
    /// Runs the model between steps too, on low-priority threads of its own. A step then only collects the results.
    background: bool,
    /// Turns off speculative decoding. Peers in a lockstep game must agree on it.
    never_speculate: bool,
    /// From 1, the default, to 64. It counts the thread that steps, unless the model runs in the background.
    threads: usize,
    /// Optional. The threads are then borrowed from this. It cannot go with `background`.
    job_system: *const SslmJobSystem,
    /// Optional. A much smaller model with the same tokens, which makes this one faster.
    draft_model: Option<&'a SslmModel>,
    /// Optional. For a GPU backend, points to an index as for sslm_gpu_name. The default is the best that works.
    gpu: Option<&'a usize>,
}

/// # Safety
///
/// `options` is null, or as the header demands.
pub unsafe fn builder(options: *const SslmModelOptions<'_>) -> Result<ModelBuilder> {
    // SAFETY: both are structs of options, which the caller vouches for.
    let (options, job_system) = unsafe {
        let options = options::read(options, "options")?;
        let job_system = (!options.job_system.is_null()).then(|| options::read(options.job_system, "job_system"));
        (options, job_system.transpose()?)
    };
    let (host, threads) = (job_system.map(Host::new), options.threads.max(1));
    let builder = Model::builder().backend(backend(options.backend, options.gpu.copied())?);
    let builder = builder.speculate(!options.never_speculate);
    let builder = builder.with(options.draft_model, |builder, draft| builder.draft_model(&draft.0));
    match (host, options.background) {
        (Some(_), true) => Err(Failure::invalid("`job_system` cannot be used with `background`")),
        (Some(host), false) => host.lend(builder, threads),
        (None, true) => Ok(builder.background(threads)),
        (None, false) => Ok(builder.threads(threads)),
    }
}

fn backend(kind: SslmBackend, gpu: Option<usize>) -> Result<Backend> {
    match kind {
        SSLM_BACKEND_CPU => Ok(Backend::Cpu),
        SSLM_BACKEND_GPU => gpu::only(gpu),
        SSLM_BACKEND_GPU_OR_CPU => Ok(gpu::or_cpu(gpu)),
        _ => Err(unknown("backend", kind)),
    }
}

/// Counts the GPUs that can run a model, which are none if the library was built without its GPU backend. Blocks.
#[unsafe(no_mangle)]
pub extern "C" fn sslm_gpu_count(count: Option<&mut MaybeUninit<usize>>) -> SslmStatus {
    guard(|| result(count, "count").map(|count| *count = gpu::names().len()))
}

/// Describes one of them. The best has the index 0. Blocks.
#[unsafe(no_mangle)]
pub extern "C" fn sslm_gpu_name(index: usize, name: Option<&mut MaybeUninit<SslmText>>) -> SslmStatus {
    guard(|| {
        let name = result(name, "name")?;
        *name = item(&gpu::names(), index)?.as_str().into();
        Ok(())
    })
}

/// Checks that this machine computes the same results as every other, by running a small built-in model. `options` is
/// optional: pass those with which you will open your model. Blocks.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sslm_selfcheck(options: *const SslmModelOptions<'_>) -> SslmStatus {
    // SAFETY: the caller keeps the header's rules.
    guard(|| Ok(unsafe { builder(options) }?.selfcheck()?))
}
