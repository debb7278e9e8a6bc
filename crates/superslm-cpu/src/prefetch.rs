//! Hints that a cache line is about to be used. No address need be valid, and no result depends on them.

use std::ops::Range;
use std::sync::LazyLock;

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

/// Cache lines that are about to be written: those `offset` bytes after each of some addresses.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Scattered<'a> {
    pub(crate) addresses: &'a [usize],
    pub(crate) offset: usize,
}

impl Scattered<'_> {
    /// Asks for the next one, and says whether there was one.
    #[inline(always)]
    pub(crate) fn turn(&mut self) -> bool {
        let address = self.addresses.split_off_first();
        address
            .inspect(|&address| to_write(std::ptr::without_provenance::<i8>(address.wrapping_add(self.offset))))
            .is_some()
    }
}

/// Asks for memory that is about to be read from start to end.
///
/// An Intel core has few requests of its own under way, and its second cache adds more for each 4 KiB page that it
/// sees being read. So there the lines are asked for from eight pages in turn. Other CPUs do best with one run.
#[derive(Clone, Copy)]
pub(crate) struct Stream {
    address: *const i8,
    /// The bits of an address within those pages, or none for one run.
    within: usize,
    /// From one line of a turn to the next.
    step: usize,
    /// How many of 256 turns it leaves out, and what has added up of that.
    rests: u8,
    owed: u8,
}

impl Stream {
    /// The lines of one [`turn`](Self::turn).
    pub(crate) const LINES: usize = 4;
    const PAGE: usize = 4 << 10;

    #[inline(always)]
    pub(crate) fn before<T>(start: *const T) -> Self {
        let (lead, within, step) =
            if *IS_INTEL { (12 * Self::PAGE, 8 * Self::PAGE - 1, 2 * Self::PAGE) } else { (6 << 10, 0, CACHE_LINE) };
        Self { address: start.cast::<i8>().wrapping_add(lead), within, step, rests: 0, owed: 0 }
    }

    /// For a short run, after which nothing is wanted. Touching each page starts the CPU's own prefetcher on them all.
    pub(crate) fn within(values: &[i8]) -> Self {
        for line in 0..Self::LINES {
            values.chunks(Self::PAGE).take(16).for_each(|page| soon(page.as_ptr().wrapping_add(line * CACHE_LINE)));
        }
        Self::idle(values.as_ptr()).after(16)
    }

    /// For a run that has been asked for already. It has no lead.
    #[inline(always)]
    pub(crate) fn idle<T>(start: *const T) -> Self {
        Self { address: start.cast(), within: 0, step: CACHE_LINE, rests: 0, owed: 0 }
    }

    /// The one for so many `lines` further on.
    #[inline(always)]
    pub(crate) fn after(self, lines: usize) -> Self {
        Self { address: self.address.wrapping_add(lines * CACHE_LINE), ..self }
    }

    /// For some `parts` of `all`, which each go over the same `lines`: their share of the next so many.
    #[inline(always)]
    pub(crate) fn part(self, lines: usize, parts: Range<usize>, all: usize) -> Self {
        let share = |count: usize, of: usize| ((count * of) as u32 / all as u32) as usize;
        Self { rests: share(all - parts.len(), 256) as u8, ..self.after(lines + share(parts.start, lines)) }
    }

    /// Even turns take a line from each even page, and odd ones from each odd page.
    #[inline(always)]
    pub(crate) fn turn(&mut self) {
        const BYTES: usize = Stream::LINES * CACHE_LINE;
        let is_resting;
        (self.owed, is_resting) = self.owed.overflowing_add(self.rests);
        if is_resting {
            return;
        }
        let turn = (self.address.addr() & self.within) / BYTES;
        let first = self.address.map_addr(|it| (it & !self.within) + turn % 2 * Self::PAGE + turn / 2 * CACHE_LINE);
        for line in 0..Self::LINES {
            soon(first.wrapping_add(line * self.step));
        }
        self.address = self.address.wrapping_add(BYTES);
    }
}

static IS_INTEL: LazyLock<bool> = LazyLock::new(|| {
    #[cfg(target_arch = "x86_64")]
    #[allow(unused_unsafe, reason = "later compilers know that it is safe")]
    // SAFETY: every x86-64 CPU has the instruction.
    return unsafe { std::arch::x86_64::__cpuid(0) }.ebx == u32::from_le_bytes(*b"Genu");
    #[cfg(not(target_arch = "x86_64"))]
    false
});

/// For a line that is read within a microsecond or so: into the first cache.
#[inline(always)]
pub(crate) fn soon<T>(address: *const T) {
    hint::<true>(address.cast());
}

/// For one that would push busy lines out of that: into the second. Asking twice for a line that has yet to come
/// holds an Intel core up.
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
