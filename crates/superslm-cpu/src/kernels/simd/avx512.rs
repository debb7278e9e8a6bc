use std::arch::asm;
use std::arch::x86_64::*;

use bytemuck::cast;
use superslm_format::Table;

use super::{Simd, instructions};
use crate::kernels::{BlockKernels, Lanes};

#[derive(Debug, Clone, Copy)]
pub(crate) struct Avx512(());

impl Avx512 {
    pub(crate) fn new() -> Option<Self> {
        let present = is_x86_feature_detected!("avx512f")
            && is_x86_feature_detected!("avx512bw")
            && is_x86_feature_detected!("avx512vnni");
        present.then_some(Self(()))
    }

    pub(crate) fn detect() -> Option<&'static Self> {
        Self::new().map(|_| &Self(()))
    }

    /// As [`Simd::dot_quads`], with the weights as they are, and with 128 added to each code of `input` instead.
    #[inline(always)]
    pub(super) fn dot_flipped(self, sums: Vector, quads: Vector, input: i32) -> Vector {
        // SAFETY: the intrinsic needs nothing but its CPU features, which holding `self` proves.
        unsafe { _mm512_dpbusd_epi32(sums, self.splat(input), quads) }
    }
}

/// Hides that the counts are all the same. The compiler would use the shift by one count, which costs Intel twice as
/// much.
#[inline]
#[target_feature(enable = "avx512f")]
fn opaque(mut counts: Vector) -> Vector {
    // SAFETY: it has no instruction.
    unsafe { asm!("/* {} */", inout(zmm_reg) counts, options(pure, nomem, nostack, preserves_flags)) };
    counts
}

type Vector = __m512i;

/// For each shift, what rounds it and the shift itself. Loading these leaves the vector units free.
static ROUNDING: [[i64; 2]; 64] = {
    let (mut table, mut shift) = ([[0; 2]; 64], 1);
    while shift < table.len() {
        table[shift] = [1 << (shift - 1), shift as i64];
        shift += 1;
    }
    table
};

impl Simd for Avx512 {
    type Vector = Vector;
    type Plain = Self;

    const TILE_PANELS: usize = 2;
    const TILE_ROWS: usize = 8;
    const FEW_SUMS: usize = 2;
    const ABREAST: usize = 4;
    const OFFSET: i32 = 128;
    const SPILLS: bool = false;

    fn plain(self) -> Self::Plain {
        self
    }

    #[inline(always)]
    fn enter<T>(self, work: impl FnOnce() -> T) -> T {
        #[target_feature(enable = "avx512f,avx512bw,avx512vnni")]
        fn enabled<T>(work: impl FnOnce() -> T) -> T {
            work()
        }
        // SAFETY: an `Avx512` is made only on a CPU that has these.
        unsafe { enabled(work) }
    }

    fn block_kernels(&self) -> Option<&dyn BlockKernels> {
        Some(self)
    }

    #[inline(always)]
    fn load(self, from: &Lanes) -> Vector {
        cast(*from)
    }

    #[inline(always)]
    fn lanes(self, vector: Vector) -> Lanes {
        cast(vector)
    }

    instructions! {
        fn splat(self, value: i32) -> Vector { _mm512_set1_epi32(value) }
        fn load_u16(self, from: &[u16; 16]) -> Vector { _mm512_cvtepu16_epi32(cast(*from)) }
        fn to_i8(self, vector: Vector) -> [i8; 16] { cast(_mm512_cvtsepi32_epi8(vector)) }
        fn to_i16(self, vector: Vector) -> [i16; 16] { cast(_mm512_cvtsepi32_epi16(vector)) }
        fn add(self, a: Vector, b: Vector) -> Vector { _mm512_add_epi32(a, b) }
        fn sub(self, a: Vector, b: Vector) -> Vector { _mm512_sub_epi32(a, b) }
        fn mul(self, a: Vector, b: Vector) -> Vector { _mm512_mullo_epi32(a, b) }
        fn mul_short(self, a: Vector, b: Vector) -> Vector { _mm512_madd_epi16(a, b) }
        fn max(self, a: Vector, b: Vector) -> Vector { _mm512_max_epi32(a, b) }
        fn and(self, a: Vector, b: Vector) -> Vector { _mm512_and_si512(a, b) }
        fn or(self, a: Vector, b: Vector) -> Vector { _mm512_or_si512(a, b) }
        fn xor(self, a: Vector, b: Vector) -> Vector { _mm512_xor_si512(a, b) }
        fn abs(self, a: Vector) -> Vector { _mm512_abs_epi32(a) }
        fn shl(self, a: Vector, count: u32) -> Vector { _mm512_sllv_epi32(a, self.splat(count as i32)) }
        fn shr(self, a: Vector, count: u32) -> Vector { _mm512_srav_epi32(a, self.splat(count as i32)) }
        fn shr_unsigned(self, a: Vector, count: u32) -> Vector { self.shr_each(a, self.splat(count as i32)) }
        fn shr_each(self, a: Vector, counts: Vector) -> Vector { _mm512_srlv_epi32(a, counts) }
        fn is_zero(self, a: Vector) -> bool { _mm512_test_epi32_mask(a, a) == 0 }
        fn widen_pairs(self, from: &[i8; 32]) -> Vector { _mm512_cvtepi8_epi16(cast(*from)) }
        fn shuffle_bytes(self, tables: Vector, indices: Vector) -> Vector { _mm512_shuffle_epi8(tables, indices) }

        fn mul_shift(self, a: Vector, b: Vector, shift: u32) -> Vector {
            let [half, shift] = ROUNDING[shift as usize % ROUNDING.len()];
            let (half, shift) = (_mm512_set1_epi64(half), opaque(_mm512_set1_epi64(shift)));
            let even = _mm512_mul_epi32(a, b);
            let odd = _mm512_mul_epi32(_mm512_shuffle_epi32::<0xf5>(a), _mm512_shuffle_epi32::<0xf5>(b));
            let even = _mm512_srav_epi64(_mm512_add_epi64(even, half), shift);
            let odd = _mm512_srav_epi64(_mm512_add_epi64(odd, half), shift);
            _mm512_mask_shuffle_epi32::<0xa0>(even, 0xaaaa, odd)
        }

        fn mul_shift_far(self, a: Vector, b: Vector, shift: u32) -> Vector {
            let odd = _mm512_mul_epi32(_mm512_shuffle_epi32::<0xf5>(a), _mm512_shuffle_epi32::<0xf5>(b));
            let upper = _mm512_mask_shuffle_epi32::<0xf5>(odd, 0x5555, _mm512_mul_epi32(a, b));
            self.shr(self.add(upper, self.splat(1 << (shift - 33))), shift - 32)
        }

        fn load_tables(self, tables: [&Table; 4]) -> Vector {
            let all = _mm512_broadcast_i32x4(cast(*tables[0]));
            let all = _mm512_inserti32x4::<1>(all, cast(*tables[1]));
            let all = _mm512_inserti32x4::<2>(all, cast(*tables[2]));
            _mm512_inserti32x4::<3>(all, cast(*tables[3]))
        }

        fn hadamard(self, pairs: &mut [[Vector; 2]]) -> () {
            // A round pairs neighbours, and so turns the lanes' indices by one bit; five restore them.
            let evens = _mm512_setr_epi32(0, 2, 4, 6, 8, 10, 12, 14, 16, 18, 20, 22, 24, 26, 28, 30);
            let odds = self.add(evens, self.splat(1));
            for _ in 0..5 {
                for [a, b] in &mut *pairs {
                    let (even, odd) = (_mm512_permutex2var_epi32(*a, evens, *b), _mm512_permutex2var_epi32(*a, odds, *b));
                    (*a, *b) = (self.add(even, odd), self.sub(even, odd));
                }
            }
        }

        fn dot_quads(self, sums: Vector, quads: Vector, input: i32) -> Vector {
            _mm512_dpbusd_epi32(sums, quads, self.splat(input))
        }

        fn dot_pairs(self, sums: Vector, pairs: Vector, input: i32) -> Vector {
            // The compiler splits the form that wraps into a multiply and an add.
            _mm512_dpwssds_epi32(sums, pairs, self.splat(input))
        }
    }
}
