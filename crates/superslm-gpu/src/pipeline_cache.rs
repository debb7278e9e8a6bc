//! What a driver has compiled, for the next model that this process opens on it. Only Vulkan hands that out.

use std::collections::BTreeMap;
use std::sync::Mutex;

use superslm_core::lock;

/// By the driver's key.
static KEPT: Mutex<BTreeMap<String, Vec<u8>>> = Mutex::new(BTreeMap::new());
/// Models of many shapes would add to it without end.
const MOST_BYTES: usize = 16 << 20;

pub(crate) struct PipelineCache {
    pub(crate) cache: wgpu::PipelineCache,
    key: String,
}

impl PipelineCache {
    #[expect(unsafe_code)]
    pub(crate) fn open(device: &wgpu::Device) -> Option<Self> {
        if !device.features().contains(wgpu::Features::PIPELINE_CACHE) {
            return None;
        }
        let key = wgpu::util::pipeline_cache_key(&device.adapter_info())?;
        let kept = lock(&KEPT);
        let descriptor =
            wgpu::PipelineCacheDescriptor { label: None, data: kept.get(&key).map(Vec::as_slice), fallback: true };
        // SAFETY: the data is what `get_data` gave for an adapter with the same key, and has never left this process.
        Some(Self { cache: unsafe { device.create_pipeline_cache(&descriptor) }, key })
    }

    pub(crate) fn keep(self) {
        if let Some(data) = self.cache.get_data().filter(|data| data.len() <= MOST_BYTES) {
            lock(&KEPT).insert(self.key, data);
        }
    }
}
