//! A read lock that notices being taken twice.
//!
//! The lock is fair: a writer that arrives between two reads of one thread waits for the first, and the
//! second waits for the writer. That race is rare, so debug builds panic on every second read instead.

use std::cell::Cell;
use std::ops::Deref;

use parking_lot::{RwLock, RwLockReadGuard};

thread_local! {
    static HELD: Cell<bool> = const { Cell::new(false) };
}

/// A thread may hold one of these at a time.
#[derive(Debug)]
pub struct ReadGuard<'a, T>(RwLockReadGuard<'a, T>);

impl<'a, T> ReadGuard<'a, T> {
    #[track_caller]
    pub(crate) fn new(lock: &'a RwLock<T>) -> Self {
        debug_assert!(!HELD.replace(true), "this thread holds the read lock already, which can deadlock");
        Self(lock.read())
    }
}

impl<T> Deref for ReadGuard<'_, T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.0
    }
}

impl<T> Drop for ReadGuard<'_, T> {
    fn drop(&mut self) {
        HELD.set(false);
    }
}

#[cfg(all(test, debug_assertions))]
mod tests {
    use super::*;

    #[test]
    fn a_second_read_panics_and_a_later_one_does_not() {
        let lock = RwLock::new(2);
        let twice = std::panic::AssertUnwindSafe(|| *ReadGuard::new(&lock) + *ReadGuard::new(&lock));
        assert!(std::panic::catch_unwind(twice).is_err());
        assert_eq!(*ReadGuard::new(&lock), 2);
        assert_eq!(*ReadGuard::new(&lock), 2);
    }
}
