use std::arch::asm;
use std::arch::x86_64::*;

use bytemuck::cast;

use super::instructions;
use super::quarters::Quarters;

/// What every x86-64 CPU has.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Sse2 {
    /// SSSE3's byte shuffle, without which 4-bit weights are looked up one by one. Nearly every CPU has it.
    has_shuffle: bool,
}

impl Sse2 {
    pub(crate) const PLAIN: Self = Self { has_shuffle: false };

    pub(crate) fn detect() -> &'static Self {
        if is_x86_feature_detected!("ssse3") { &Self { has_shuffle: true } } else { &Self::PLAIN }
    }
}

type Register = __m128i;

impl Quarters for Sse2 {
    type Register = Register;

    /// The sums of more would not fit the registers.
    const TILE_ROWS: usize = 2;
    const FEW_SUMS: usize = 0;

    #[inline(always)]
    fn enter<T>(self, work: impl FnOnce() -> T) -> T {
        work()
    }

    instructions! {
        fn splat(self, value: i32) -> Register { _mm_set1_epi32(value) }
        fn pack_to_i16(self, a: Register, b: Register) -> Register { _mm_packs_epi32(a, b) }
        fn pack_to_i8(self, a: Register, b: Register) -> Register { _mm_packs_epi16(a, b) }
        fn add(self, a: Register, b: Register) -> Register { _mm_add_epi32(a, b) }
        fn sub(self, a: Register, b: Register) -> Register { _mm_sub_epi32(a, b) }
        fn and(self, a: Register, b: Register) -> Register { _mm_and_si128(a, b) }
        fn or(self, a: Register, b: Register) -> Register { _mm_or_si128(a, b) }
        fn xor(self, a: Register, b: Register) -> Register { _mm_xor_si128(a, b) }
        fn abs(self, a: Register) -> Register { self.sub(self.xor(a, self.shr(a, 31)), self.shr(a, 31)) }
        fn shl(self, a: Register, count: u32) -> Register { _mm_sll_epi32(a, _mm_cvtsi32_si128(count as i32)) }
        fn shr(self, a: Register, count: u32) -> Register { _mm_sra_epi32(a, _mm_cvtsi32_si128(count as i32)) }
        fn shr_unsigned(self, a: Register, count: u32) -> Register { _mm_srl_epi32(a, _mm_cvtsi32_si128(count as i32)) }
        fn is_zero(self, a: Register) -> bool { _mm_movemask_epi8(_mm_cmpeq_epi32(a, self.splat(0))) == 0xffff }

        fn widen_u16(self, from: [u16; 4]) -> Register {
            _mm_unpacklo_epi16(_mm_cvtsi64_si128(cast(from)), self.splat(0))
        }

        fn widen_i8(self, from: [i8; 8]) -> Register {
            let bytes = _mm_cvtsi64_si128(cast(from));
            _mm_srai_epi16::<8>(_mm_unpacklo_epi8(bytes, bytes))
        }

        fn unzip(self, a: Register, b: Register) -> [Register; 2] {
            cast([_mm_shuffle_ps::<0x88>(cast(a), cast(b)), _mm_shuffle_ps::<0xdd>(cast(a), cast(b))])
        }

        fn mul(self, a: Register, b: Register) -> Register {
            let [first, second] = self.unsigned_products(a, b);
            self.unzip(first, second)[0]
        }

        fn max(self, a: Register, b: Register) -> Register {
            self.xor(b, self.and(self.xor(a, b), _mm_cmpgt_epi32(a, b)))
        }

        fn shr_each(self, a: Register, counts: Register) -> Register {
            // A shift takes one 64-bit count for all lanes, so there is a shift for each.
            let (low, high) = (_mm_unpacklo_epi32(counts, self.splat(0)), _mm_unpackhi_epi32(counts, self.splat(0)));
            let low = _mm_unpacklo_epi64(_mm_srl_epi32(a, low), _mm_srl_epi32(a, _mm_srli_si128::<8>(low)));
            let high = _mm_unpackhi_epi64(_mm_srl_epi32(a, high), _mm_srl_epi32(a, _mm_srli_si128::<8>(high)));
            cast(_mm_shuffle_ps::<0xcc>(cast(low), cast(high)))
        }

        fn mul_shift(self, a: Register, b: Register, shift: u32) -> Register {
            let ([first, second], half) = (self.unsigned_products(a, b), _mm_set1_epi64x(1 << (shift - 1)));
            let [low, high] = self.unzip(_mm_add_epi64(first, half), _mm_add_epi64(second, half));
            // Read as unsigned, a negative factor is 2^32 too large.
            let high = self.sub(high, self.add(self.and(self.shr(a, 31), b), self.and(self.shr(b, 31), a)));
            // These instructions give zero for a count of 32.
            let within = shift.min(32);
            self.shr(self.or(self.shl(high, 32 - within), self.shr_unsigned(low, within)), shift - within)
        }

        fn shuffle_bytes(self, table: Register, indices: Register) -> Register {
            if !self.has_shuffle {
                return look_up_each(table, indices);
            }
            // In assembly, so that the compiler is not free to use SSSE3 anywhere else.
            let mut result = table;
            asm!("pshufb {}, {}", inout(xmm_reg) result, in(xmm_reg) indices, options(nomem, nostack, preserves_flags));
            result
        }

        fn dot_quads(self, sums: Register, quads: Register, input: i32) -> Register {
            let ([even, odd], [first, second]) = (self.split_bytes(quads), self.split_bytes(self.splat(input)));
            self.add(sums, self.add(_mm_madd_epi16(even, first), _mm_madd_epi16(odd, second)))
        }

        fn dot_pairs(self, sums: Register, pairs: Register, input: i32) -> Register {
            self.add(sums, _mm_madd_epi16(pairs, self.splat(input)))
        }
    }
}

impl Sse2 {
    instructions! {
        fn unsigned_products(self, a: Register, b: Register) -> [Register; 2] {
            let low = _mm_mul_epu32(_mm_shuffle_epi32::<0x50>(a), _mm_shuffle_epi32::<0x50>(b));
            [low, _mm_mul_epu32(_mm_shuffle_epi32::<0xfa>(a), _mm_shuffle_epi32::<0xfa>(b))]
        }

        fn split_bytes(self, bytes: Register) -> [Register; 2] {
            [_mm_srai_epi16::<8>(_mm_slli_epi16::<8>(bytes)), _mm_srai_epi16::<8>(bytes)]
        }
    }
}

#[cold]
#[inline(never)]
fn look_up_each(table: Register, indices: Register) -> Register {
    let (table, indices): ([u8; 16], [u8; 16]) = (cast(table), cast(indices));
    cast(indices.map(|index| table[usize::from(index % 16)]))
}
