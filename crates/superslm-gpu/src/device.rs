//! The devices that a machine has, and their order of preference.

use std::fmt;

use superslm_core::{BackendError, without_waiting};
use wgpu::{Backends, DeviceType, Features};

/// A graphics API.
// Devices are ranked in this order.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum GpuApi {
    /// Metal.
    Metal,
    /// Vulkan.
    Vulkan,
    /// Direct3D 12.
    // After Vulkan, since it has no dot products unless the game ships DXC, and shares its device with the game.
    Dx12,
    /// A browser's WebGPU.
    WebGpu,
    /// OpenGL.
    Gl,
}

/// A graphics card, as one API and driver offer it. It is only a description, and keeps nothing open.
///
/// ```
/// # use superslm_gpu::GpuDevice;
/// for device in GpuDevice::list() {
///     println!("{} on {}", device.name(), device.api());
/// }
/// ```
#[derive(Clone)]
pub struct GpuDevice {
    pub(crate) info: Box<wgpu::AdapterInfo>,
    pub(crate) features: Features,
    pub(crate) packed_dots: bool,
    api: GpuApi,
    /// How many cards of the same make the API lists before it.
    twins_before: usize,
}

impl GpuDevice {
    /// The devices that can run a model, best first: discrete cards, integrated ones, then software drivers. Among
    /// equals Vulkan comes before DX12. OpenGL comes after every other API's hardware.
    ///
    /// In a browser this is always empty; use [`list_async`](Self::list_async).
    pub fn list() -> Vec<Self> {
        without_waiting(Self::list_async()).unwrap_or_default()
    }

    /// As [`list`](Self::list), for a browser too.
    pub async fn list_async() -> Vec<Self> {
        let mut devices = Self::on(Backends::PRIMARY).await;
        devices.extend(Self::on(Backends::GL).await);
        devices.sort_by_key(Self::rank);
        devices
    }

    /// The device's name.
    pub fn name(&self) -> &str {
        &self.info.name
    }

    /// The PCI id of the card's maker, such as `0x10de` for NVIDIA, or 0 if the API does not tell.
    pub fn vendor_id(&self) -> u32 {
        self.info.vendor
    }

    /// The PCI id of the card's chip, or 0 if the API does not tell.
    ///
    /// With [`vendor_id`](Self::vendor_id), it recognises a card across APIs, such as the one that the game draws on.
    pub fn device_id(&self) -> u32 {
        self.info.device
    }

    /// The API through which it is used.
    pub fn api(&self) -> GpuApi {
        self.api
    }

    /// The driver's name and version, as far as it tells them.
    pub fn driver(&self) -> String {
        format!("{} {}", self.info.driver, self.info.driver_info).trim().to_owned()
    }

    /// Whether it is a driver that runs on the CPU. Those give the right bits, far more slowly than the CPU backend.
    pub fn is_software(&self) -> bool {
        self.info.device_type == DeviceType::Cpu
    }

    /// Whether the kernels use subgroups on it. A browser would need a directive for them that naga refuses.
    #[doc(hidden)]
    pub fn has_subgroups(&self) -> bool {
        cfg!(not(target_family = "wasm")) && self.features.contains(Features::SUBGROUP)
    }

    /// Finds the card again. After a reset of its driver, that gives a new adapter.
    pub(crate) async fn adapter(&self) -> Result<wgpu::Adapter, BackendError> {
        let found = adapters(self.info.backend.into(), memory_threshold(self.info.device_type, self.api)).await;
        let own = found.into_iter().filter(|(other, _)| other.is_twin_of(self)).nth(self.twins_before);
        own.map(|(_, adapter)| adapter).ok_or_else(|| BackendError::GpuUnusable(format!("{self} is no longer there")))
    }

    async fn on(backends: Backends) -> Vec<Self> {
        adapters(backends, None).await.into_iter().map(|(device, _)| device).collect()
    }

    fn is_twin_of(&self, other: &Self) -> bool {
        let [own, other] =
            [self, other].map(|device| (device.api, device.vendor_id(), device.device_id(), device.name()));
        own == other
    }

    fn rank(&self) -> (bool, bool, u8, u8) {
        rank(self.info.device_type, self.api)
    }
}

/// The devices of [`GpuDevice::list`], in turn. OpenGL is slow to start, so it is left alone until its turn comes.
#[derive(Debug)]
pub struct Candidates {
    left: Vec<GpuDevice>,
    has_asked_gl: bool,
}

impl Candidates {
    /// Asks every API but OpenGL.
    pub async fn new() -> Self {
        Self { left: GpuDevice::on(Backends::PRIMARY).await, has_asked_gl: false }
    }

    /// Leaves out what may be the same card as one that is `full`. OpenGL tells no ids, and would never refuse memory.
    pub fn avoid(&mut self, full: &GpuDevice) {
        let ids = |device: &GpuDevice| (device.vendor_id(), device.device_id());
        self.left.retain(|other| other.api != GpuApi::Gl && (other.api == full.api || ids(other) != ids(full)));
        self.has_asked_gl = true;
    }

    /// The best of those that are left.
    pub async fn take(&mut self) -> Option<GpuDevice> {
        if self.left.iter().all(GpuDevice::is_software) && !std::mem::replace(&mut self.has_asked_gl, true) {
            self.left.extend(GpuDevice::on(Backends::GL).await);
        }
        let best = (0..self.left.len()).min_by_key(|&index| self.left[index].rank())?;
        Some(self.left.remove(best))
    }
}

async fn adapters(backends: Backends, for_resource_creation: Option<u8>) -> Vec<(GpuDevice, wgpu::Adapter)> {
    let instance = wgpu::Instance::new(wgpu::InstanceDescriptor {
        backends,
        // In a debug build the default flags load validation layers, which print.
        flags: wgpu::InstanceFlags::empty(),
        memory_budget_thresholds: wgpu::MemoryBudgetThresholds { for_resource_creation, ..Default::default() },
        ..wgpu::InstanceDescriptor::new_without_display_handle()
    });
    // Outside a browser this is always so, and naga writes plain code for a driver that lacks them.
    let packed_dots =
        instance.wgsl_language_features().contains(wgpu::WgslLanguageFeatures::Packed4x8IntegerDotProduct);
    let mut usable: Vec<(GpuDevice, _)> = Vec::new();
    for adapter in instance.enumerate_adapters(backends).await {
        let info = Box::new(adapter.get_info());
        let api = match info.backend {
            wgpu::Backend::Dx12 => GpuApi::Dx12,
            wgpu::Backend::Metal => GpuApi::Metal,
            wgpu::Backend::Vulkan => GpuApi::Vulkan,
            wgpu::Backend::BrowserWebGpu => GpuApi::WebGpu,
            wgpu::Backend::Gl => GpuApi::Gl,
            wgpu::Backend::Noop => continue,
        };
        if limits(1).check_limits(&adapter.limits()) {
            let device = GpuDevice { info, features: adapter.features(), packed_dots, api, twins_before: 0 };
            let twins_before = usable.iter().filter(|(earlier, _)| earlier.is_twin_of(&device)).count();
            usable.push((GpuDevice { twins_before, ..device }, adapter));
        }
    }
    usable
}

/// The share of its allowance of memory, in percent, past which an allocation fails.
///
/// Windows pages video memory rather than refuse it, which would slow the whole game. But wgpu gives up a device that
/// is refused a step's staging memory, and only DX12 on a discrete card counts that apart from video memory.
fn memory_threshold(kind: DeviceType, api: GpuApi) -> Option<u8> {
    (kind == DeviceType::DiscreteGpu && api == GpuApi::Dx12).then_some(95)
}

fn rank(kind: DeviceType, api: GpuApi) -> (bool, bool, u8, u8) {
    let strength = match kind {
        DeviceType::DiscreteGpu => 0,
        DeviceType::IntegratedGpu => 1,
        _ => 2,
    };
    (kind == DeviceType::Cpu, api == GpuApi::Gl, strength, api as u8)
}

/// What a model of so many `layers` needs. No limit is above wgpu's default.
pub(crate) fn limits(layers: usize) -> wgpu::Limits {
    wgpu::Limits {
        max_storage_buffers_per_shader_stage: 7,
        // DX12 sets video memory aside for so many. Each layer has one for each pool, and some for weights and adapters.
        max_non_sampler_bindings: (layers * (crate::layout::MAX_COUNTERS + 2048)) as u32,
        ..wgpu::Limits::downlevel_defaults()
    }
}

impl fmt::Display for GpuApi {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Dx12 => "Dx12",
            Self::Metal => "Metal",
            Self::Vulkan => "Vulkan",
            Self::WebGpu => "WebGpu",
            Self::Gl => "Gl",
        })
    }
}

impl fmt::Display for GpuDevice {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} ({}, {})", self.name(), self.api, self.driver())
    }
}

impl fmt::Debug for GpuDevice {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "GpuDevice({self})")
    }
}

#[cfg(test)]
mod tests {
    use DeviceType::*;
    use GpuApi::*;

    use super::*;

    #[test]
    fn hardware_comes_first_and_vulkan_before_dx12() {
        let order = [
            (DiscreteGpu, Vulkan),
            (DiscreteGpu, Dx12),
            (IntegratedGpu, Vulkan),
            (IntegratedGpu, Dx12),
            (DiscreteGpu, Gl),
            (Cpu, Dx12),
            (Cpu, Gl),
        ];
        assert!(order.is_sorted_by(|a, b| rank(a.0, a.1) < rank(b.0, b.1)));
    }

    #[test]
    fn no_threshold_covers_staging_memory_that_comes_out_of_video_memory() {
        assert!(memory_threshold(DiscreteGpu, Dx12).is_some());
        for (kind, api) in [(IntegratedGpu, Dx12), (Other, Dx12), (Cpu, Dx12), (DiscreteGpu, Vulkan)] {
            assert_eq!(memory_threshold(kind, api), None);
        }
    }

    #[test]
    fn the_default_limits_are_enough() {
        assert!(limits(superslm_format::limits::LAYERS).check_limits(&wgpu::Limits::default()));
        assert_eq!(limits(1).max_storage_buffer_binding_size, crate::layout::BINDING_BYTES);
        assert!(limits(32).max_non_sampler_bindings < wgpu::Limits::default().max_non_sampler_bindings / 5);
    }
}
