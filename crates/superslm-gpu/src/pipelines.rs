use std::collections::HashMap;
use std::sync::atomic::Ordering::Relaxed;

use superslm_core::BackendError;
use wgpu::{BindGroupLayout, BufferBindingType};

use crate::connection::Connection;
use crate::source::{EntryPoint, Operand, Shader};

const READ: BufferBindingType = BufferBindingType::Storage { read_only: true };
const WRITE: BufferBindingType = BufferBindingType::Storage { read_only: false };

/// Every kernel of one model, compiled.
#[derive(Debug)]
pub(crate) struct Pipelines {
    /// As in `bindings.wgsl`.
    pub(crate) common: BindGroupLayout,
    pub(crate) weights: BindGroupLayout,
    pub(crate) pages: BindGroupLayout,
    pub(crate) kernels: HashMap<EntryPoint, wgpu::ComputePipeline>,
}

impl Pipelines {
    pub(crate) fn compile(connection: &Connection, shaders: Vec<Shader>) -> Result<Self, BackendError> {
        connection.create(0, |device| {
            let common = bind_layout(device, &[BufferBindingType::Uniform, READ, READ, WRITE, WRITE, WRITE, WRITE]);
            let (weights, pages) = (bind_layout(device, &[READ]), bind_layout(device, &[WRITE]));
            let mut kernels = HashMap::new();
            for mut shader in shaders {
                if connection.instruments.miscompile.load(Relaxed) {
                    shader.text = shader.text.replace("curve << Words(14u)", "(curve + 99) << Words(14u)");
                }
                let groups: &[_] = match shader.operand {
                    Operand::None => &[Some(&common)],
                    Operand::Weights => &[Some(&common), Some(&weights)],
                    Operand::Pages => &[Some(&common), Some(&pages)],
                };
                let layout =
                    wgpu::PipelineLayoutDescriptor { label: None, bind_group_layouts: groups, immediate_size: 0 };
                let layout = device.create_pipeline_layout(&layout);
                let module = module(device, shader.text);
                for &(kernel, entry) in shader.kernels {
                    kernels.insert(kernel, pipeline(device, Some(&layout), &module, entry));
                }
            }
            Self { common, weights, pages, kernels }
        })
    }
}

pub(crate) fn module(device: &wgpu::Device, text: String) -> wgpu::ShaderModule {
    device.create_shader_module(wgpu::ShaderModuleDescriptor {
        label: None,
        source: wgpu::ShaderSource::Wgsl(text.into()),
    })
}

pub(crate) fn pipeline(
    device: &wgpu::Device,
    layout: Option<&wgpu::PipelineLayout>,
    module: &wgpu::ShaderModule,
    entry: &str,
) -> wgpu::ComputePipeline {
    device.create_compute_pipeline(&wgpu::ComputePipelineDescriptor {
        label: Some(entry),
        layout,
        module,
        entry_point: Some(entry),
        // Some drivers have one invocation do all the clearing, which would take longer than a matmul does.
        compilation_options: wgpu::PipelineCompilationOptions {
            constants: &[],
            zero_initialize_workgroup_memory: false,
        },
        cache: None,
    })
}

fn bind_layout(device: &wgpu::Device, bindings: &[BufferBindingType]) -> BindGroupLayout {
    let entry = |(binding, &ty)| wgpu::BindGroupLayoutEntry {
        binding,
        visibility: wgpu::ShaderStages::COMPUTE,
        ty: wgpu::BindingType::Buffer {
            ty,
            has_dynamic_offset: ty == BufferBindingType::Uniform,
            min_binding_size: None,
        },
        count: None,
    };
    let entries: Vec<_> = (0..).zip(bindings).map(entry).collect();
    device.create_bind_group_layout(&wgpu::BindGroupLayoutDescriptor { label: None, entries: &entries })
}
