use std::fmt;

use superslm_core::without_waiting;
use wgpu::{Backends, DeviceType};

/// A graphics API.
// In order of preference: devices are ranked by it.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum GpuApi {
    /// Direct3D 12.
    Dx12,
    /// Metal.
    Metal,
    /// Vulkan.
    Vulkan,
    /// A browser's WebGPU.
    WebGpu,
    /// OpenGL.
    Gl,
}

/// A graphics card, as one API and driver offer it.
///
/// ```
/// # use superslm_gpu::GpuDevice;
/// for device in GpuDevice::list() {
///     println!("{} on {}", device.name(), device.api());
/// }
/// ```
#[derive(Clone)]
pub struct GpuDevice {
    pub(crate) adapter: wgpu::Adapter,
    pub(crate) packed_dots: bool,
    info: Box<wgpu::AdapterInfo>,
    api: GpuApi,
}

impl GpuDevice {
    /// The devices that can run a model, best first: discrete cards, integrated ones, then software drivers. Among
    /// equals DX12 comes first. OpenGL comes after every other API's hardware.
    ///
    /// In a browser this is always empty; use [`list_async`](Self::list_async).
    pub fn list() -> Vec<Self> {
        without_waiting(Self::list_async()).unwrap_or_default()
    }

    /// As [`list`](Self::list), for a browser too.
    pub async fn list_async() -> Vec<Self> {
        let mut devices = Self::on_primary_apis().await;
        devices.extend(Self::on(Backends::GL).await);
        devices.sort_by_key(Self::rank);
        devices
    }

    /// The first of the list. OpenGL, which is slow to start, is left alone if another API has hardware.
    #[doc(hidden)]
    pub async fn best() -> Option<Self> {
        let mut devices = Self::on_primary_apis().await;
        if devices.iter().all(Self::is_software) {
            devices.extend(Self::on(Backends::GL).await);
        }
        devices.into_iter().min_by_key(Self::rank)
    }

    /// The device's name.
    pub fn name(&self) -> &str {
        &self.info.name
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
        cfg!(not(target_family = "wasm")) && self.adapter.features().contains(wgpu::Features::SUBGROUP)
    }

    async fn on_primary_apis() -> Vec<Self> {
        let mut devices = Self::on(Backends::DX12).await;
        devices.extend(Self::on(Backends::PRIMARY - Backends::DX12).await);
        devices
    }

    async fn on(backends: Backends) -> Vec<Self> {
        // No flags: in a debug build the default ones load validation layers, which print.
        let (flags, rest) = (wgpu::InstanceFlags::empty(), wgpu::InstanceDescriptor::new_without_display_handle());
        // Windows pages video memory rather than refuse it, which would slow the whole game. Vulkan gets no such
        // threshold: it would cover each step's staging memory too, and a refusal of that loses the device.
        let for_resource_creation = (backends == Backends::DX12).then_some(95);
        let memory_budget_thresholds = wgpu::MemoryBudgetThresholds { for_resource_creation, ..Default::default() };
        let instance =
            wgpu::Instance::new(wgpu::InstanceDescriptor { backends, flags, memory_budget_thresholds, ..rest });
        let packed_dots =
            instance.wgsl_language_features().contains(wgpu::WgslLanguageFeatures::Packed4x8IntegerDotProduct);
        let usable = |adapter: wgpu::Adapter| {
            let info = Box::new(adapter.get_info());
            let api = match info.backend {
                wgpu::Backend::Dx12 => GpuApi::Dx12,
                wgpu::Backend::Metal => GpuApi::Metal,
                wgpu::Backend::Vulkan => GpuApi::Vulkan,
                wgpu::Backend::BrowserWebGpu => GpuApi::WebGpu,
                wgpu::Backend::Gl => GpuApi::Gl,
                wgpu::Backend::Noop => return None,
            };
            limits().check_limits(&adapter.limits()).then_some(Self { adapter, packed_dots, info, api })
        };
        instance.enumerate_adapters(backends).await.into_iter().filter_map(usable).collect()
    }

    fn rank(&self) -> (bool, bool, u8, u8) {
        rank(self.info.device_type, self.api)
    }
}

fn rank(kind: DeviceType, api: GpuApi) -> (bool, bool, u8, u8) {
    let strength = match kind {
        DeviceType::DiscreteGpu => 0,
        DeviceType::IntegratedGpu => 1,
        _ => 2,
    };
    (kind == DeviceType::Cpu, api == GpuApi::Gl, strength, api as u8)
}

/// What the kernels need. No limit is above wgpu's default.
pub(crate) fn limits() -> wgpu::Limits {
    wgpu::Limits { max_storage_buffers_per_shader_stage: 7, ..wgpu::Limits::downlevel_defaults() }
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
    fn hardware_comes_first_and_dx12_before_vulkan() {
        let order = [
            (DiscreteGpu, Dx12),
            (DiscreteGpu, Vulkan),
            (IntegratedGpu, Dx12),
            (DiscreteGpu, Gl),
            (Cpu, Dx12),
            (Cpu, Gl),
        ];
        assert!(order.is_sorted_by(|a, b| rank(a.0, a.1) < rank(b.0, b.1)));
    }

    #[test]
    fn the_default_limits_are_enough() {
        assert!(limits().check_limits(&wgpu::Limits::default()));
        assert_eq!(limits().max_storage_buffer_binding_size, crate::layout::BINDING_BYTES);
    }
}
