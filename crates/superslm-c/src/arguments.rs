//! What C passes in. Only C can make these types, so their pointers are as valid as the header demands.

use std::ffi::{CStr, c_char};
use std::mem::MaybeUninit;

use crate::status::{Failure, Result};

/// UTF-8 text that ends with a zero byte.
#[repr(transparent)]
#[derive(Clone, Copy)]
pub struct SslmString(*const c_char);

/// `length` values of yours, which the call only reads. `data` may be null if `length` is zero.
#[repr(C)]
pub struct SslmView<T> {
    data: *const T,
    length: usize,
}

/// Bytes of yours.
pub type SslmByteView = SslmView<u8>;
/// Tokens of yours.
pub type SslmTokenView = SslmView<u32>;
/// A list of texts of yours.
pub type SslmStrings = SslmView<SslmString>;

/// No list that the library takes is longer, so a wrong length is refused before anything is read or allocated.
pub(crate) const MOST_ITEMS: usize = 1 << 20;

impl SslmString {
    pub fn optional(&self, name: &str) -> Result<Option<&str>> {
        if self.0.is_null() {
            return Ok(None);
        }
        // SAFETY: the caller promises a text that ends with a zero, and stays as it is during the call.
        let text = unsafe { CStr::from_ptr(self.0) }.to_str();
        text.map(Some).map_err(|error| Failure::invalid(format!("`{name}` is not UTF-8: {error}")))
    }

    pub fn get(&self, name: &str) -> Result<&str> {
        required(self.optional(name)?, name)
    }
}

impl<T> SslmView<T> {
    pub fn get(&self, name: &str) -> Result<&[T]> {
        self.at_most(isize::MAX as usize / size_of::<T>(), name)
    }

    pub fn at_most(&self, most: usize, name: &str) -> Result<&[T]> {
        match self.length {
            0 => Ok(&[]),
            _ if self.data.is_null() => Err(Failure::invalid(format!("the data of `{name}` is null"))),
            length if length > most => {
                Err(Failure::invalid(format!("the length of `{name}` is {length}, but must be at most {most}")))
            }
            // SAFETY: the caller promises this many values, which stay as they are during the call.
            length => Ok(unsafe { std::slice::from_raw_parts(self.data, length) }),
        }
    }
}

impl SslmStrings {
    /// For a list whose absence means something else than its being empty.
    pub fn optional_texts(&self, name: &str) -> Result<Option<Vec<&str>>> {
        if self.data.is_null() && self.length == 0 { Ok(None) } else { self.texts(name).map(Some) }
    }

    pub fn texts(&self, name: &str) -> Result<Vec<&str>> {
        let (texts, item) = (self.at_most(MOST_ITEMS, name)?, format!("{name}.data[i]"));
        texts.iter().map(|text| text.get(&item)).collect()
    }
}

pub fn required<T>(pointer: Option<T>, name: &str) -> Result<T> {
    pointer.ok_or_else(|| Failure::invalid(format!("`{name}` is null")))
}

/// Clears a result. It comes first in every function, so that no work is lost for want of a place to put it.
pub fn result<'a, T: Default>(place: Option<&'a mut MaybeUninit<T>>, name: &str) -> Result<&'a mut T> {
    Ok(required(place, name)?.write(T::default()))
}

/// As [`result`], for the caller who may not want it.
pub fn optional_result<T: Default>(place: Option<&mut MaybeUninit<T>>) -> impl FnOnce(T) {
    let place = place.map(|place| place.write(T::default()));
    |value| {
        if let Some(place) = place {
            *place = value;
        }
    }
}

pub fn handle<T>(value: T) -> Option<Box<T>> {
    Some(Box::new(value))
}

pub fn item<T>(list: &[T], index: usize) -> Result<&T> {
    list.get(index).ok_or_else(|| Failure::invalid(format!("`index` is {index}, but the list has {}", list.len())))
}

pub fn unknown(name: &str, value: u32) -> Failure {
    Failure::invalid(format!("`{name}` is {value}, which is none of its constants"))
}
