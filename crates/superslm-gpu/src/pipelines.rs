//! Compiles the kernels.

use std::collections::HashMap;
use std::sync::atomic::Ordering::Relaxed;

use superslm_core::{BackendError, Patience};
use wgpu::BufferBindingType;

use crate::connection::{BindGroupLayout, Connection};
use crate::held::Held;
use crate::pipeline_cache::PipelineCache;
use crate::source::{EntryPoint, Operand, Shader};

const READ: BufferBindingType = BufferBindingType::Storage { read_only: true };
pub(crate) const WRITE: BufferBindingType = BufferBindingType::Storage { read_only: false };

/// Every kernel of one model, compiled.
#[derive(Debug)]
pub(crate) struct Pipelines {
    /// As in `bindings.wgsl`.
    pub(crate) common: BindGroupLayout,
    pub(crate) weights: BindGroupLayout,
    pub(crate) pages: BindGroupLayout,
    pub(crate) kernels: HashMap<EntryPoint, Held<wgpu::ComputePipeline>>,
}

impl Pipelines {
    /// Gives way after each kernel, if it may.
    pub(crate) async fn compile(
        connection: &Connection,
        shaders: Vec<Shader>,
        patience: Patience,
    ) -> Result<Self, BackendError> {
        let common = bind_layout(connection, &[BufferBindingType::Uniform, READ, READ, WRITE, WRITE, WRITE, WRITE])?;
        let (weights, pages) = (bind_layout(connection, &[READ])?, bind_layout(connection, &[WRITE])?);
        let (cache, mut kernels) = (connection.create(0, PipelineCache::open)?, HashMap::new());
        for mut shader in shaders {
            if connection.instruments.miscompile.load(Relaxed) {
                shader.text = shader.text.replace("curve << Words(14u)", "(curve + 99) << Words(14u)");
            }
            let layout = match shader.operand {
                Operand::None => pipeline_layout(connection, &[&common])?,
                Operand::Weights => pipeline_layout(connection, &[&common, &weights])?,
                Operand::Pages => pipeline_layout(connection, &[&common, &pages])?,
            };
            let module = connection.create(0, |device| module(device, shader.text))?;
            for (kernel, entry) in shader.kernels {
                let cache = cache.as_ref().map(|opened| &opened.cache);
                let compiled = connection.create(0, |device| pipeline(device, &layout, &module, entry, cache))?;
                kernels.insert(kernel, connection.hold(compiled)?);
                connection.give_way(patience).await?;
            }
        }
        cache.into_iter().for_each(PipelineCache::keep);
        Ok(Self { common, weights, pages, kernels })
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
    layout: &wgpu::PipelineLayout,
    module: &wgpu::ShaderModule,
    entry: &str,
    cache: Option<&wgpu::PipelineCache>,
) -> wgpu::ComputePipeline {
    device.create_compute_pipeline(&wgpu::ComputePipelineDescriptor {
        label: Some(entry),
        layout: Some(layout),
        module,
        entry_point: Some(entry),
        // Some drivers have one invocation do all the clearing, which would take longer than a matmul does.
        compilation_options: wgpu::PipelineCompilationOptions {
            constants: &[],
            zero_initialize_workgroup_memory: false,
        },
        cache,
    })
}

pub(crate) fn pipeline_layout(
    connection: &Connection,
    groups: &[&BindGroupLayout],
) -> Result<wgpu::PipelineLayout, BackendError> {
    let groups = groups.iter().map(|group| connection.get(group)).collect::<Result<Vec<_>, _>>()?;
    let bind_group_layouts = &Vec::from_iter(groups.iter().map(Some));
    let descriptor = wgpu::PipelineLayoutDescriptor { label: None, bind_group_layouts, immediate_size: 0 };
    connection.create(0, |device| device.create_pipeline_layout(&descriptor))
}

pub(crate) fn bind_layout(
    connection: &Connection,
    bindings: &[BufferBindingType],
) -> Result<BindGroupLayout, BackendError> {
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
    let descriptor = wgpu::BindGroupLayoutDescriptor { label: None, entries: &entries };
    connection.hold(connection.create(0, |device| device.create_bind_group_layout(&descriptor))?)
}
