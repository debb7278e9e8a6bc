//! The vector kernels, written once over sixteen 32-bit lanes. A tier supplies the instructions.
//!
//! Whatever touches vectors is `inline(always)` and uses loops rather than iterator adaptors with closures: code that is not
//! inlined into [`Simd::enter`] is compiled without the tier's instructions.

#![allow(clippy::needless_range_loop, reason = "counted loops over constants unroll into registers")]

mod abreast;
mod attention;
#[cfg(target_arch = "x86_64")]
mod avx2;
#[cfg(target_arch = "x86_64")]
mod avx512;
mod bidirectional;
#[cfg(target_arch = "x86_64")]
mod blocks;
mod curves;
mod elementwise;
mod matmul;
#[cfg(target_arch = "aarch64")]
mod neon;
mod packed;
mod quantise;
mod quarters;
mod rescale;
#[cfg(target_arch = "wasm32")]
mod simd128;
#[cfg(target_arch = "x86_64")]
mod sse2;
mod tile;

use std::convert::identity;
use std::fmt::Debug;
use std::ops::Range;

use bytemuck::cast;
use superslm_core::Scale;
use superslm_format::Table;

#[cfg(target_arch = "aarch64")]
pub(super) use self::neon::Neon;
#[cfg(target_arch = "wasm32")]
pub(super) use self::simd128::Simd128;
#[cfg(target_arch = "x86_64")]
pub(super) use self::{avx2::Avx2, avx512::Avx512, sse2::Sse2};
use super::{
    BlockKernels, Clamped, EncoderKernels, Item, Kernels, KvScales, LEAST_HEAD, Lanes, LowRank, PanelScales, Panels,
    Rescale, Scoring,
};
use crate::codes::{CodeBuffer, Codes, NarrowHead, Spill};
use crate::page::HeadPages;
use crate::prefetch::{Span, Stream};
use crate::row::Middle;

/// The top bit of each byte. Flipping it adds 128 to a signed byte, or takes it off again.
const SIGNS: i32 = i32::from_le_bytes([0x80; 4]);

/// An instruction set. Holding a value of the type proves that the CPU has it.
///
/// Lane arithmetic wraps, and shift counts are below 32.
pub(super) trait Simd: Debug + Copy + Send + Sync {
    /// Sixteen `i32`.
    type Vector: Copy;
    /// The same without its special dot products, if another tier is that.
    type Plain: Simd;

    /// The most panels and inputs in a tile of a matmul, whose sums fit in registers: 1 or 2, and 2, 4, 6 or 8.
    const TILE_PANELS: usize;
    const TILE_ROWS: usize;
    /// So few sums would wait for their own multiplies, so a tile keeps two sets of them.
    const FEW_SUMS: usize;
    /// How many vectors go [abreast](abreast) without running out of registers: 1, 2 or 4.
    const ABREAST: usize;
    /// What [`dot_quads`](Self::dot_quads) wants added to each weight: 128 if it takes them unsigned, or else 0.
    const OFFSET: i32;
    /// Whether a tile of several rows should use [`dot_octets`](Self::dot_octets).
    const OCTETS: bool = false;
    /// Whether any word is [`oversized`](Self::oversized).
    const SPILLS: bool;

    /// Runs `work` in a function that is compiled with these instructions.
    fn enter<T>(self, work: impl FnOnce() -> T) -> T;

    fn plain(self) -> Self::Plain;

    fn block_kernels(&self) -> Option<&dyn BlockKernels> {
        None
    }

    fn splat(self, value: i32) -> Self::Vector;
    fn load(self, from: &Lanes) -> Self::Vector;
    fn load_u16(self, from: &[u16; 16]) -> Self::Vector;
    fn lanes(self, vector: Self::Vector) -> Lanes;
    /// Saturates.
    fn to_i8(self, vector: Self::Vector) -> [i8; 16];
    /// Saturates.
    fn to_i16(self, vector: Self::Vector) -> [i16; 16];

    fn add(self, a: Self::Vector, b: Self::Vector) -> Self::Vector;
    fn sub(self, a: Self::Vector, b: Self::Vector) -> Self::Vector;
    fn mul(self, a: Self::Vector, b: Self::Vector) -> Self::Vector;
    /// As [`mul`](Self::mul), for factors that fit 16 bits, of which `b` is not negative.
    #[inline(always)]
    fn mul_short(self, a: Self::Vector, b: Self::Vector) -> Self::Vector {
        self.mul(a, b)
    }
    fn max(self, a: Self::Vector, b: Self::Vector) -> Self::Vector;
    fn and(self, a: Self::Vector, b: Self::Vector) -> Self::Vector;
    fn or(self, a: Self::Vector, b: Self::Vector) -> Self::Vector;
    fn xor(self, a: Self::Vector, b: Self::Vector) -> Self::Vector;
    fn abs(self, a: Self::Vector) -> Self::Vector;
    fn shl(self, a: Self::Vector, count: u32) -> Self::Vector;
    fn shr(self, a: Self::Vector, count: u32) -> Self::Vector;
    fn shr_unsigned(self, a: Self::Vector, count: u32) -> Self::Vector;
    /// Unsigned, each lane by its own count; a count past 31 gives zero.
    fn shr_each(self, a: Self::Vector, counts: Self::Vector) -> Self::Vector;
    /// The low 32 bits of [`superslm_core::fixed::mul_shift`].
    fn mul_shift(self, a: Self::Vector, b: Self::Vector, shift: u32) -> Self::Vector;
    /// The same for a shift above 32, which needs only the upper half of each product.
    #[inline(always)]
    fn mul_shift_far(self, a: Self::Vector, b: Self::Vector, shift: u32) -> Self::Vector {
        self.mul_shift(a, b, shift)
    }
    fn is_zero(self, a: Self::Vector) -> bool;
    /// The Hadamard transform of the 32 lanes of each pair.
    fn hadamard(self, pairs: &mut [[Self::Vector; 2]]);

    /// Four weights a lane, each plus [`OFFSET`](Self::OFFSET).
    #[inline(always)]
    fn load_quads(self, from: &[i8; 64]) -> Self::Vector {
        let quads = self.load(&cast(*from));
        if Self::OFFSET == 0 { quads } else { self.xor(quads, self.splat(SIGNS)) }
    }
    /// A bit for each word of codes that [`dot_quads`](Self::dot_quads) might not multiply exactly.
    /// Half of any word is fine.
    #[inline(always)]
    fn oversized(self, _words: Self::Vector) -> u16 {
        0
    }
    /// Adds to each lane its four weights times the four codes of `input`.
    fn dot_quads(self, sums: Self::Vector, quads: Self::Vector, input: i32) -> Self::Vector;
    /// As [`dot_quads`](Self::dot_quads) for two lines and every row. It may keep sums that start at zero in an order
    /// of its own, which [`untangle`](Self::untangle) undoes.
    #[inline(always)]
    fn dot_octets<const R: usize>(
        self,
        _sums: &mut [Self::Vector; R],
        _quads: [Self::Vector; 2],
        _inputs: [[i32; 2]; R],
    ) {
        unreachable!("only a tier with `OCTETS` is asked")
    }
    #[inline(always)]
    fn untangle<const R: usize>(self, _sums: &mut [Self::Vector; R]) {}
    /// A table for each four lanes, with each code plus [`OFFSET`](Self::OFFSET).
    fn load_tables(self, tables: [&Table; 4]) -> Self::Vector;
    /// Looks each byte of `indices`, which is below 16, up in the table of its lane.
    fn shuffle_bytes(self, tables: Self::Vector, indices: Self::Vector) -> Self::Vector;
    /// Two 16-bit values a lane.
    fn widen_pairs(self, from: &[i8; 32]) -> Self::Vector;
    /// Adds to each lane its two 16-bit values times the two of `input`. The sums must fit.
    fn dot_pairs(self, sums: Self::Vector, pairs: Self::Vector, input: i32) -> Self::Vector;
}

/// Defines methods of [`Simd`] whose bodies are intrinsics that touch no memory.
macro_rules! instructions {
    ($(fn $name:ident($proof:ident $(, $argument:ident: $type:ty)*) -> $result:ty $body:block)*) => {$(
        #[inline(always)]
        #[allow(unused_unsafe, reason = "some methods only call others")]
        fn $name($proof $(, $argument: $type)*) -> $result {
            // SAFETY: the intrinsics need nothing but their CPU features, which holding `self` proves.
            unsafe { $body }
        }
    )*};
}
use instructions;

/// Forwards each kernel to the function of its name, inside the instructions of the tier that `$tier` gives.
macro_rules! forward {
    ($tier:path: $($module:ident::$name:ident($($argument:ident: $type:ty),*) $(-> $result:ty)?;)*) => {$(
        fn $name(&self, $($argument: $type),*) $(-> $result)? {
            // A function of its own, so that tiers which are given the same one share its code.
            fn entered<T: Simd>(simd: T, $($argument: $type),*) $(-> $result)? {
                // Borrowed: copying a struct that the caller has just written would wait for all its earlier stores.
                simd.enter(#[inline(always)] || $module::$name(simd, $($argument),*))
            }
            entered($tier(*self), $($argument),*)
        }
    )*};
}

impl<S: Simd> EncoderKernels for S {
    forward! {
        identity:
        bidirectional::try_attend(
            pages: HeadPages<'_>, length: usize, queries: &[&NarrowHead], results: &mut [[i32; LEAST_HEAD]]
        ) -> bool;
    }
}

impl<S: Simd> Kernels for S {
    forward! {
        S::plain:
        elementwise::peak(values: &[i32]) -> u32;
        elementwise::shift(from: &[i32], exponent: i32, to: &mut [i32]);
        elementwise::multiply(values: &mut [i32], factors: &[i32], shift: u32);
        elementwise::scale(values: &mut [i32], factor: i32, shift: u32);
        elementwise::scale_clamped(values: &mut [i32], factor: i32, shift: u32) -> u32;
        elementwise::centre(values: &mut [i32], factor: i32);
        elementwise::sum_squares(values: &[i32], shift: u32) -> i32;
        elementwise::add_clamped(values: &mut [i32], addend: &[i32]) -> u32;
        elementwise::add_tap(codes: &[i16], weights: &[i32], shift: u32, sums: &mut [i32]);
        curves::gelu(from: &[i32], to: &mut [i32]);
        curves::gelu_erf(from: &[i32], to: &mut [i32]);
        curves::silu(from: &[i32], to: &mut [i32]);
        elementwise::rotate(head: &mut [i32], table: &[i32]);
        elementwise::transform(values: &mut [i32], exponent: i32) -> u32;
        elementwise::narrow(from: &[i32], to: &mut [i8]) -> i32;
        elementwise::narrow_wide(from: &[i32], exponent: i32, to: &mut [i16]);
        rescale::rescale(panel: PanelScales<'_>, rows: &[Rescale<'_>], sums: &mut [Lanes], clamped: &mut Clamped<'_>);
        quantise::quantise_parts(values: &mut [i32], units: &[Scale], to: &mut [CodeBuffer]);
        curves::weigh(scores: &mut [i32], largest: i32, value_scales: &[i32], shift: u32) -> (u64, u32);
    }
    forward! {
        identity:
        matmul::spill(words: &mut [i32], spills: &mut [Spill]) -> usize;
        rescale::add_low_rank(term: &LowRank<'_>, middles: &[&[Middle]], results: &mut [Lanes]) -> u32;
        quantise::round_heads(from: &[[i32; LEAST_HEAD]], queries: usize, to: &mut [NarrowHead]);
        attention::key_dots(pages: HeadPages<'_>, queries: &[Codes<'_>], dots: &mut [Lanes], scales: [&mut [Lanes]; 2]);
        attention::score(dots: &mut [i32], key_scales: KvScales<'_>, query: &Scoring) -> (u32, i32);
        attention::mix(pages: HeadPages<'_>, run: Range<usize>, weights: &[&[i16]], sums: &mut [i32]);
    }

    unsafe fn try_rescale(&self, item: &Item<'_>, rows: Range<usize>, sums: &[Lanes]) -> bool {
        let simd = *self;
        simd.enter(
            #[inline(always)]
            // SAFETY: the caller makes the same promise.
            || unsafe { rescale::try_rescale(simd, item, rows, sums) },
        )
    }

    fn sums(&self, panels: Panels<'_>, inputs: &[Codes<'_>], room: &mut [i8], sums: &mut [Lanes]) {
        let (simd, tiles) = (*self, inputs.len().div_ceil(S::TILE_ROWS));
        // One or two tiles are bound by memory. More, or two full ones of two panels, have time to fetch the next.
        match panels {
            Panels::Int8(codes) if tiles > 2 || (S::TILE_PANELS == 2 && inputs.len() == 2 * S::TILE_ROWS) => {
                matmul::in_tiles(simd, codes.as_chunks().0, inputs, Span::after(codes), sums)
            }
            Panels::Int8(codes) | Panels::Lone(codes) => {
                let ahead =
                    if let Panels::Lone(_) = panels { Stream::within(codes) } else { Stream::before(codes.as_ptr()) };
                matmul::in_a_stream(simd, codes.as_chunks().0, ahead, inputs, (sums, inputs.len()));
            }
            Panels::Packed(packed) if tiles > 1 => {
                matmul::in_tiles(simd, packed::expand(simd, packed, room), inputs, Span::after(packed.nibbles), sums);
            }
            Panels::Packed(packed) => packed::in_one_tile(simd, packed, inputs, sums),
        }
    }

    fn for_blocks(&self, inputs: usize) -> Option<&dyn BlockKernels> {
        // Fewer rows wait for memory either way, and the row of zeros would only add to them.
        self.block_kernels().filter(|_| inputs > 3 * S::TILE_ROWS)
    }
}

#[inline(always)]
fn vectors(values: &[i32]) -> &[Lanes] {
    values.as_chunks().0
}

#[inline(always)]
fn vectors_mut(values: &mut [i32]) -> &mut [Lanes] {
    values.as_chunks_mut().0
}
