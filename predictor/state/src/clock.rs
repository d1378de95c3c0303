//! The wall clock.

/// Unix milliseconds.
pub fn wall_millis() -> i64 {
    jiff::Timestamp::now().as_millisecond()
}
