//! Has the first Vulkan driver compile each kernel for Qwen2.5-0.5B's shape, as wgpu would, and runs none.
//! `scripts/shader_costs.py` reads what RADV prints meanwhile. wgpu itself cannot open a card that is not there.

use std::ffi::CString;

use ash::vk;
use naga::back::spv;
use naga::proc::{BoundsCheckPolicies, BoundsCheckPolicy};
use naga::valid::{Capabilities, ValidationFlags, Validator};
use superslm_core::synthetic::QWEN_500M;
use superslm_gpu::kernel_sources;

fn main() -> Result<(), Box<dyn std::error::Error>> {
    // SAFETY: the system's Vulkan loader is trusted, as it is by wgpu.
    let entry = unsafe { ash::Entry::load() }?;
    let (device, layout) = open(&entry)?;
    for (weights, is_packed) in [("int8", false), ("int4", true)] {
        for (kernel, text, entry) in kernel_sources(&QWEN_500M, is_packed) {
            eprintln!("kernel: {weights} {kernel}");
            let (words, entry) = (spir_v(&text, entry)?, CString::new(entry)?);
            // SAFETY: naga has validated the module, whose bindings are among the layout's.
            unsafe {
                let module = device.create_shader_module(&vk::ShaderModuleCreateInfo::default().code(&words), None)?;
                let stage = vk::PipelineShaderStageCreateInfo::default()
                    .flags(vk::PipelineShaderStageCreateFlags::ALLOW_VARYING_SUBGROUP_SIZE)
                    .stage(vk::ShaderStageFlags::COMPUTE)
                    .module(module)
                    .name(&entry);
                let info = vk::ComputePipelineCreateInfo::default().stage(stage).layout(layout);
                device
                    .create_compute_pipelines(vk::PipelineCache::null(), &[info], None)
                    .map_err(|(_, error)| error)?;
            }
        }
    }
    Ok(())
}

/// With wgpu's checks. A card that checks the bounds of buffers itself is left to do so.
fn spir_v(text: &str, entry: &str) -> Result<Vec<u32>, Box<dyn std::error::Error>> {
    let module = naga::front::wgsl::parse_str(text)?;
    let info = Validator::new(ValidationFlags::all(), Capabilities::SUBGROUP).validate(&module)?;
    let options = spv::Options {
        lang_version: (1, 6),
        flags: spv::WriterFlags::empty(),
        bounds_check_policies: BoundsCheckPolicies {
            index: BoundsCheckPolicy::Restrict,
            buffer: BoundsCheckPolicy::Unchecked,
            ..Default::default()
        },
        zero_initialize_workgroup_memory: spv::ZeroInitializeWorkgroupMemoryMode::None,
        force_loop_bounding: true,
        ..Default::default()
    };
    let pipeline = spv::PipelineOptions { shader_stage: naga::ShaderStage::Compute, entry_point: entry.to_owned() };
    Ok(spv::write_vec(&module, &info, &options, Some(&pipeline))?)
}

fn open(entry: &ash::Entry) -> Result<(ash::Device, vk::PipelineLayout), vk::Result> {
    let application = vk::ApplicationInfo::default().api_version(vk::API_VERSION_1_3);
    let mut robust = vk::PhysicalDeviceRobustness2FeaturesEXT::default().robust_buffer_access2(true);
    let mut recent =
        vk::PhysicalDeviceVulkan13Features::default().shader_integer_dot_product(true).subgroup_size_control(true);
    let (features, extensions) =
        (vk::PhysicalDeviceFeatures::default().robust_buffer_access(true), [ash::ext::robustness2::NAME.as_ptr()]);
    let queues = [vk::DeviceQueueCreateInfo::default().queue_priorities(&[1.0])];
    let wanted = vk::DeviceCreateInfo::default()
        .queue_create_infos(&queues)
        .enabled_features(&features)
        .enabled_extension_names(&extensions)
        .push_next(&mut robust)
        .push_next(&mut recent);
    let binding = |binding, kind| {
        vk::DescriptorSetLayoutBinding::default()
            .binding(binding)
            .descriptor_type(kind)
            .descriptor_count(1)
            .stage_flags(vk::ShaderStageFlags::COMPUTE)
    };
    let storage = |index| binding(index, vk::DescriptorType::STORAGE_BUFFER);
    let common =
        Vec::from_iter([binding(0, vk::DescriptorType::UNIFORM_BUFFER_DYNAMIC)].into_iter().chain((1..7).map(storage)));
    // SAFETY: each structure outlives the call that reads it, and nothing is destroyed before the process ends.
    unsafe {
        let instance =
            entry.create_instance(&vk::InstanceCreateInfo::default().application_info(&application), None)?;
        let card =
            instance.enumerate_physical_devices()?.first().copied().ok_or(vk::Result::ERROR_INCOMPATIBLE_DRIVER)?;
        let device = instance.create_device(card, &wanted, None)?;
        let group = |bindings: &[_]| {
            device.create_descriptor_set_layout(&vk::DescriptorSetLayoutCreateInfo::default().bindings(bindings), None)
        };
        let groups = [group(&common)?, group(&[storage(0)])?];
        let layout =
            device.create_pipeline_layout(&vk::PipelineLayoutCreateInfo::default().set_layouts(&groups), None)?;
        Ok((device, layout))
    }
}
