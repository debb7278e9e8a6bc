use std::arch::x86_64::*;

use bytemuck::cast;
use superslm_format::Table;

use super::{Simd, instructions};
use crate::kernels::Lanes;

/// AVX2, and with `VNNI` the dot products of AVX-VNNI.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Avx2<const VNNI: bool>(());

impl<const VNNI: bool> Avx2<VNNI> {
    pub(crate) fn new() -> Option<Self> {
        (is_x86_feature_detected!("avx2") && (!VNNI || is_x86_feature_detected!("avxvnni"))).then_some(Self(()))
    }

    pub(crate) fn detect() -> Option<&'static Self> {
        Self::new().map(|_| &Self(()))
    }
}

type Vector = [__m256i; 2];

/// Evaluates an expression for each half of the named vectors.
macro_rules! halves {
    ($($vector:ident),* => $expression:expr) => {
        [{ $(let $vector = $vector[0];)* $expression }, { $(let $vector = $vector[1];)* $expression }]
    };
}

impl<const VNNI: bool> Simd for Avx2<VNNI> {
    type Vector = Vector;
    type Plain = Avx2<false>;

    const TILE_PANELS: usize = 1;
    const TILE_ROWS: usize = if VNNI { 6 } else { 4 };
    const FEW_SUMS: usize = 2;
    const ABREAST: usize = 2;
    const OFFSET: i32 = 128;
    const SPILLS: bool = !VNNI;

    fn plain(self) -> Self::Plain {
        Avx2(())
    }

    #[inline(always)]
    fn enter<T>(self, work: impl FnOnce() -> T) -> T {
        #[target_feature(enable = "avx2")]
        fn enabled<T>(work: impl FnOnce() -> T) -> T {
            work()
        }
        #[target_feature(enable = "avx2,avxvnni")]
        fn with_vnni<T>(work: impl FnOnce() -> T) -> T {
            work()
        }
        // SAFETY: an `Avx2` is made only on a CPU that has what its parameter asks for.
        unsafe { if VNNI { with_vnni(work) } else { enabled(work) } }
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
        fn splat(self, value: i32) -> Vector { [_mm256_set1_epi32(value); 2] }
        fn add(self, a: Vector, b: Vector) -> Vector { halves!(a, b => _mm256_add_epi32(a, b)) }
        fn sub(self, a: Vector, b: Vector) -> Vector { halves!(a, b => _mm256_sub_epi32(a, b)) }
        fn mul(self, a: Vector, b: Vector) -> Vector { halves!(a, b => _mm256_mullo_epi32(a, b)) }
        fn mul_short(self, a: Vector, b: Vector) -> Vector { halves!(a, b => _mm256_madd_epi16(a, b)) }
        fn max(self, a: Vector, b: Vector) -> Vector { halves!(a, b => _mm256_max_epi32(a, b)) }
        fn and(self, a: Vector, b: Vector) -> Vector { halves!(a, b => _mm256_and_si256(a, b)) }
        fn or(self, a: Vector, b: Vector) -> Vector { halves!(a, b => _mm256_or_si256(a, b)) }
        fn xor(self, a: Vector, b: Vector) -> Vector { halves!(a, b => _mm256_xor_si256(a, b)) }
        fn abs(self, a: Vector) -> Vector { halves!(a => _mm256_abs_epi32(a)) }
        fn shr_each(self, a: Vector, counts: Vector) -> Vector { halves!(a, counts => _mm256_srlv_epi32(a, counts)) }

        fn shl(self, a: Vector, count: u32) -> Vector {
            halves!(a => _mm256_sllv_epi32(a, _mm256_set1_epi32(count as i32)))
        }

        fn shr(self, a: Vector, count: u32) -> Vector {
            halves!(a => _mm256_srav_epi32(a, _mm256_set1_epi32(count as i32)))
        }

        fn shr_unsigned(self, a: Vector, count: u32) -> Vector {
            self.shr_each(a, self.splat(count as i32))
        }

        fn load_u16(self, from: &[u16; 16]) -> Vector {
            let from: [__m128i; 2] = cast(*from);
            halves!(from => _mm256_cvtepu16_epi32(from))
        }

        fn to_i8(self, vector: Vector) -> [i8; 16] {
            let [low, high] = cast(self.to_i16(vector));
            cast(_mm_packs_epi16(low, high))
        }

        fn to_i16(self, vector: Vector) -> [i16; 16] {
            cast(_mm256_permute4x64_epi64::<0b11_01_10_00>(_mm256_packs_epi32(vector[0], vector[1])))
        }

        fn mul_shift(self, a: Vector, b: Vector, shift: u32) -> Vector {
            // There is no 64-bit arithmetic shift, so at most 32 bits go at first and the rest afterwards.
            let first = i64::from(shift.min(32));
            let half = _mm256_set1_epi64x(1 << (shift - 1));
            let merged = halves!(a, b => {
                let even = _mm256_mul_epi32(a, b);
                let odd = _mm256_mul_epi32(_mm256_shuffle_epi32::<0xf5>(a), _mm256_shuffle_epi32::<0xf5>(b));
                _mm256_blend_epi32::<0xaa>(
                    _mm256_srlv_epi64(_mm256_add_epi64(even, half), _mm256_set1_epi64x(first)),
                    _mm256_sllv_epi64(_mm256_add_epi64(odd, half), _mm256_set1_epi64x(32 - first)),
                )
            });
            self.shr(merged, shift.saturating_sub(32))
        }

        fn mul_shift_far(self, a: Vector, b: Vector, shift: u32) -> Vector {
            let upper = halves!(a, b => {
                let odd = _mm256_mul_epi32(_mm256_shuffle_epi32::<0xf5>(a), _mm256_shuffle_epi32::<0xf5>(b));
                _mm256_blend_epi32::<0xaa>(_mm256_shuffle_epi32::<0xf5>(_mm256_mul_epi32(a, b)), odd)
            });
            self.shr(self.add(upper, self.splat(1 << (shift - 33))), shift - 32)
        }

        fn is_zero(self, a: Vector) -> bool {
            let both = _mm256_or_si256(a[0], a[1]);
            _mm256_testz_si256(both, both) == 1
        }

        fn hadamard(self, pairs: &mut [[Vector; 2]]) -> () {
            for pair in pairs {
                let [mut a, mut b] = *pair;
                // A round pairs neighbours among four lanes of each, and turns their indices by one bit; three restore them.
                for _ in 0..3 {
                    let even = halves!(a, b => cast(_mm256_shuffle_ps::<0x88>(cast(a), cast(b))));
                    let odd = halves!(a, b => cast(_mm256_shuffle_ps::<0xdd>(cast(a), cast(b))));
                    (a, b) = (self.add(even, odd), self.sub(even, odd));
                }
                // Likewise for the four quarters of each vector, in two rounds.
                (a, b) = ([a[0], b[0]], [a[1], b[1]]);
                for _ in 0..2 {
                    let even = halves!(a, b => _mm256_permute2x128_si256::<0x20>(a, b));
                    let odd = halves!(a, b => _mm256_permute2x128_si256::<0x31>(a, b));
                    (a, b) = (self.add(even, odd), self.sub(even, odd));
                }
                *pair = [[a[0], b[0]], [a[1], b[1]]];
            }
        }

        fn oversized(self, words: Vector) -> u16 {
            // `maddubs` saturates at 16 bits, which weights of 255 reach only with two codes that sum past 128. That is
            // about one pair in a hundred, and setting those aside costs far less than moving signs in the inner loop.
            let [low, high] = halves!(words => {
                let pairs = _mm256_abs_epi16(_mm256_maddubs_epi16(_mm256_set1_epi8(1), words));
                let fine = _mm256_cmpeq_epi32(_mm256_subs_epu16(pairs, _mm256_set1_epi16(128)), _mm256_setzero_si256());
                _mm256_movemask_ps(_mm256_castsi256_ps(fine)) as u16
            });
            !(high << 8 | low)
        }

        fn dot_quads(self, sums: Vector, quads: Vector, input: i32) -> Vector {
            if VNNI {
                return halves!(sums, quads => _mm256_dpbusd_avx_epi32(sums, quads, _mm256_set1_epi32(input)));
            }
            halves!(sums, quads => {
                let pairs = _mm256_maddubs_epi16(quads, _mm256_set1_epi32(input));
                _mm256_add_epi32(sums, _mm256_madd_epi16(pairs, _mm256_set1_epi16(1)))
            })
        }

        fn load_tables(self, tables: [&Table; 4]) -> Vector {
            [_mm256_set_m128i(cast(*tables[1]), cast(*tables[0])), _mm256_set_m128i(cast(*tables[3]), cast(*tables[2]))]
        }

        fn shuffle_bytes(self, tables: Vector, indices: Vector) -> Vector {
            halves!(tables, indices => _mm256_shuffle_epi8(tables, indices))
        }

        fn widen_pairs(self, from: &[i8; 32]) -> Vector {
            let from: [__m128i; 2] = cast(*from);
            halves!(from => _mm256_cvtepi8_epi16(from))
        }

        fn dot_pairs(self, sums: Vector, pairs: Vector, input: i32) -> Vector {
            if VNNI {
                // The compiler splits the form that wraps into a multiply and an add.
                return halves!(sums, pairs => _mm256_dpwssds_avx_epi32(sums, pairs, _mm256_set1_epi32(input)));
            }
            halves!(sums, pairs => _mm256_add_epi32(sums, _mm256_madd_epi16(pairs, _mm256_set1_epi32(input))))
        }
    }
}
