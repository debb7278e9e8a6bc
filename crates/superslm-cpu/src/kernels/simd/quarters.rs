//! Sixteen lanes in four 128-bit registers, for the tiers that have no wider ones.

use std::fmt::Debug;

use bytemuck::{Pod, cast};
use superslm_format::Table;

use super::{SIGNS, Simd};
use crate::kernels::Lanes;

/// The instructions of a tier with 128-bit registers. Where [`Simd`] has the same name, it means the same.
pub(in crate::kernels) trait Quarters: Debug + Copy + Send + Sync {
    /// Four `i32`.
    type Register: Pod;

    const TILE_ROWS: usize;
    const FEW_SUMS: usize;
    const OCTETS: bool = false;

    fn enter<T>(self, work: impl FnOnce() -> T) -> T;

    fn splat(self, value: i32) -> Self::Register;
    fn widen_u16(self, from: [u16; 4]) -> Self::Register;
    fn widen_i8(self, from: [i8; 8]) -> Self::Register;
    /// The lanes of both, saturated to 16 bits.
    fn pack_to_i16(self, a: Self::Register, b: Self::Register) -> Self::Register;
    /// The 16-bit values of both, saturated to 8 bits.
    fn pack_to_i8(self, a: Self::Register, b: Self::Register) -> Self::Register;
    /// The even lanes of both, and the odd ones.
    fn unzip(self, a: Self::Register, b: Self::Register) -> [Self::Register; 2];

    fn add(self, a: Self::Register, b: Self::Register) -> Self::Register;
    fn sub(self, a: Self::Register, b: Self::Register) -> Self::Register;
    fn mul(self, a: Self::Register, b: Self::Register) -> Self::Register;
    fn max(self, a: Self::Register, b: Self::Register) -> Self::Register;
    fn and(self, a: Self::Register, b: Self::Register) -> Self::Register;
    fn or(self, a: Self::Register, b: Self::Register) -> Self::Register;
    fn xor(self, a: Self::Register, b: Self::Register) -> Self::Register;
    fn abs(self, a: Self::Register) -> Self::Register;
    fn shl(self, a: Self::Register, count: u32) -> Self::Register;
    fn shr(self, a: Self::Register, count: u32) -> Self::Register;
    fn shr_unsigned(self, a: Self::Register, count: u32) -> Self::Register;
    fn shr_each(self, a: Self::Register, counts: Self::Register) -> Self::Register;
    fn mul_shift(self, a: Self::Register, b: Self::Register, shift: u32) -> Self::Register;
    fn is_zero(self, a: Self::Register) -> bool;
    fn shuffle_bytes(self, table: Self::Register, indices: Self::Register) -> Self::Register;

    /// The weights are signed.
    fn dot_quads(self, sums: Self::Register, quads: Self::Register, input: i32) -> Self::Register;
    fn dot_pairs(self, sums: Self::Register, pairs: Self::Register, input: i32) -> Self::Register;
    /// Two lines times two words of each of two rows. Each result holds two outputs of both rows.
    #[inline(always)]
    fn dot_octets(
        self,
        _sums: [Self::Register; 2],
        _quads: [Self::Register; 2],
        _inputs: [[i32; 2]; 2],
    ) -> [Self::Register; 2] {
        unreachable!("only a tier with `OCTETS` is asked")
    }
}

/// Evaluates an expression for each quarter of the named vectors.
macro_rules! quarters {
    ($($vector:ident),* => $expression:expr) => {[
        { $(let $vector = $vector[0];)* $expression },
        { $(let $vector = $vector[1];)* $expression },
        { $(let $vector = $vector[2];)* $expression },
        { $(let $vector = $vector[3];)* $expression },
    ]};
}

/// Defines methods that apply the one of their name to each quarter.
macro_rules! each {
    ($($name:ident($($vector:ident),* $(; $scalar:ident: $type:ty)?);)*) => {$(
        #[inline(always)]
        fn $name(self $(, $vector: Self::Vector)* $(, $scalar: $type)?) -> Self::Vector {
            quarters!($($vector),* => Quarters::$name(self $(, $vector)* $(, $scalar)?))
        }
    )*};
}

impl<Q: Quarters> Simd for Q {
    type Vector = [Q::Register; 4];
    type Plain = Self;

    const TILE_PANELS: usize = 1;
    const TILE_ROWS: usize = <Q as Quarters>::TILE_ROWS;
    const FEW_SUMS: usize = <Q as Quarters>::FEW_SUMS;
    const ABREAST: usize = 1;
    const OFFSET: i32 = 0;
    const OCTETS: bool = <Q as Quarters>::OCTETS;
    const SPILLS: bool = false;

    each! {
        splat(; value: i32);
        add(a, b);
        sub(a, b);
        mul(a, b);
        max(a, b);
        and(a, b);
        or(a, b);
        xor(a, b);
        abs(a);
        shl(a; count: u32);
        shr(a; count: u32);
        shr_unsigned(a; count: u32);
        shr_each(a, counts);
        mul_shift(a, b; shift: u32);
        shuffle_bytes(tables, indices);
        dot_quads(sums, quads; input: i32);
        dot_pairs(sums, pairs; input: i32);
    }

    fn plain(self) -> Self::Plain {
        self
    }

    #[inline(always)]
    fn enter<T>(self, work: impl FnOnce() -> T) -> T {
        Quarters::enter(self, work)
    }

    #[inline(always)]
    fn load(self, from: &Lanes) -> Self::Vector {
        cast(*from)
    }

    #[inline(always)]
    fn load_u16(self, from: &[u16; 16]) -> Self::Vector {
        let from: [[u16; 4]; 4] = cast(*from);
        quarters!(from => self.widen_u16(from))
    }

    #[inline(always)]
    fn load_tables(self, tables: [&Table; 4]) -> Self::Vector {
        Simd::xor(self, quarters!(tables => cast(*tables)), Simd::splat(self, SIGNS))
    }

    #[inline(always)]
    fn widen_pairs(self, from: &[i8; 32]) -> Self::Vector {
        let from: [[i8; 8]; 4] = cast(*from);
        quarters!(from => self.widen_i8(from))
    }

    #[inline(always)]
    fn lanes(self, vector: Self::Vector) -> Lanes {
        cast(vector)
    }

    #[inline(always)]
    fn to_i8(self, [a, b, c, d]: Self::Vector) -> [i8; 16] {
        cast(self.pack_to_i8(self.pack_to_i16(a, b), self.pack_to_i16(c, d)))
    }

    #[inline(always)]
    fn to_i16(self, [a, b, c, d]: Self::Vector) -> [i16; 16] {
        cast([self.pack_to_i16(a, b), self.pack_to_i16(c, d)])
    }

    #[inline(always)]
    fn is_zero(self, [a, b, c, d]: Self::Vector) -> bool {
        Quarters::is_zero(self, Quarters::or(self, Quarters::or(self, a, b), Quarters::or(self, c, d)))
    }

    #[inline(always)]
    fn hadamard(self, pairs: &mut [[Self::Vector; 2]]) {
        for pair in pairs {
            for vector in &mut *pair {
                let ([a, b], [c, d]) =
                    (eight_lanes(self, vector[0], vector[1]), eight_lanes(self, vector[2], vector[3]));
                let ([a, c], [b, d]) = (butterfly(self, [a, c]), butterfly(self, [b, d]));
                *vector = [a, b, c, d];
            }
            *pair = [Simd::add(self, pair[0], pair[1]), Simd::sub(self, pair[0], pair[1])];
        }
    }

    #[inline(always)]
    fn dot_octets<const R: usize>(
        self,
        sums: &mut [Self::Vector; R],
        [low, high]: [Self::Vector; 2],
        inputs: [[i32; 2]; R],
    ) {
        // A quarter at a time, so that few weights are in registers at once.
        for quarter in 0..4 {
            let (quads, inputs) = ([low[quarter], high[quarter]], inputs.as_chunks().0);
            for (pair, [first, second]) in sums.as_chunks_mut().0.iter_mut().enumerate() {
                [first[quarter], second[quarter]] =
                    Quarters::dot_octets(self, [first[quarter], second[quarter]], quads, inputs[pair]);
            }
        }
        if R % 2 == 1 {
            sums[R - 1] = Simd::dot_quads(
                self,
                Simd::dot_quads(self, sums[R - 1], low, inputs[R - 1][0]),
                high,
                inputs[R - 1][1],
            );
        }
    }

    #[inline(always)]
    fn untangle<const R: usize>(self, sums: &mut [Self::Vector; R]) {
        for [first, second] in sums.as_chunks_mut().0 {
            for quarter in 0..4 {
                let [a, b, c, d]: [i64; 4] = cast([first[quarter], second[quarter]]);
                [first[quarter], second[quarter]] = cast([a, c, b, d]);
            }
        }
    }
}

#[inline(always)]
fn butterfly<Q: Quarters>(simd: Q, [a, b]: [Q::Register; 2]) -> [Q::Register; 2] {
    [Quarters::add(simd, a, b), Quarters::sub(simd, a, b)]
}

/// The Hadamard transform of two registers. A round pairs neighbours and turns their indices by one bit; three restore them.
#[inline(always)]
fn eight_lanes<Q: Quarters>(simd: Q, mut a: Q::Register, mut b: Q::Register) -> [Q::Register; 2] {
    for _ in 0..3 {
        [a, b] = butterfly(simd, simd.unzip(a, b));
    }
    [a, b]
}
