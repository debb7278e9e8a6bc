use std::fmt;

use super::reference::Reference;
use super::{EncoderKernels, Kernels};

/// A tier of CPU kernels. Every tier gives the same bits; they differ only in speed.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Kernel {
    /// Plain Rust, for any CPU: the reference that the others are tested against.
    Scalar,
    /// Any x86-64.
    Sse2,
    /// x86-64 with AVX2.
    Avx2,
    /// x86-64 with AVX2 and AVX-VNNI.
    AvxVnni,
    /// x86-64 with AVX-512 F, BW and VNNI.
    Avx512,
    /// Any 64-bit Arm.
    Neon,
    /// 64-bit Arm with `sdot`.
    NeonDot,
    /// 64-bit Arm with `sdot` and `i8mm`.
    NeonI8mm,
    /// WebAssembly.
    Simd128,
}

/// The tier, if this CPU has it, as any trait that every tier has.
macro_rules! detect {
    ($kernel:expr) => {
        match $kernel {
            Kernel::Scalar => Some(&Reference),
            #[cfg(target_arch = "x86_64")]
            Kernel::Sse2 => Some(super::simd::Sse2::detect()),
            #[cfg(target_arch = "x86_64")]
            Kernel::Avx2 => super::simd::Avx2::<false>::detect().map(|tier| tier as _),
            #[cfg(target_arch = "x86_64")]
            Kernel::AvxVnni => super::simd::Avx2::<true>::detect().map(|tier| tier as _),
            #[cfg(target_arch = "x86_64")]
            Kernel::Avx512 => super::simd::Avx512::detect().map(|tier| tier as _),
            #[cfg(target_arch = "aarch64")]
            Kernel::Neon => super::simd::Neon::<false, false>::detect().map(|tier| tier as _),
            #[cfg(target_arch = "aarch64")]
            Kernel::NeonDot => super::simd::Neon::<true, false>::detect().map(|tier| tier as _),
            #[cfg(target_arch = "aarch64")]
            Kernel::NeonI8mm => super::simd::Neon::<true, true>::detect().map(|tier| tier as _),
            #[cfg(target_arch = "wasm32")]
            Kernel::Simd128 => Some(&super::simd::Simd128),
            _ => None,
        }
    };
}

impl Kernel {
    /// Every tier, of every architecture, slowest first within each.
    pub const ALL: &[Self] = &[
        Self::Scalar,
        Self::Sse2,
        Self::Avx2,
        Self::AvxVnni,
        Self::Avx512,
        Self::Neon,
        Self::NeonDot,
        Self::NeonI8mm,
        Self::Simd128,
    ];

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
            Self::Sse2 => "sse2",
            Self::Avx2 => "avx2",
            Self::AvxVnni => "avx-vnni",
            Self::Avx512 => "avx512",
            Self::Neon => "neon",
            Self::NeonDot => "neon-dot",
            Self::NeonI8mm => "neon-i8mm",
            Self::Simd128 => "simd128",
        }
    }

    /// Runs `work` with this tier's instructions if the CPU has them, so that what is inlined into it can use those.
    #[doc(hidden)]
    #[inline(always)]
    pub fn widen<T>(self, work: impl FnOnce() -> T) -> T {
        #[cfg(target_arch = "x86_64")]
        {
            use super::simd::{Avx2, Avx512, Simd};
            match (self, Avx2::<false>::new(), Avx512::new()) {
                (Self::Avx2 | Self::AvxVnni, Some(simd), _) => return simd.enter(work),
                (Self::Avx512, _, Some(simd)) => return simd.enter(work),
                _ => {}
            }
        }
        work()
    }

    pub(crate) fn detect(self) -> Option<&'static dyn Kernels> {
        detect!(self)
    }

    pub(crate) fn detect_for_encoder(self) -> Option<&'static dyn EncoderKernels> {
        detect!(self)
    }
}

impl fmt::Display for Kernel {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}
