//! The arrays that C is given to keep.

use std::mem::{self, MaybeUninit};
use std::ptr;

use crate::arguments::result;
use crate::status::{Failure, Result, SslmStatus, guard};

/// `length` values, which are yours until you free them. Do not change the two fields.
#[repr(C)]
pub struct SslmArray<T> {
    data: *mut T,
    length: usize,
}

/// Bytes that the library allocated. Free them with sslm_bytes_free.
pub type SslmBytes = SslmArray<u8>;
/// Token ids. Free them with sslm_tokens_free.
pub type SslmTokens = SslmArray<u32>;
/// Numbers. Free them with sslm_numbers_free.
pub type SslmNumbers = SslmArray<f64>;

/// `length` bytes of UTF-8, which a zero byte follows. Free it with sslm_text_free, and do not change the two fields.
///
/// `data` is null only where a function says that there may be no text. A model can write any character, so show its
/// text as you would a player's, and never as markup or as a format string.
#[repr(C)]
#[derive(Default)]
pub struct SslmText {
    data: *mut std::ffi::c_char,
    length: usize,
}

impl<T> Default for SslmArray<T> {
    fn default() -> Self {
        Self { data: ptr::null_mut(), length: 0 }
    }
}

impl<T> From<Vec<T>> for SslmArray<T> {
    fn from(values: Vec<T>) -> Self {
        Self { length: values.len(), data: Box::into_raw(values.into_boxed_slice()).cast() }
    }
}

impl From<&str> for SslmText {
    fn from(text: &str) -> Self {
        Self { data: SslmBytes::from([text.as_bytes(), &[0]].concat()).data.cast(), length: text.len() }
    }
}

impl From<Option<&str>> for SslmText {
    fn from(text: Option<&str>) -> Self {
        text.map(Self::from).unwrap_or_default()
    }
}

impl<T> SslmArray<T> {
    /// Takes the values back, and leaves it empty.
    pub fn take(&mut self) -> Vec<T> {
        let Self { data, length } = mem::take(self);
        if data.is_null() {
            return Vec::new();
        }
        // SAFETY: `from` made the fields of a boxed slice, and the caller promises to give them back unchanged, once.
        unsafe { Box::from_raw(ptr::slice_from_raw_parts_mut(data, length)) }.into_vec()
    }
}

/// Room for a file's bytes, which may be more than there is.
fn room(length: usize) -> Result<Vec<u8>> {
    let (mut bytes, message) = (Vec::new(), || format!("out of memory: could not allocate {length} bytes"));
    bytes.try_reserve_exact(length).map_err(|_| Failure::new(SslmStatus::OutOfMemory, message()))?;
    Ok(bytes)
}

pub fn copy(bytes: &[u8]) -> Result<Vec<u8>> {
    let mut copy = room(bytes.len())?;
    copy.extend(bytes);
    Ok(copy)
}

/// Makes `length` zero bytes, for you to read a file into and give to a function named ..._owned, which then need not
/// copy it. Blocks if they are many.
#[unsafe(no_mangle)]
pub extern "C" fn sslm_bytes_new(length: usize, bytes: Option<&mut MaybeUninit<SslmBytes>>) -> SslmStatus {
    guard(|| {
        let (bytes, mut zeros) = (result(bytes, "bytes")?, room(length)?);
        zeros.resize(length, 0);
        *bytes = zeros.into();
        Ok(())
    })
}

/// Frees the bytes, and sets both fields to zero.
#[unsafe(no_mangle)]
pub extern "C" fn sslm_bytes_free(bytes: Option<&mut SslmBytes>) {
    drop(bytes.map(SslmArray::take));
}

/// Frees the tokens, and sets both fields to zero.
#[unsafe(no_mangle)]
pub extern "C" fn sslm_tokens_free(tokens: Option<&mut SslmTokens>) {
    drop(tokens.map(SslmArray::take));
}

/// Frees the numbers, and sets both fields to zero.
#[unsafe(no_mangle)]
pub extern "C" fn sslm_numbers_free(numbers: Option<&mut SslmNumbers>) {
    drop(numbers.map(SslmArray::take));
}

/// Frees the text, and sets both fields to zero.
#[unsafe(no_mangle)]
pub extern "C" fn sslm_text_free(text: Option<&mut SslmText>) {
    if let Some(SslmText { data, length }) = text.map(mem::take) {
        drop(SslmBytes { data: data.cast(), length: length + 1 }.take());
    }
}
