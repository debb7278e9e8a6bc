use std::ops::Range;

use bytemuck::cast_slice;
use superslm_core::curves::{exp2_negative, gelu, gelu_erf, silu};
use superslm_core::fixed::{self, add_clamped, mul_shift, mul_shift_clamped, shift_for};
use superslm_core::{Levels, PAGE, Scale};
use superslm_format::{BLOCK, PANEL, QUAD, limits};

use super::{
    Clamped, EncoderKernels, Kernels, KvScales, LEAST_HEAD, Lanes, LowRank, MASKED, PanelScales, Panels, Rescale,
    Scoring,
};
use crate::codes::{CodeBuffer, Codes, NarrowHead, Spill};
use crate::page::{HeadPages, value_index};
use crate::quantise::quantise;
use crate::row::Middle;

/// The scalar tier. The others fall back on it where something may be clamped, which is too rare to be worth inlining.
#[derive(Debug, Clone, Copy)]
pub(super) struct Reference;

/// A panel, which keeps `N` columns of each row side by side, times an input.
fn panel_sums<T: Copy + Into<i32>, U: Copy + Into<i32>, const N: usize>(panel: &[T], input: &[U]) -> Lanes {
    let mut sums = [0; PANEL];
    for (rows, input) in panel.as_chunks::<N>().0.as_chunks::<PANEL>().0.iter().zip(input.as_chunks::<N>().0) {
        for (sum, row) in sums.iter_mut().zip(rows) {
            *sum += row.iter().zip(input).map(|(&a, &b)| a.into() * b.into()).sum::<i32>();
        }
    }
    sums
}

impl EncoderKernels for Reference {}

impl Kernels for Reference {
    fn peak(&self, values: &[i32]) -> u32 {
        values.iter().map(|value| value.unsigned_abs()).max().unwrap_or(0)
    }

    fn shift(&self, from: &[i32], exponent: i32, to: &mut [i32]) {
        to.iter_mut().zip(from).for_each(|(to, &from)| *to = fixed::shift(from, exponent));
    }

    fn multiply(&self, values: &mut [i32], factors: &[i32], shift: u32) {
        values.iter_mut().zip(factors).for_each(|(value, &factor)| *value = mul_shift(*value, factor, shift));
    }

    fn scale(&self, values: &mut [i32], factor: i32, shift: u32) {
        values.iter_mut().for_each(|value| *value = mul_shift(*value, factor, shift));
    }

    #[inline(never)]
    fn scale_clamped(&self, values: &mut [i32], factor: i32, shift: u32) -> u32 {
        let mut clamps = 0;
        values.iter_mut().for_each(|value| *value = mul_shift_clamped(*value, factor, shift, &mut clamps));
        clamps
    }

    fn centre(&self, values: &mut [i32], factor: i32) {
        let mean = mul_shift(values.iter().sum(), factor, 30);
        values.iter_mut().for_each(|value| *value -= mean);
    }

    fn sum_squares(&self, values: &[i32], shift: u32) -> i32 {
        values.iter().map(|&value| mul_shift(value, value, shift)).sum()
    }

    #[inline(never)]
    fn add_clamped(&self, values: &mut [i32], addend: &[i32]) -> u32 {
        let mut clamps = 0;
        values.iter_mut().zip(addend).for_each(|(value, &other)| *value = add_clamped(*value, other, &mut clamps));
        clamps
    }

    fn add_tap(&self, codes: &[i16], weights: &[i32], shift: u32, sums: &mut [i32]) {
        for ((sum, &code), &weight) in sums.iter_mut().zip(codes).zip(weights) {
            *sum += mul_shift(code.into(), weight, shift);
        }
    }

    fn gelu(&self, from: &[i32], to: &mut [i32]) {
        to.iter_mut().zip(from).for_each(|(to, &from)| *to = gelu(from));
    }

    fn gelu_erf(&self, from: &[i32], to: &mut [i32]) {
        to.iter_mut().zip(from).for_each(|(to, &from)| *to = gelu_erf(from));
    }

    fn silu(&self, from: &[i32], to: &mut [i32]) {
        to.iter_mut().zip(from).for_each(|(to, &from)| *to = silu(from));
    }

    fn rotate(&self, head: &mut [i32], table: &[i32]) {
        let half = head.len() / 2;
        for index in 0..half {
            let (x, y, cos, sin) = (head[index], head[half + index], table[index], table[half + index]);
            head[index] = mul_shift(x, cos, 31) - mul_shift(y, sin, 31);
            head[half + index] = mul_shift(y, cos, 31) + mul_shift(x, sin, 31);
        }
    }

    fn transform(&self, values: &mut [i32], exponent: i32) -> u32 {
        values.iter_mut().for_each(|value| *value = fixed::shift(*value, exponent));
        for distance in (0..BLOCK.ilog2()).map(|stage| 1 << stage) {
            for (low, high) in values.chunks_exact_mut(2 * distance).map(|pairs| pairs.split_at_mut(distance)) {
                low.iter_mut().zip(high).for_each(|(a, b)| (*a, *b) = (*a + *b, *a - *b));
            }
        }
        self.peak(values)
    }

    fn quantise_parts(&self, values: &mut [i32], units: &[Scale], to: &mut [CodeBuffer]) {
        for ((values, &unit), to) in values.chunks_exact_mut(values.len() / to.len()).zip(units).zip(to) {
            let scale = quantise(self, values, unit, Levels::Narrow);
            to.set_narrow(self, values, scale);
        }
    }

    fn round_heads(&self, from: &[[i32; LEAST_HEAD]], _queries: usize, to: &mut [NarrowHead]) {
        for (head, to) in from.iter().zip(to) {
            let scale = Scale::for_peak(self.peak(head), Levels::Narrow);
            let (multiplier, exponent) = scale.reciprocal();
            let codes = head.map(|value| mul_shift(value, multiplier, shift_for(exponent)));
            to.sum = self.narrow(&codes, bytemuck::cast_slice_mut(&mut to.words));
            to.scale = scale.times_power(-fixed::ACTIVATION_POINT);
        }
    }

    fn narrow(&self, from: &[i32], to: &mut [i8]) -> i32 {
        to.iter_mut().zip(from).for_each(|(to, &from)| *to = from as i8);
        from.iter().sum()
    }

    fn spill(&self, _words: &mut [i32], _spills: &mut [Spill]) -> usize {
        0
    }

    fn narrow_wide(&self, from: &[i32], exponent: i32, to: &mut [i16]) {
        for (to, &from) in to.iter_mut().zip(from) {
            *to = fixed::shift(from, exponent).clamp(i16::MIN.into(), i16::MAX.into()) as i16;
        }
    }

    fn sums(&self, panels: Panels<'_>, inputs: &[Codes<'_>], room: &mut [i8], sums: &mut [Lanes]) {
        let codes = match panels {
            Panels::Int8(codes) | Panels::Lone(codes) => codes,
            Panels::Packed(packed) => {
                packed.expand(room);
                &room[..2 * size_of_val(packed.nibbles)]
            }
        };
        let panels = codes.chunks_exact(inputs[0].words.len() * QUAD * PANEL);
        for (panel, sums) in panels.zip(sums.chunks_exact_mut(inputs.len())) {
            for (input, sums) in inputs.iter().zip(sums) {
                *sums = panel_sums::<i8, i8, QUAD>(panel, cast_slice(input.words));
            }
        }
    }

    #[inline(never)]
    fn rescale(&self, panel: PanelScales<'_>, rows: &[Rescale<'_>], sums: &mut [Lanes], clamped: &mut Clamped<'_>) {
        for (index, (row, sums)) in rows.iter().zip(sums).enumerate() {
            let (shift, clamps) = (shift_for(panel.exponent + row.scale.exponent()), &mut 0);
            for (lane, (sum, &scale)) in sums.iter_mut().zip(panel.scales).enumerate() {
                let term = mul_shift_clamped(*sum, i32::from(scale) * row.scale.mantissa(), shift, clamps);
                *sum = add_clamped(term, row.addend.map_or(0, |addend| addend[panel.index * PANEL + lane]), clamps);
            }
            if *clamps > 0 {
                clamped(index, *clamps);
            }
        }
    }

    fn add_low_rank(&self, term: &LowRank<'_>, middles: &[&[Middle]], results: &mut [Lanes]) -> u32 {
        let (LowRank { codes, scales: panel, module }, mut values, mut clamps) = (*term, [0; limits::RANK], 0);
        for (middle, results) in middles.iter().map(|row| &row[module]).zip(results) {
            let quads = middle.pairs.iter().take(codes.len() / PANEL / QUAD);
            values.as_chunks_mut().0.iter_mut().zip(quads).for_each(|(to, &[[a, c], [b, d]])| *to = [a, b, c, d]);
            let mut sums = [panel_sums::<i8, i16, QUAD>(codes, &values)];
            let row = Rescale { scale: middle.scale, addend: Some(results) };
            self.rescale(panel, &[row], &mut sums, &mut |_, count| clamps += count);
            *results = sums[0];
        }
        clamps
    }

    fn key_dots(&self, pages: HeadPages<'_>, queries: &[Codes<'_>], dots: &mut [Lanes], scales: [&mut [Lanes]; 2]) {
        let [key_scales, value_scales] = scales;
        for page in pages.warm..pages.count() {
            (key_scales[page], value_scales[page]) = (*pages.get(page).key_scales, *pages.get(page).value_scales);
        }
        for (query, dots) in queries.iter().zip(dots.chunks_exact_mut(pages.count())) {
            for (page, dots) in dots.iter_mut().enumerate() {
                let keys = pages.get(page).keys;
                *dots = if pages.layout.wide {
                    panel_sums::<i16, i16, 2>(cast_slice(keys), cast_slice(query.words))
                } else {
                    panel_sums::<i8, i8, QUAD>(cast_slice(keys), cast_slice(query.words))
                };
            }
        }
    }

    #[inline(never)]
    fn score(&self, dots: &mut [i32], key_scales: KvScales<'_>, query: &Scoring) -> (u32, i32) {
        let (mut clamps, mut largest) = (0, MASKED);
        for (position, (dot, &scale)) in dots.iter_mut().zip(key_scales.values).enumerate() {
            *dot = match query.seen.contains(&position) {
                true => mul_shift_clamped(*dot, mul_shift(scale, query.mantissa, 15), query.shift, &mut clamps),
                false => MASKED,
            };
            largest = largest.max(*dot);
        }
        (clamps, largest)
    }

    fn weigh(&self, scores: &mut [i32], largest: i32, value_scales: &[i32], shift: u32) -> (u64, u32) {
        let mut total = 0;
        for (score, &scale) in scores.iter_mut().zip(value_scales) {
            let exponential = exp2_negative(largest.abs_diff(*score));
            total += exponential as u64;
            *score = mul_shift(exponential, scale, shift);
        }
        (total, self.peak(scores))
    }

    fn mix(&self, pages: HeadPages<'_>, run: Range<usize>, weights: &[&[i16]], sums: &mut [i32]) {
        for (weights, sums) in weights.iter().zip(sums.chunks_exact_mut(pages.layout.head_dim)) {
            sums.fill(0);
            for (position, &weight) in weights[..run.end * PAGE].iter().enumerate().skip(run.start * PAGE) {
                let values = pages.get(position / PAGE).values;
                for (element, sum) in sums.iter_mut().enumerate() {
                    *sum += i32::from(weight) * i32::from(values[value_index(position % PAGE, element)]);
                }
            }
        }
    }
}
