//! The wall clock.

/// The time in Unix seconds, which is the unit of every time in the index.
pub fn now() -> i64 {
    jiff::Timestamp::now().as_second()
}
