use std::array;
use std::ops::Range;
use std::sync::Arc;

use bytemuck::{cast_slice, cast_slice_mut};
use superslm_core::fixed::KV_SCALE_POINT;
use superslm_core::kv::{self, KvEntry};
use superslm_core::{BackendError, PAGE};
use superslm_format::{Config, Mixer, PANEL};

use crate::aligned::Aligned;
use crate::codes::NarrowHead;
use crate::kernels::LEAST_HEAD;
use crate::prefetch;

/// The keys and values of [`PAGE`] positions.
///
/// For each layer and head it holds the key scales, the value scales, the keys and the values. The keys are a panel, so
/// that scores are a matmul like any other; the values pair up positions, for 16-bit dot products. A layer with
/// a convolution holds its inputs, position after position.
#[derive(Debug)]
pub struct Page(Aligned<i32>);

/// Sixteen elements of a head's values: for each two positions, each element's two codes.
type ValueGroup = [[u16; PANEL]; PAGE / 2];

/// Where one head of one layer lies in a page.
#[derive(Debug, Clone, Copy)]
pub(crate) struct HeadLayout {
    pub(crate) head_dim: usize,
    pub(crate) wide: bool,
    start: usize,
}

/// Where the inputs of one layer's convolution lie in a page.
#[derive(Debug, Clone, Copy)]
pub(crate) struct InputLayout {
    start: usize,
    words: usize,
}

/// Where one layer lies in a page.
#[derive(Debug, Clone, Copy)]
pub(crate) enum LayerLayout {
    /// Its first head.
    Attention(HeadLayout),
    Convolution(InputLayout),
}

/// One head's part of a page.
#[derive(Debug, Clone, Copy)]
pub(crate) struct HeadPage<'a> {
    pub(crate) key_scales: &'a [i32; PAGE],
    pub(crate) value_scales: &'a [i32; PAGE],
    pub(crate) keys: &'a [i32],
    pub(crate) values: &'a [i8],
}

/// One head's part of consecutive pages.
#[derive(Debug, Clone, Copy)]
pub(crate) struct HeadPages<'a> {
    pub(crate) pages: &'a [Arc<Page>],
    pub(crate) layout: HeadLayout,
    /// So many were read just now by this thread, which still has their scales in its scratch.
    pub(crate) warm: usize,
}

#[inline]
pub(crate) fn value_index(slot: usize, element: usize) -> usize {
    element / PANEL * PANEL * PAGE + slot / 2 * 2 * PANEL + element % PANEL * 2 + slot % 2
}

impl LayerLayout {
    pub(crate) fn of(config: &Config, layer: usize) -> Self {
        match config.layers[layer].mixer {
            Mixer::Attention(_) => Self::Attention(HeadLayout::first(config, layer)),
            Mixer::Convolution { .. } => Self::Convolution(InputLayout::of(config, layer)),
        }
    }
}

impl InputLayout {
    pub(crate) fn of(config: &Config, layer: usize) -> Self {
        let words = kv::layer_words(config, layer);
        Self { start: words.start * PAGE, words: words.len() }
    }

    fn range(self, slot: usize) -> Range<usize> {
        self.start + slot * self.words..self.start + (slot + 1) * self.words
    }
}

impl HeadLayout {
    pub(crate) fn first(config: &Config, layer: usize) -> Self {
        let start = kv::layer_words(config, layer).start * PAGE;
        Self { head_dim: config.head_dim, wide: config.attention(layer).wide_keys, start }
    }

    /// The head that lies `count` heads after this one.
    pub(crate) fn after(self, count: usize) -> Self {
        Self { start: self.start + count * self.entry_words() * PAGE, ..self }
    }

    /// Words in one key, and in one query.
    #[inline]
    pub(crate) fn key_words(self) -> usize {
        self.head_dim / if self.wide { 2 } else { 4 }
    }

    #[inline]
    pub(crate) fn entry_words(self) -> usize {
        2 + self.key_words() + self.head_dim / 4
    }

    #[inline]
    fn range(self) -> Range<usize> {
        self.start..self.start + self.entry_words() * PAGE
    }
}

impl Page {
    pub(crate) fn new(config: &Config) -> Result<Self, BackendError> {
        Aligned::new(kv::position_words(config) * PAGE).map(Self)
    }

    pub(crate) fn untouched(config: &Config) -> Result<Self, BackendError> {
        Aligned::untouched(kv::position_words(config) * PAGE).map(Self)
    }

    pub(crate) fn touch(&mut self) {
        self.0.touch();
    }

    pub(crate) fn copy_from(&mut self, other: &Self) {
        self.0.copy_from_slice(&other.0);
    }

    #[inline(always)]
    fn head(&self, layout: HeadLayout) -> HeadPage<'_> {
        let (scales, codes) = self.0[layout.range()].split_at(2 * PAGE);
        let (keys, values) = codes.split_at(layout.key_words() * PAGE);
        let scales = scales.as_chunks().0;
        HeadPage { key_scales: &scales[0], value_scales: &scales[1], keys, values: cast_slice(values) }
    }

    #[inline(always)]
    pub(crate) fn store(&mut self, layout: HeadLayout, slot: usize, entry: KvEntry<'_>) {
        let (scales, codes) = self.0[layout.range()].split_at_mut(2 * PAGE);
        let (keys, values) = codes.split_at_mut(layout.key_words() * PAGE);
        (scales[slot], scales[PAGE + slot]) = (entry.key_scale, entry.value_scale);
        keys.as_chunks_mut::<PAGE>().0.iter_mut().zip(entry.key).for_each(|(line, &word)| line[slot] = word);
        let (groups, place): (&mut [ValueGroup], _) = (cast_slice_mut(values), slot % 2 * 8);
        for (group, codes) in groups.iter_mut().zip(cast_slice::<_, [u8; PANEL]>(entry.value)) {
            let pairs = group[slot / 2];
            group[slot / 2] = array::from_fn(|index| pairs[index] & 0xff00 >> place | u16::from(codes[index]) << place);
        }
    }

    /// Stores every head of a layer with narrow heads, and counts the clamped scales of keys and of values.
    pub(crate) fn store_narrow(
        &mut self,
        first: HeadLayout,
        slot: usize,
        (keys, values): (&[NarrowHead], &[NarrowHead]),
        clamps: &mut [u32; 2],
    ) {
        // With these as constants, the loops over a head unroll.
        let (first, slot) = (HeadLayout { head_dim: LEAST_HEAD, wide: false, ..first }, slot % PAGE);
        for (head, (key, value)) in keys.iter().zip(values).enumerate() {
            let key_scale = key.scale.to_fixed(KV_SCALE_POINT, &mut clamps[0]);
            let value_scale = value.scale.to_fixed(KV_SCALE_POINT, &mut clamps[1]);
            self.store(
                first.after(head),
                slot,
                KvEntry { key_scale, value_scale, key: &key.words, value: &value.words },
            );
        }
    }

    /// A convolution's input at one position: its exponent, and then its codes.
    pub(crate) fn input(&self, layout: InputLayout, slot: usize) -> &[i32] {
        &self.0[layout.range(slot)]
    }

    pub(crate) fn store_input(&mut self, layout: InputLayout, slot: usize, from: &[i32]) {
        self.0[layout.range(slot)].copy_from_slice(&from[..layout.words]);
    }

    /// Fills one layer's first positions from canonical `words`.
    pub(crate) fn import(&mut self, config: &Config, layer: usize, words: &[i32]) {
        match LayerLayout::of(config, layer) {
            LayerLayout::Attention(first) => {
                kv::entries(config, layer, words)
                    .for_each(|(slot, head, entry)| self.store(first.after(head), slot, entry));
            }
            LayerLayout::Convolution(layout) => {
                let inputs = kv::positions(config, layer, words).enumerate();
                inputs.for_each(|(slot, input)| self.store_input(layout, slot, input));
            }
        }
    }

    /// Writes one layer at one position, in canonical order.
    pub(crate) fn export(&self, layout: LayerLayout, slot: usize, to: &mut [i32]) {
        match layout {
            LayerLayout::Attention(first) => {
                for (head, entry) in to.chunks_exact_mut(first.entry_words()).enumerate() {
                    self.export_head(first.after(head), slot, entry);
                }
            }
            LayerLayout::Convolution(layout) => to.copy_from_slice(self.input(layout, slot)),
        }
    }

    /// The key's scale, the value's scale, the key, the value.
    fn export_head(&self, layout: HeadLayout, slot: usize, to: &mut [i32]) {
        let head = self.head(layout);
        (to[0], to[1]) = (head.key_scales[slot], head.value_scales[slot]);
        let (key, value) = to[2..].split_at_mut(layout.key_words());
        key.iter_mut().zip(head.keys[slot..].iter().step_by(PAGE)).for_each(|(to, &word)| *to = word);
        for (codes, group) in
            cast_slice_mut::<_, [u8; PANEL]>(value).iter_mut().zip(cast_slice::<_, ValueGroup>(head.values))
        {
            *codes = group[slot / 2].map(|pair| (pair >> (slot % 2 * 8)) as u8);
        }
    }
}

impl<'a> HeadPages<'a> {
    #[inline]
    pub(crate) fn count(&self) -> usize {
        self.pages.len()
    }

    #[inline(always)]
    pub(crate) fn get(&self, page: usize) -> HeadPage<'a> {
        self.pages[page].head(self.layout)
    }

    /// Asks for a page's scales and keys, if there is such a page.
    #[inline(always)]
    pub(crate) fn prefetch_keys(&self, page: usize) {
        self.prefetch(page, 0, 2 + self.layout.key_words());
    }

    /// The same for `G` groups of its values, from the `first`.
    #[inline(always)]
    pub(crate) fn prefetch_values<const G: usize>(&self, page: usize, first: usize) {
        const LINES: usize = size_of::<ValueGroup>() / prefetch::CACHE_LINE;
        self.prefetch(page, 2 + self.layout.key_words() + first * LINES, G * LINES);
    }

    /// One word of each of a page's entries makes a cache line.
    #[inline(always)]
    fn prefetch(&self, page: usize, first: usize, lines: usize) {
        if let Some(page) = self.pages.get(page) {
            let start = page.0.as_ptr().wrapping_add(self.layout.start + first * PAGE);
            (0..lines).for_each(|line| prefetch::later(start.wrapping_add(line * PAGE)));
        }
    }
}
