//! The loops that a tier replaces. `reference` defines what each computes.

mod reference;
#[cfg(any(target_arch = "x86_64", target_arch = "aarch64", target_arch = "wasm32"))]
mod simd;
#[cfg(test)]
mod tests;
mod tier;

use std::fmt::Debug;
use std::ops::Range;

use superslm_core::Scale;
use superslm_core::fixed::{LIMIT, SCORE_POINT};
use superslm_format::{BLOCK, PANEL, PackedPanels};
pub use tier::Kernel;

use crate::codes::{CodeBuffer, Codes, NarrowHead, Spill};
use crate::page::HeadPages;
use crate::parallel::Disjoint;
use crate::prefetch::Scattered;
use crate::row::Middle;

/// One value for each row of a panel, or for each position of a page.
pub(crate) type Lanes = [i32; PANEL];

/// Is told of each row that had clamps: its index, and their count.
pub(crate) type Clamped<'a> = dyn FnMut(usize, u32) + 'a;

/// Inputs with 128 added to each code, after one that was all zeros.
#[derive(Debug, Clone, Copy)]
#[cfg_attr(not(target_arch = "x86_64"), expect(dead_code, reason = "no other tier has blocks"))]
pub(crate) struct Flipped<'a> {
    /// For each tile of rows, for each cache line of an input, that line of each row.
    tiles: &'a [[Lanes; BLOCK_ROWS]],
    lines: usize,
    count: usize,
}

/// Is told of each run of inputs whose sums are whole, and is given all the sums.
type Summed<'a> = dyn FnMut(Range<usize>, &[Lanes]) + 'a;

/// Who takes a block's sums.
#[cfg_attr(not(target_arch = "x86_64"), expect(dead_code, reason = "no other tier has blocks"))]
pub(crate) struct Taker<'a> {
    pub(crate) summed: &'a mut Summed<'a>,
    /// The cache lines that it will need: as many for each input, in order.
    pub(crate) lines: Scattered<'a>,
}

/// Whole panels of a matrix.
#[derive(Debug, Clone, Copy)]
pub(crate) enum Panels<'a> {
    Int8(&'a [i8]),
    /// The same, but what lies after them is not wanted next.
    Lone(&'a [i8]),
    /// Whole items.
    Packed(PackedPanels<'a>),
}

/// The panels in one item of a matmul: a multiple of every tier's tile.
pub(crate) const ITEM_PANELS: usize = 2;
/// Those in an item of [`BlockKernels`].
pub(crate) const BLOCK_PANELS: usize = BLOCK / PANEL;
/// The rows in a tile of those.
pub(crate) const BLOCK_ROWS: usize = 6;
/// The width of the narrowest head, which is too narrow for the Hadamard transform.
pub(crate) const LEAST_HEAD: usize = 32;
/// So far below every real score that its exponential is zero.
pub(crate) const MASKED: i32 = -LIMIT - (32 << SCORE_POINT);
/// The most vectors that are quantised together.
pub(crate) const MAX_PARTS: usize = 8;
/// The most queries that share a pass over the KV cache.
pub(crate) const MAX_QUERIES: usize = 8;

/// What turns one row's exact sums into activations.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Rescale<'a> {
    /// The scale of the row's codes, times two to the result's binary point.
    pub(crate) scale: Scale,
    /// A bias or the residual stream, for every output of the matmul.
    pub(crate) addend: Option<&'a [i32]>,
}

/// The scales of one panel of weights.
#[derive(Debug, Clone, Copy)]
pub(crate) struct PanelScales<'a> {
    pub(crate) index: usize,
    pub(crate) scales: &'a [u16; PANEL],
    pub(crate) exponent: i32,
}

/// One item of a matmul, whose sums are panel after panel.
pub(crate) struct Item<'a> {
    pub(crate) panels: &'a [PanelScales<'a>],
    /// What the rows' adapter adds to each of those, if they have one, and each row's middles for that.
    pub(crate) terms: &'a [Option<LowRank<'a>>],
    pub(crate) middles: &'a [&'a [Middle]],
    pub(crate) columns: usize,
    pub(crate) rows: &'a [Rescale<'a>],
    /// Each row's results, and its segment.
    pub(crate) outputs: &'a [(Disjoint<'a>, usize)],
}

/// One panel of an adapter's second matrix.
#[derive(Debug, Clone, Copy)]
pub(crate) struct LowRank<'a> {
    pub(crate) codes: &'a [i8],
    /// Their index is 0, and their exponent includes the results' binary point.
    pub(crate) scales: PanelScales<'a>,
    /// Which of a row's middles it multiplies.
    pub(crate) module: usize,
}

/// The scales of some keys or values.
#[derive(Debug, Clone, Copy)]
pub(crate) struct KvScales<'a> {
    pub(crate) values: &'a [i32],
    /// The largest of those that count.
    pub(crate) peak: u32,
}

/// What turns one query's matmuls into scores.
#[derive(Debug, Clone)]
pub(crate) struct Scoring {
    /// Of the query's scale.
    pub(crate) mantissa: i32,
    pub(crate) shift: u32,
    pub(crate) seen: Range<usize>,
    /// No matmul has more, whether or not it is seen.
    pub(crate) dot_bits: u32,
}

/// Every slice is whole [`Lanes`] long. A returned `u32` that is not a peak counts clamps.
pub(crate) trait Kernels: Debug + Send + Sync {
    /// The largest magnitude.
    fn peak(&self, values: &[i32]) -> u32;
    fn shift(&self, from: &[i32], exponent: i32, to: &mut [i32]);
    fn multiply(&self, values: &mut [i32], factors: &[i32], shift: u32);
    fn scale(&self, values: &mut [i32], factor: i32, shift: u32);
    fn scale_clamped(&self, values: &mut [i32], factor: i32, shift: u32) -> u32;
    /// Takes from each value their mean, which is their sum times `factor` over 2^30. The sum fits.
    fn centre(&self, values: &mut [i32], factor: i32);
    /// The shift is above 32.
    fn sum_squares(&self, values: &[i32], shift: u32) -> i32;
    fn add_clamped(&self, values: &mut [i32], addend: &[i32]) -> u32;
    /// Adds each code times its weight, shifted, to `sums`.
    fn add_tap(&self, codes: &[i16], weights: &[i32], shift: u32, sums: &mut [i32]);
    fn silu(&self, from: &[i32], to: &mut [i32]);
    fn gelu(&self, from: &[i32], to: &mut [i32]);
    fn gelu_erf(&self, from: &[i32], to: &mut [i32]);
    /// RoPE on one head; the result is halved.
    fn rotate(&self, head: &mut [i32], table: &[i32]);
    /// Shifts by `exponent`, applies the Hadamard transform to each block, and returns the peak.
    fn transform(&self, values: &mut [i32], exponent: i32) -> u32;
    /// Transforms up to [`MAX_PARTS`] equal parts of `values`, which it may change, and rounds each to 8 bits.
    fn quantise_parts(&self, values: &mut [i32], units: &[Scale], to: &mut [CodeBuffer]);
    /// Rounds a head of activations into each of `to`. So many `queries` come first, and become inputs of a matmul.
    fn round_heads(&self, from: &[[i32; LEAST_HEAD]], queries: usize, to: &mut [NarrowHead]);
    /// Stores values that fit 8 bits, and returns their sum.
    fn narrow(&self, from: &[i32], to: &mut [i8]) -> i32;
    /// Takes from narrow codes what this tier could not multiply exactly, and returns how many `spills` that makes.
    fn spill(&self, words: &mut [i32], spills: &mut [Spill]) -> usize;
    /// Shifts by `exponent` and stores 16 bits, saturating.
    fn narrow_wide(&self, from: &[i32], exponent: i32, to: &mut [i16]);

    /// The exact sums of whole `panels` with each input, to `sums[panel * inputs.len() + input]`.
    /// `room` has a byte for each weight, if those are packed.
    fn sums(&self, panels: Panels<'_>, inputs: &[Codes<'_>], room: &mut [i8], sums: &mut [Lanes]);
    /// A faster way to those sums for so many `inputs`, if it has one.
    fn for_blocks(&self, _inputs: usize) -> Option<&dyn BlockKernels> {
        None
    }
    /// Turns one panel's sums, for each row, into activations.
    fn rescale(&self, panel: PanelScales<'_>, rows: &[Rescale<'_>], sums: &mut [Lanes], clamped: &mut Clamped<'_>);
    /// As [`rescale`](Self::rescale) and [`add_low_rank`](Self::add_low_rank) for each panel of an item, straight into
    /// the outputs of some `rows`. It may decline, as it does if anything could be clamped. The outputs then hold
    /// anything.
    ///
    /// # Safety
    ///
    /// No other thread may be writing these panels of the outputs.
    unsafe fn try_rescale(&self, _item: &Item<'_>, _rows: Range<usize>, _sums: &[Lanes]) -> bool {
        false
    }
    /// Multiplies `term` by each row's middle, and adds that to its results.
    fn add_low_rank(&self, term: &LowRank<'_>, middles: &[&[Middle]], results: &mut [Lanes]) -> u32;

    /// The exact product of each query with each key, to `dots[query * pages.count() + page]`.
    /// Also gathers the keys' and the values' `scales`, of the pages that are not warm.
    fn key_dots(&self, pages: HeadPages<'_>, queries: &[Codes<'_>], dots: &mut [Lanes], scales: [&mut [Lanes]; 2]);
    /// Turns one query's matmuls into scores, and masks those that it does not see. Returns the clamps and the largest.
    fn score(&self, dots: &mut [i32], key_scales: KvScales<'_>, query: &Scoring) -> (u32, i32);
    /// Turns scores into exponentials times value scales; returns the exponentials' sum and the results' peak.
    fn weigh(&self, scores: &mut [i32], largest: i32, value_scales: &[i32], shift: u32) -> (u64, u32);
    /// The sum of each query's weighted values, to `sums[query * head_dim..]`, over a `run` of 32 pages at most.
    fn mix(&self, pages: HeadPages<'_>, run: Range<usize>, weights: &[&[i16]], sums: &mut [i32]);
}

impl dyn Kernels + '_ {
    /// Transforms `values`, which it may change, and rounds them into the input of a matmul.
    pub(crate) fn quantise_input(&self, values: &mut [i32], unit: Scale, to: &mut CodeBuffer) {
        self.quantise_parts(values, &[unit], std::slice::from_mut(to));
        to.spill(self);
    }

    /// [`Kernels::sums`] of int8 weights.
    pub(crate) fn matmul(&self, panels: &[i8], inputs: &[Codes<'_>], sums: &mut [Lanes]) {
        self.sums(Panels::Int8(panels), inputs, &mut [], sums);
    }
}

/// The matmul of many inputs with whole blocks of outputs.
pub(crate) trait BlockKernels: Sync {
    /// `room` has the words of each input, and of [`BLOCK_ROWS`] more.
    fn flip<'a>(&self, inputs: &[Codes<'_>], room: &'a mut [i32]) -> Flipped<'a>;
    /// As [`Kernels::sums`], for [`BLOCK_PANELS`].
    fn block_sums(&self, block: Panels<'_>, inputs: Flipped<'_>, room: &mut [i8], sums: &mut [Lanes], taker: Taker<'_>);
}

/// Kernels that only an encoder uses. They are large, and in a trait of their own a game with no embedder links none.
pub(crate) trait EncoderKernels: Debug + Send + Sync {
    /// All of attention, for narrow `queries` that each see the first `length` positions and no others. It may decline,
    /// as it does if anything could be clamped.
    fn try_attend(
        &self,
        _pages: HeadPages<'_>,
        _length: usize,
        _queries: &[&NarrowHead],
        _results: &mut [[i32; LEAST_HEAD]],
    ) -> bool {
        false
    }
}
