use std::fmt;

use super::Kernels;
use super::reference::Reference;

/// A tier of CPU kernels. Every tier gives the same bits; they differ only in speed.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Kernel {
    /// Plain Rust, for any CPU: the reference that the others are tested against.
    Scalar,
    /// x86-64 with AVX2.
    Avx2,
    /// x86-64 with AVX-512 F, BW and VNNI.
    Avx512,
}

impl Kernel {
    /// Every tier, slowest first.
    pub const ALL: &[Self] = &[Self::Scalar, Self::Avx2, Self::Avx512];

    /// The tiers that this CPU runs, slowest first.
    pub fn available() -> impl Iterator<Item = Self> {
        Self::ALL.iter().copied().filter(|kernel| kernel.detect().is_some())
    }

    /// The fastest tier that this CPU runs.
    pub fn fastest() -> Self {
        Self::available().last().unwrap_or(Self::Scalar)
    }

    /// The tier's name on the command line.
    pub fn name(self) -> &'static str {
        match self {
            Self::Scalar => "scalar",
            Self::Avx2 => "avx2",
            Self::Avx512 => "avx512",
        }
    }

    /// Runs `work` with this tier's instructions if the CPU has them, so that what is inlined into it can use those.
    #[doc(hidden)]
    #[inline(always)]
    pub fn widen<T>(self, work: impl FnOnce() -> T) -> T {
        #[cfg(target_arch = "x86_64")]
        {
            use super::simd::{Avx2, Avx512, Simd};
            match (self, Avx2::new(), Avx512::new()) {
                (Self::Avx2, Some(simd), _) => return simd.enter(work),
                (Self::Avx512, _, Some(simd)) => return simd.enter(work),
                _ => {}
            }
        }
        work()
    }

    pub(crate) fn detect(self) -> Option<&'static dyn Kernels> {
        match self {
            Self::Scalar => Some(&Reference),
            #[cfg(target_arch = "x86_64")]
            Self::Avx2 => super::simd::Avx2::detect(),
            #[cfg(target_arch = "x86_64")]
            Self::Avx512 => super::simd::Avx512::detect(),
            #[cfg(not(target_arch = "x86_64"))]
            Self::Avx2 | Self::Avx512 => None,
        }
    }
}

impl fmt::Display for Kernel {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}
