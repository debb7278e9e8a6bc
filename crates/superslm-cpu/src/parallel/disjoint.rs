use std::marker::PhantomData;

use superslm_format::PANEL;

/// A slice that several threads write, each in places of its own.
#[derive(Debug)]
pub(crate) struct Disjoint<'a> {
    start: *mut i32,
    length: usize,
    borrow: PhantomData<&'a mut [i32]>,
}

// SAFETY: every access is unsafe, and those who make one keep their ranges apart.
unsafe impl Sync for Disjoint<'_> {}

impl<'a> Disjoint<'a> {
    pub(crate) fn new(slice: &'a mut [i32]) -> Self {
        Self { start: slice.as_mut_ptr(), length: slice.len(), borrow: PhantomData }
    }

    /// Where it starts, to prefetch by.
    pub(crate) fn address(&self) -> usize {
        self.start.addr()
    }

    /// Its panel of this `index`, which it must have whole. Only one thread may use that.
    #[inline(always)]
    pub(crate) fn lanes(&self, index: usize) -> *mut [i32; PANEL] {
        assert!(index < self.length / PANEL);
        self.start.wrapping_add(index * PANEL).cast()
    }

    /// Copies `values` to `offset`, leaving out those that would fall past the end.
    ///
    /// # Safety
    ///
    /// No other thread may be writing to any of the same places.
    #[inline]
    pub(crate) unsafe fn write<const N: usize>(&self, offset: usize, values: &[i32; N]) {
        let room = self.length.saturating_sub(offset);
        // SAFETY: the places lie within the exclusively borrowed slice, and the caller has them to itself.
        unsafe {
            if room >= N {
                self.start.add(offset).copy_from_nonoverlapping(values.as_ptr(), N);
            } else if room > 0 {
                self.start.add(offset).copy_from_nonoverlapping(values.as_ptr(), room);
            }
        }
    }
}
