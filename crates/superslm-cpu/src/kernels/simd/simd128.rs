use std::arch::wasm32::*;

use bytemuck::cast;

use super::instructions;
use super::quarters::Quarters;

/// WebAssembly's vectors. A module cannot ask for them: an engine without them refuses it whole.
///
/// The relaxed dot product is left out, since engines may disagree on it for codes of 8 bits.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Simd128;

impl Quarters for Simd128 {
    type Register = v128;

    const TILE_ROWS: usize = 4;
    const FEW_SUMS: usize = 0;

    #[inline(always)]
    fn enter<T>(self, work: impl FnOnce() -> T) -> T {
        #[target_feature(enable = "simd128")]
        fn enabled<T>(work: impl FnOnce() -> T) -> T {
            work()
        }
        enabled(work)
    }

    instructions! {
        fn splat(self, value: i32) -> v128 { i32x4_splat(value) }
        fn widen_u16(self, from: [u16; 4]) -> v128 { u32x4_extend_low_u16x8(u64x2_splat(cast(from))) }
        fn widen_i8(self, from: [i8; 8]) -> v128 { i16x8_extend_low_i8x16(u64x2_splat(cast(from))) }
        fn pack_to_i16(self, a: v128, b: v128) -> v128 { i16x8_narrow_i32x4(a, b) }
        fn pack_to_i8(self, a: v128, b: v128) -> v128 { i8x16_narrow_i16x8(a, b) }
        fn add(self, a: v128, b: v128) -> v128 { i32x4_add(a, b) }
        fn sub(self, a: v128, b: v128) -> v128 { i32x4_sub(a, b) }
        fn mul(self, a: v128, b: v128) -> v128 { i32x4_mul(a, b) }
        fn max(self, a: v128, b: v128) -> v128 { i32x4_max(a, b) }
        fn and(self, a: v128, b: v128) -> v128 { v128_and(a, b) }
        fn or(self, a: v128, b: v128) -> v128 { v128_or(a, b) }
        fn xor(self, a: v128, b: v128) -> v128 { v128_xor(a, b) }
        fn abs(self, a: v128) -> v128 { i32x4_abs(a) }
        fn shl(self, a: v128, count: u32) -> v128 { i32x4_shl(a, count) }
        fn shr(self, a: v128, count: u32) -> v128 { i32x4_shr(a, count) }
        fn shr_unsigned(self, a: v128, count: u32) -> v128 { u32x4_shr(a, count) }
        fn is_zero(self, a: v128) -> bool { !v128_any_true(a) }
        fn shuffle_bytes(self, table: v128, indices: v128) -> v128 { i8x16_swizzle(table, indices) }

        fn unzip(self, a: v128, b: v128) -> [v128; 2] {
            [i32x4_shuffle::<0, 2, 4, 6>(a, b), i32x4_shuffle::<1, 3, 5, 7>(a, b)]
        }

        fn shr_each(self, a: v128, counts: v128) -> v128 {
            // A shift takes one count for all lanes, so each bit of the counts chooses one.
            let mut result = self.and(a, u32x4_lt(counts, self.splat(32)));
            for bit in 0..5 {
                let is_set = self.shr(self.shl(counts, 31 - bit), 31);
                result = v128_bitselect(self.shr_unsigned(result, 1 << bit), result, is_set);
            }
            result
        }

        fn mul_shift(self, a: v128, b: v128, shift: u32) -> v128 {
            // x86 has no 64-bit arithmetic shift, so at most 32 bits go at first and the rest afterwards.
            let (half, first) = (i64x2_splat(1 << (shift - 1)), shift.min(32));
            let low = u64x2_shr(i64x2_add(i64x2_extmul_low_i32x4(a, b), half), first);
            let high = u64x2_shr(i64x2_add(i64x2_extmul_high_i32x4(a, b), half), first);
            self.shr(self.unzip(low, high)[0], shift - first)
        }

        fn dot_quads(self, sums: v128, quads: v128, input: i32) -> v128 {
            let input = self.splat(input);
            let even = i32x4_dot_i16x8(i16x8_shr(i16x8_shl(quads, 8), 8), i16x8_shr(i16x8_shl(input, 8), 8));
            self.add(sums, self.add(even, i32x4_dot_i16x8(i16x8_shr(quads, 8), i16x8_shr(input, 8))))
        }

        fn dot_pairs(self, sums: v128, pairs: v128, input: i32) -> v128 {
            self.add(sums, i32x4_dot_i16x8(pairs, self.splat(input)))
        }
    }
}
