#[cfg(feature = "gpu")]
use superslm_gpu::GpuDevice;

/// Where a model runs. It never changes what the model says.
///
/// ```
/// # let bytes = superslm_core::synthetic::synthetic();
/// let builder = superslm::Model::builder();
/// #[cfg(feature = "gpu")]
/// let builder = builder.backend(superslm::Backend::GpuOrCpu);
/// let model = builder.load(bytes)?;
/// # Ok::<(), superslm::Error>(())
/// ```
#[derive(Debug, Clone, Default)]
#[non_exhaustive]
pub enum Backend {
    /// On the CPU.
    #[default]
    Cpu,
    /// On the first of [`GpuDevice::list`] that works, which is a software driver only if there is no card. Opening
    /// fails if none works.
    #[cfg(feature = "gpu")]
    Gpu,
    /// On the best graphics card that works, and on the CPU if there is none: the choice for a game that
    /// ships. It never takes a software driver. [`Model::fallback_reason`](crate::Model::fallback_reason) tells why it
    /// fell back.
    #[cfg(feature = "gpu")]
    GpuOrCpu,
    /// On this device. Opening fails if it cannot.
    #[cfg(feature = "gpu")]
    Device(GpuDevice),
    /// On this device if it works, and otherwise on the CPU.
    #[cfg(feature = "gpu")]
    DeviceOrCpu(GpuDevice),
}
