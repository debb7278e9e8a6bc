//! Hints that a cache line is about to be used. No address need be valid, and no result depends on them.

use superslm_format::PANEL;

pub(crate) const CACHE_LINE: usize = 64;
/// How far ahead the small things that a panel needs are asked for.
pub(crate) const PANELS_AHEAD: usize = 4;

/// Some memory, which need not be there.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Span {
    pub(crate) start: *const i8,
    pub(crate) bytes: usize,
}

impl Span {
    /// As much again as `values`, after them.
    pub(crate) fn after<T>(values: &[T]) -> Self {
        Self { start: values.as_ptr_range().end.cast(), bytes: size_of_val(values) }
    }
}

/// For a line that is read within a microsecond or so: into the first cache.
#[inline(always)]
pub(crate) fn soon<T>(address: *const T) {
    hint::<true>(address.cast());
}

/// For one that would push busy lines out of that: into the second.
#[inline(always)]
pub(crate) fn later<T>(address: *const T) {
    hint::<false>(address.cast());
}

/// Asks for the scales of a later panel than this one.
#[inline(always)]
pub(crate) fn scales(scales: &[u16], exponents: &[i16], panel: usize) {
    soon(scales.as_ptr().wrapping_add((panel + PANELS_AHEAD) * PANEL));
    soon(exponents.as_ptr().wrapping_add(panel + PANELS_AHEAD));
}

/// For a line that is about to be written, and that another core may have read.
#[inline(always)]
#[cfg_attr(
    not(any(target_arch = "x86_64", target_arch = "aarch64")),
    expect(unused_variables, reason = "no hint there")
)]
pub(crate) fn to_write<T>(address: *const T) {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: it changes nothing and never faults, and a 64-bit CPU that lacks it takes it for a no-op.
    unsafe {
        std::arch::asm!("prefetchw [{}]", in(reg) address, options(nostack, readonly, preserves_flags));
    }
    #[cfg(target_arch = "aarch64")]
    // SAFETY: it changes nothing and never faults.
    unsafe {
        std::arch::asm!("prfm pstl1keep, [{}]", in(reg) address, options(nostack, readonly, preserves_flags));
    }
}

#[inline(always)]
#[cfg_attr(
    not(any(target_arch = "x86_64", target_arch = "aarch64")),
    expect(unused_variables, reason = "no hint there")
)]
fn hint<const IS_SOON: bool>(address: *const i8) {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: every x86-64 CPU has SSE, and a prefetch never faults.
    unsafe {
        use std::arch::x86_64::{_MM_HINT_T0, _MM_HINT_T1, _mm_prefetch};
        if IS_SOON { _mm_prefetch::<_MM_HINT_T0>(address) } else { _mm_prefetch::<_MM_HINT_T1>(address) }
    }
    #[cfg(target_arch = "aarch64")]
    // SAFETY: it changes nothing and never faults.
    unsafe {
        std::arch::asm!(
            "prfm #{}, [{}]", const if IS_SOON { 0 } else { 2 }, in(reg) address, // pldl1keep or pldl2keep
            options(nostack, readonly, preserves_flags),
        );
    }
}
