//! Reads the structs of options, which may come from an older or a newer header.

use std::mem::MaybeUninit;

use crate::status::{Failure, Result};

/// Far more than any struct will have, so that a size that was never set is caught.
const MOST_BYTES: usize = 1024;

/// The options, with zero for the fields that the caller's header lacks, and for all of them if `given` is null.
///
/// # Safety
///
/// `T` is a struct that starts with its size, may be all zeros, and has no padding at its end, where a later field
/// would find rubbish. `given` is null or points to as many bytes as that size says.
pub unsafe fn read<T>(given: *const T, name: &str) -> Result<T> {
    let mut options = MaybeUninit::<T>::zeroed();
    if !given.is_null() {
        // SAFETY: the struct starts with its size.
        let size = unsafe { given.cast::<usize>().read() };
        // A struct of nothing but its size is far likelier to be the sizeof a pointer.
        if !(2 * size_of::<usize>()..=MOST_BYTES).contains(&size) || !size.is_multiple_of(size_of::<usize>()) {
            return Err(Failure::invalid(format!("the `size` of `{name}` is {size}: set it to the struct's sizeof")));
        }
        let known = size.min(size_of::<T>());
        // SAFETY: the caller's struct has `size` bytes, and ours has at least `known`.
        let unknown = unsafe {
            given.cast::<u8>().copy_to_nonoverlapping(options.as_mut_ptr().cast(), known);
            std::slice::from_raw_parts(given.cast::<u8>().add(known), size - known)
        };
        if unknown.iter().any(|&byte| byte != 0) {
            return Err(Failure::invalid(format!("`{name}` sets a field that only a newer library has")));
        }
    }
    // SAFETY: each field is zero or the caller's own.
    Ok(unsafe { options.assume_init() })
}

/// Applies a setting, unless it has been left at its default.
pub trait With: Sized {
    fn with<T>(self, value: Option<T>, set: impl FnOnce(Self, T) -> Self) -> Self {
        match value {
            Some(value) => set(self, value),
            None => self,
        }
    }

    fn with_count(self, count: usize, set: impl FnOnce(Self, usize) -> Self) -> Self {
        self.with((count > 0).then_some(count), set)
    }

    fn with_flag(self, is_set: bool, set: impl FnOnce(Self) -> Self) -> Self {
        if is_set { set(self) } else { self }
    }
}

impl<T> With for T {}
