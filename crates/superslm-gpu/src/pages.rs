use std::sync::Arc;

use superslm_core::{BackendError, PAGE, kv};
use superslm_format::{Config, Mixer};

use crate::arena::Arena;
use crate::connection::{Allocation, BindGroup, BindGroupLayout, Buffer, Connection};
use crate::layout::page_bytes;
use crate::ticket::Ticket;

/// The keys and values of sixteen positions: a place in each of a pool's buffers.
#[derive(Debug)]
pub struct Page {
    pub(crate) pool: Arc<Pool>,
    pub(crate) index: u32,
}

/// A buffer for each layer, so that one binding holds all that a layer's mixer reads.
#[derive(Debug)]
pub(crate) struct Pool(Vec<(BindGroup, Allocation)>);

impl Page {
    /// The buffer that holds one layer of this page, and the offset in it.
    fn place(&self, config: &Config, layer: usize) -> (&Buffer, u64) {
        (&self.pool.0[layer].1, u64::from(self.index) * page_bytes(config, layer))
    }

    /// Goes by way of the scratch buffer, since a buffer cannot be copied to itself.
    pub(crate) fn copy_from(
        &self,
        connection: &Connection,
        config: &Config,
        other: &Self,
        arena: &Arena,
    ) -> Result<(), BackendError> {
        let (mut encoder, scratch) = (connection.encoder()?, &connection.get(&arena.fixed.scratch)?);
        let in_scratch = |layer| (4 * PAGE * kv::layer_words(config, layer).start) as u64;
        for layer in 0..config.layers.len() {
            let (buffer, offset) = other.place(config, layer);
            encoder.copy_buffer_to_buffer(
                &connection.get(buffer)?,
                offset,
                scratch,
                in_scratch(layer),
                page_bytes(config, layer),
            );
        }
        for layer in 0..config.layers.len() {
            let (buffer, offset) = self.place(config, layer);
            encoder.copy_buffer_to_buffer(
                scratch,
                in_scratch(layer),
                &connection.get(buffer)?,
                offset,
                page_bytes(config, layer),
            );
        }
        connection.submit(Some(encoder.finish()), &Ticket::new())
    }

    /// Lays canonical `words` out as `pages.wgsl` and `convolve.wgsl` have them.
    pub(crate) fn import(&self, connection: &Connection, config: &Config, words: &[i32]) -> Result<(), BackendError> {
        for layer in 0..config.layers.len() {
            let page = match config.layers[layer].mixer {
                Mixer::Attention(_) => attention_page(config, layer, words),
                Mixer::Convolution { .. } => kv::positions(config, layer, words).flatten().copied().collect(),
            };
            let (buffer, offset) = self.place(config, layer);
            connection.write(buffer, offset, bytemuck::cast_slice(&page))?;
        }
        // Only a submission lets the staging memory of those writes go.
        connection.submit(None, &Ticket::new())
    }
}

fn attention_page(config: &Config, layer: usize, words: &[i32]) -> Vec<i32> {
    let head_words = PAGE * config.attention(layer).head_kv_bytes(config.head_dim) / 4;
    let mut page = vec![0; config.kv_heads * head_words];
    for (slot, head, entry) in kv::entries(config, layer, words) {
        let (scales, codes) = page[head * head_words..][..head_words].split_at_mut(2 * PAGE);
        let (keys, values) = codes.split_at_mut(PAGE * entry.key.len());
        (scales[slot], scales[PAGE + slot]) = (entry.key_scale, entry.value_scale);
        let places = keys.as_chunks_mut::<4>().0[slot..].iter_mut().step_by(PAGE);
        places.zip(entry.key.as_chunks().0).for_each(|(to, &four)| *to = four);
        values[slot * entry.value.len()..][..entry.value.len()].copy_from_slice(entry.value);
    }
    page
}

impl Pool {
    pub(crate) fn pages(
        connection: &Connection,
        layout: &BindGroupLayout,
        config: &Config,
        count: usize,
    ) -> Result<Vec<Page>, BackendError> {
        let layer = |layer| {
            let buffer = connection.storage("KV cache", count as u64 * page_bytes(config, layer))?;
            Ok((connection.bind(layout, &[&buffer])?, buffer))
        };
        let pool = Arc::new(Self((0..config.layers.len()).map(layer).collect::<Result<_, BackendError>>()?));
        Ok((0..count as u32).map(|index| Page { pool: Arc::clone(&pool), index }).collect())
    }

    pub(crate) fn layer(&self, layer: usize) -> &BindGroup {
        &self.0[layer].0
    }
}
