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
use superslm_format::{PANEL, PackedPanels};
pub use tier::Kernel;

use crate::codes::{CodeBuffer, Codes, NarrowHead, Spill};
use crate::page::HeadPages;
use crate::parallel::Disjoint;
use crate::row::Middle;

/// One value for each row of a panel, or for each position of a page.
pub(crate) type Lanes = [i32; PANEL];

/// Is told of each row that had clamps: its index, and their count.
pub(crate) type Clamped<'a> = dyn FnMut(usize, u32) + 'a;

/// The panels in one item of a matmul: a multiple of every tier's tile.
pub(crate) const ITEM_PANELS: usize = 2;
/// The width of the narrowest head, which is too narrow for the Hadamard transform.
pub(crate) const LEAST_HEAD: usize = 32;
/// So far below every real score that its exponential is zero.
pub(crate) const MASKED: i32 = -LIMIT - (32 << SCORE_POINT);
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
    pub(crate) panels: [PanelScales<'a>; ITEM_PANELS],
    pub(crate) columns: usize,
    pub(crate) rows: &'a [Rescale<'a>],
    /// Each row's results, and its segment.
    pub(crate) outputs: &'a [(Disjoint<'a>, usize)],
}

/// What some rows have for one module of a matmul.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Middles<'a> {
    pub(crate) rows: &'a [&'a [Middle]],
    pub(crate) module: usize,
}

/// The scales of some keys or values.
#[derive(Debug, Clone, Copy)]
pub(crate) struct KvScales<'a> {
    pub(crate) values: &'a [i32],
    /// The largest of those that count.
    pub(crate) peak: u32,
}

/// Every slice is whole [`Lanes`] long. A returned `u32` that is not a peak counts clamps.
pub(crate) trait Kernels: Debug + Send + Sync {
    /// The largest magnitude.
    fn peak(&self, values: &[i32]) -> u32;
    fn largest(&self, values: &[i32]) -> i32;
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
    /// Transforms `values`, which it may change, and rounds them into the input of a matmul.
    fn quantise_input(&self, values: &mut [i32], unit: Scale, to: &mut CodeBuffer);
    /// Rounds a head of activations into each of `to`. So many `queries` come first, and become inputs of a matmul.
    fn round_heads(&self, from: &[[i32; LEAST_HEAD]], queries: usize, to: &mut [NarrowHead]);
    /// Stores values that fit 8 bits, and returns their sum.
    fn narrow(&self, from: &[i32], to: &mut [i8]) -> i32;
    /// Takes from narrow codes what this tier could not multiply exactly, and returns how many `spills` that makes.
    fn spill(&self, words: &mut [i32], spills: &mut [Spill]) -> usize;
    /// Shifts by `exponent` and stores 16 bits, saturating.
    fn narrow_wide(&self, from: &[i32], exponent: i32, to: &mut [i16]);

    /// The exact sums of whole `panels` with each input, to `sums[panel * inputs.len() + input]`.
    fn matmul(&self, panels: &[i8], inputs: &[Codes<'_>], sums: &mut [Lanes]);
    /// As [`matmul`](Self::matmul), with 4-bit weights. `room` has a byte for each of them.
    fn packed_matmul(&self, panels: PackedPanels<'_>, inputs: &[Codes<'_>], room: &mut [i8], sums: &mut [Lanes]);
    /// Turns one panel's sums, for each row, into activations.
    fn rescale(&self, panel: PanelScales<'_>, rows: &[Rescale<'_>], sums: &mut [Lanes], clamped: &mut Clamped<'_>);
    /// As [`rescale`](Self::rescale) for each panel of an item, straight into the rows' outputs. It may decline, as it
    /// does if anything could be clamped. The outputs then hold anything.
    ///
    /// # Safety
    ///
    /// No other thread may be writing these panels of the outputs.
    unsafe fn try_rescale(&self, _item: &Item<'_>, _sums: &[Lanes]) -> bool {
        false
    }
    /// Multiplies one panel of `codes` by each row's middle, and adds that to its results. The panel's index must be 0.
    fn add_low_rank(&self, codes: &[i8], panel: PanelScales<'_>, middles: Middles<'_>, results: &mut [Lanes]) -> u32;

    /// The exact product of each query with each key, to `dots[query * pages.count() + page]`.
    /// Also gathers the keys' and the values' `scales`.
    fn key_dots(&self, pages: HeadPages<'_>, queries: &[Codes<'_>], dots: &mut [Lanes], scales: [&mut [Lanes]; 2]);
    /// Turns one query's matmuls into scores.
    fn score(&self, dots: &mut [i32], key_scales: KvScales<'_>, query_mantissa: i32, shift: u32) -> u32;
    /// Turns scores into exponentials times value scales; returns the exponentials' sum and the results' peak.
    fn weigh(&self, scores: &mut [i32], largest: i32, value_scales: &[i32], shift: u32) -> (u64, u32);
    /// The sum of each query's weighted values, to `sums[query * head_dim..]`, over a `run` of 32 pages at most.
    fn mix(&self, pages: HeadPages<'_>, run: Range<usize>, weights: &[&[i16]], sums: &mut [i32]);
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
