//! Several vectors that go through each step together.
//!
//! In a long chain of steps each waits for the last, and a CPU cannot look far enough ahead to start the next vector's.

use super::Simd;
use crate::kernels::Lanes;

#[derive(Clone, Copy)]
pub(super) struct Abreast<S, const N: usize>(pub(super) S);

/// Defines methods that apply the one of their name to each vector.
macro_rules! each {
    ($($name:ident($first:ident $(, $other:ident)* $(; $count:ident)?);)*) => {$(
        #[inline(always)]
        pub(super) fn $name(
            self, mut $first: [S::Vector; N] $(, $other: [S::Vector; N])* $(, $count: u32)?
        ) -> [S::Vector; N] {
            for index in 0..N {
                $first[index] = self.0.$name($first[index] $(, $other[index])* $(, $count)?);
            }
            $first
        }
    )*};
}

impl<S: Simd, const N: usize> Abreast<S, N> {
    each! {
        add(a, b);
        sub(a, b);
        mul(a, b); mul_short(a, b);
        max(a, b);
        and(a, b);
        abs(a);
        shl(a; count);
        shr(a; count);
        shr_unsigned(a; count);
        shr_each(a, counts);
        mul_shift(a, b; shift);
    }

    #[inline(always)]
    pub(super) fn splat(self, value: i32) -> [S::Vector; N] {
        [self.0.splat(value); N]
    }

    #[inline(always)]
    pub(super) fn load(self, from: &[Lanes; N]) -> [S::Vector; N] {
        let mut vectors = self.splat(0);
        for index in 0..N {
            vectors[index] = self.0.load(&from[index]);
        }
        vectors
    }

    #[inline(always)]
    pub(super) fn store(self, vectors: [S::Vector; N], to: &mut [Lanes; N]) {
        for index in 0..N {
            to[index] = self.0.lanes(vectors[index]);
        }
    }
}
