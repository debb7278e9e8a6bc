use std::sync::Arc;

use superslm_core::BackendError;
use superslm_format::Config;

use crate::connection::{Allocation, Connection};
use crate::layout::page_bytes;

/// The keys and values of sixteen positions: a place in each of a pool's buffers.
#[derive(Debug)]
pub struct Page {
    pub(crate) pool: Arc<Pool>,
    pub(crate) index: u32,
}

/// A buffer for each layer, so that one binding holds all that a layer's attention reads.
#[derive(Debug)]
pub(crate) struct Pool(Vec<(wgpu::BindGroup, Allocation)>);

impl Pool {
    pub(crate) fn pages(
        connection: &Connection,
        layout: &wgpu::BindGroupLayout,
        config: &Config,
        count: usize,
    ) -> Result<Vec<Page>, BackendError> {
        let layer = |layer| {
            let buffer = connection.storage("K/V", count as u64 * page_bytes(config, layer))?;
            Ok((connection.bind(layout, [buffer.as_entire_binding()])?, buffer))
        };
        let pool = Arc::new(Self((0..config.layers).map(layer).collect::<Result<_, BackendError>>()?));
        Ok((0..count as u32).map(|index| Page { pool: Arc::clone(&pool), index }).collect())
    }

    pub(crate) fn layer(&self, layer: usize) -> &wgpu::BindGroup {
        &self.0[layer].0
    }
}
