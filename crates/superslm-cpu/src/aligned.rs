use std::fmt;
use std::ops::{Deref, DerefMut};

use bytemuck::Pod;
use superslm_core::BackendError;

use crate::prefetch::CACHE_LINE;

/// Zeroed values that start on a cache line.
///
/// Over-allocated rather than over-aligned: the allocator then hands out untouched pages instead of clearing them.
pub(crate) struct Aligned<T> {
    storage: Vec<T>,
    start: usize,
    length: usize,
}

impl<T: Pod> Aligned<T> {
    pub(crate) fn new(length: usize) -> Result<Self, BackendError> {
        Self::in_storage(length, |padded| bytemuck::try_zeroed_vec(padded).ok())
    }

    /// One that must be [touched](Self::touch) before it is used. Unlike zeroed memory, which an allocator may clear,
    /// that takes no time for its size.
    pub(crate) fn untouched(length: usize) -> Result<Self, BackendError> {
        Self::in_storage(length, |padded| {
            let mut storage = Vec::new();
            storage.try_reserve_exact(padded).ok().map(|()| storage)
        })
    }

    fn in_storage(length: usize, allocate: impl FnOnce(usize) -> Option<Vec<T>>) -> Result<Self, BackendError> {
        let storage = allocate(length.saturating_add(CACHE_LINE / size_of::<T>()))
            .ok_or(BackendError::OutOfMemory(length.saturating_mul(size_of::<T>())))?;
        let start = storage.as_ptr().addr().wrapping_neg() % CACHE_LINE / size_of::<T>();
        Ok(Self { storage, start, length })
    }

    /// Writes the zeros of one that was untouched.
    pub(crate) fn touch(&mut self) {
        self.storage.resize(self.start + self.length, T::zeroed());
    }

    /// Makes room for `length` values, losing the present ones if it has to grow.
    pub(crate) fn reserve(&mut self, length: usize) -> Result<(), BackendError> {
        if self.length < length {
            *self = Self::new(length)?;
        }
        Ok(())
    }
}

impl<T> Default for Aligned<T> {
    fn default() -> Self {
        Self { storage: Vec::new(), start: 0, length: 0 }
    }
}

impl<T> Deref for Aligned<T> {
    type Target = [T];

    #[inline]
    fn deref(&self) -> &[T] {
        &self.storage[self.start..][..self.length]
    }
}

impl<T> DerefMut for Aligned<T> {
    #[inline]
    fn deref_mut(&mut self) -> &mut [T] {
        &mut self.storage[self.start..][..self.length]
    }
}

impl<T> fmt::Debug for Aligned<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Aligned({})", self.length)
    }
}
