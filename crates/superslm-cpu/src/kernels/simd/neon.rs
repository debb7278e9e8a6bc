use std::arch::aarch64::*;
use std::arch::{asm, is_aarch64_feature_detected};

use bytemuck::cast;

use super::instructions;
use super::quarters::Quarters;

/// NEON; with `DOT` also `sdot`, and with `I8MM` also `smmla`. Stable Rust has those two only in assembly.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Neon<const DOT: bool, const I8MM: bool>(());

impl<const DOT: bool, const I8MM: bool> Neon<DOT, I8MM> {
    pub(crate) fn detect() -> Option<&'static Self> {
        let present = is_aarch64_feature_detected!("neon")
            && (!DOT || is_aarch64_feature_detected!("dotprod"))
            && (!I8MM || is_aarch64_feature_detected!("i8mm"));
        present.then_some(&Self(()))
    }
}

type Register = int32x4_t;

impl<const DOT: bool, const I8MM: bool> Quarters for Neon<DOT, I8MM> {
    type Register = Register;

    /// Only `sdot` needs so few other registers that the sums of six rows stay in theirs.
    const TILE_ROWS: usize = if DOT && !I8MM { 6 } else { 4 };
    const FEW_SUMS: usize = 1;
    const OCTETS: bool = I8MM;

    #[inline(always)]
    fn enter<T>(self, work: impl FnOnce() -> T) -> T {
        #[target_feature(enable = "dotprod")]
        fn with_dot<T>(work: impl FnOnce() -> T) -> T {
            work()
        }
        #[target_feature(enable = "dotprod,i8mm")]
        fn with_i8mm<T>(work: impl FnOnce() -> T) -> T {
            work()
        }
        // SAFETY: a `Neon` is made only on a CPU that has what its parameters ask for.
        unsafe {
            if I8MM {
                with_i8mm(work)
            } else if DOT {
                with_dot(work)
            } else {
                work()
            }
        }
    }

    instructions! {
        fn splat(self, value: i32) -> Register { vdupq_n_s32(value) }
        fn widen_u16(self, from: [u16; 4]) -> Register { cast(vmovl_u16(cast(from))) }
        fn widen_i8(self, from: [i8; 8]) -> Register { cast(vmovl_s8(cast(from))) }
        fn pack_to_i16(self, a: Register, b: Register) -> Register { cast(vqmovn_high_s32(vqmovn_s32(a), b)) }
        fn pack_to_i8(self, a: Register, b: Register) -> Register { cast(vqmovn_high_s16(vqmovn_s16(cast(a)), cast(b))) }
        fn unzip(self, a: Register, b: Register) -> [Register; 2] { [vuzp1q_s32(a, b), vuzp2q_s32(a, b)] }
        fn add(self, a: Register, b: Register) -> Register { vaddq_s32(a, b) }
        fn sub(self, a: Register, b: Register) -> Register { vsubq_s32(a, b) }
        fn mul(self, a: Register, b: Register) -> Register { vmulq_s32(a, b) }
        fn max(self, a: Register, b: Register) -> Register { vmaxq_s32(a, b) }
        fn and(self, a: Register, b: Register) -> Register { vandq_s32(a, b) }
        fn or(self, a: Register, b: Register) -> Register { vorrq_s32(a, b) }
        fn xor(self, a: Register, b: Register) -> Register { veorq_s32(a, b) }
        fn abs(self, a: Register) -> Register { vabsq_s32(a) }
        fn shl(self, a: Register, count: u32) -> Register { vshlq_s32(a, self.splat(count as i32)) }
        fn shr(self, a: Register, count: u32) -> Register { vshlq_s32(a, self.splat(-(count as i32))) }
        fn shr_unsigned(self, a: Register, count: u32) -> Register { cast(vshlq_u32(cast(a), self.splat(-(count as i32)))) }
        fn is_zero(self, a: Register) -> bool { vmaxvq_u32(cast(a)) == 0 }
        fn shuffle_bytes(self, table: Register, indices: Register) -> Register { cast(vqtbl1q_u8(cast(table), cast(indices))) }

        fn shr_each(self, a: Register, counts: Register) -> Register {
            // Only the low byte of a count is read.
            cast(vshlq_u32(cast(a), vnegq_s32(cast(vminq_u32(cast(counts), vdupq_n_u32(32))))))
        }

        fn mul_shift(self, a: Register, b: Register, shift: u32) -> Register {
            let (low, high) = (vmull_s32(vget_low_s32(a), vget_low_s32(b)), vmull_high_s32(a, b));
            let right = vdupq_n_s64(-i64::from(shift));
            vuzp1q_s32(cast(vrshlq_s64(low, right)), cast(vrshlq_s64(high, right)))
        }

        fn dot_quads(self, sums: Register, quads: Register, input: i32) -> Register {
            if DOT {
                return sdot(sums, quads, input);
            }
            // No code is -128, so two products fit 16 bits.
            let first = vmull_s8(cast(vmovn_s32(quads)), cast(vdup_n_s16(input as i16)));
            let both = vmlal_s8(first, cast(vshrn_n_s32::<16>(quads)), cast(vdup_n_s16((input >> 16) as i16)));
            vpadalq_s16(sums, both)
        }

        fn dot_pairs(self, sums: Register, pairs: Register, input: i32) -> Register {
            let input: int16x4_t = cast(vdup_n_s32(input));
            vmlal_lane_s16::<1>(vmlal_lane_s16::<0>(sums, vmovn_s32(pairs), input), vshrn_n_s32::<16>(pairs), input)
        }

        fn dot_octets(self, sums: [Register; 2], quads: [Register; 2], inputs: [[i32; 2]; 2]) -> [Register; 2] {
            assert!(I8MM);
            let (inputs, [low, high]) = (cast(inputs), quads);
            [smmla(sums[0], inputs, vzip1q_s32(low, high)), smmla(sums[1], inputs, vzip2q_s32(low, high))]
        }
    }
}

#[inline]
#[target_feature(enable = "dotprod")]
fn sdot(mut sums: Register, quads: Register, input: i32) -> Register {
    // SAFETY: it touches only these registers, and the function has the instruction.
    unsafe {
        asm!(
            "sdot {:v}.4s, {:v}.16b, {:v}.4b[0]", inout(vreg) sums, in(vreg) quads, in(vreg) input,
            options(pure, nomem, nostack, preserves_flags),
        );
    }
    sums
}

/// Adds the product of each 8 bytes of `rows` with each 8 of `outputs`.
#[inline]
#[target_feature(enable = "i8mm")]
fn smmla(mut sums: Register, rows: Register, outputs: Register) -> Register {
    // SAFETY: it touches only these registers, and the function has the instruction.
    unsafe {
        asm!(
            "smmla {:v}.4s, {:v}.16b, {:v}.16b", inout(vreg) sums, in(vreg) rows, in(vreg) outputs,
            options(pure, nomem, nostack, preserves_flags),
        );
    }
    sums
}
