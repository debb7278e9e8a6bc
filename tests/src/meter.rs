//! An allocator that keeps books for each thread, so that tests which run side by side do not see one another.

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;

/// The system's allocator, watched. A program that wants its figures makes it the `#[global_allocator]`.
#[derive(Debug)]
pub struct Meter;

/// What some work took from the allocator.
#[derive(Debug, Clone, Copy)]
pub struct Usage {
    /// Allocations.
    pub calls: usize,
    /// The most bytes that it held at once.
    pub peak: usize,
}

thread_local! {
    static CALLS: Cell<usize> = const { Cell::new(0) };
    static HELD: Cell<isize> = const { Cell::new(0) };
    static PEAK: Cell<isize> = const { Cell::new(0) };
    /// How many more large allocations succeed.
    static GRANTS: Cell<usize> = const { Cell::new(usize::MAX) };
}

impl Meter {
    /// The size from which an allocation can be refused. No program can survive the failure of every small one.
    pub const LARGE: usize = 128 << 10;

    /// Does `work`, and says what it allocated on this thread.
    pub fn watch<T>(work: impl FnOnce() -> T) -> (T, Usage) {
        let (calls, held) = (CALLS.get(), HELD.get());
        PEAK.set(held);
        let outcome = work();
        (outcome, Usage { calls: CALLS.get() - calls, peak: PEAK.get().abs_diff(held) })
    }

    /// Bytes that this thread has allocated, less those that it has freed.
    pub fn held() -> isize {
        HELD.get()
    }

    /// Does `work`, of whose large allocations only the first `count` succeed.
    pub fn granting<T>(count: usize, work: impl FnOnce() -> T) -> T {
        GRANTS.set(count);
        let outcome = work();
        GRANTS.set(usize::MAX);
        outcome
    }

    /// Books `bytes` in place of `replaced`, unless they are to be refused.
    fn book(bytes: usize, replaced: usize, allocate: impl FnOnce() -> *mut u8) -> *mut u8 {
        if bytes >= Self::LARGE && bytes > replaced && GRANTS.replace(GRANTS.get().saturating_sub(1)) == 0 {
            return std::ptr::null_mut();
        }
        let pointer = allocate();
        if !pointer.is_null() {
            CALLS.set(CALLS.get() + 1);
            HELD.set(HELD.get() + bytes as isize - replaced as isize);
            PEAK.set(PEAK.get().max(HELD.get()));
        }
        pointer
    }
}

// SAFETY: every call goes to the system's allocator unchanged, or fails with null. The books allocate nothing.
unsafe impl GlobalAlloc for Meter {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        // SAFETY: the caller's promises are passed on.
        Self::book(layout.size(), 0, || unsafe { System.alloc(layout) })
    }

    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        // SAFETY: the caller's promises are passed on.
        Self::book(layout.size(), 0, || unsafe { System.alloc_zeroed(layout) })
    }

    unsafe fn realloc(&self, pointer: *mut u8, layout: Layout, bytes: usize) -> *mut u8 {
        // SAFETY: the caller's promises are passed on.
        Self::book(bytes, layout.size(), || unsafe { System.realloc(pointer, layout, bytes) })
    }

    unsafe fn dealloc(&self, pointer: *mut u8, layout: Layout) {
        HELD.set(HELD.get() - layout.size() as isize);
        // SAFETY: the caller's promises are passed on.
        unsafe { System.dealloc(pointer, layout) }
    }
}
