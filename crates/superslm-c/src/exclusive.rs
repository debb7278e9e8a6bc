//! What Rust's `&mut` promises, checked when the program runs.

use std::sync::{Mutex, MutexGuard, TryLockError};

use crate::status::{Failure, Result, SslmStatus};

pub struct Exclusive<T>(Mutex<T>);

impl<T> Exclusive<T> {
    pub fn new(value: T) -> Self {
        Self(Mutex::new(value))
    }

    /// Never waits, since the other user may be this very thread.
    pub fn borrow(&self, name: &str) -> Result<MutexGuard<'_, T>> {
        self.0.try_lock().map_err(|error| match error {
            TryLockError::WouldBlock => {
                Failure::new(SslmStatus::InUse, format!("the {name} is in use by another call, or is listed twice"))
            }
            TryLockError::Poisoned(_) => {
                Failure::new(SslmStatus::Panic, format!("an earlier call on this {name} met a bug: free it"))
            }
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::status::guard;

    #[test]
    fn what_a_panic_left_half_changed_is_not_used_again() {
        let value = Exclusive::new(0);
        assert_eq!(guard(|| value.borrow("value").map(|_held| panic!())), SslmStatus::Panic);
        assert_eq!(guard(|| value.borrow("value").map(drop)), SslmStatus::Panic);
    }
}
