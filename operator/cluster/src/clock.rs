//! The wall clock.

/// The time in Unix seconds, which is the unit of every time in the index.
pub fn now() -> i64 {
    jiff::Timestamp::now().as_second()
}

/// Notices when the wall clock jumps, forward or back.
#[derive(Debug)]
pub struct ClockStepWatch {
    wall: i64,
    monotonic: std::time::Instant,
}

impl Default for ClockStepWatch {
    fn default() -> Self {
        Self { wall: now(), monotonic: std::time::Instant::now() }
    }
}

impl ClockStepWatch {
    /// Whether the clock has jumped since the last call.
    pub fn has_stepped(&mut self) -> bool {
        let before = std::mem::take(self);
        let elapsed = (self.monotonic - before.monotonic).as_secs() as i64;
        (self.wall - before.wall - elapsed).abs() > tidemark_features::CLOCK_SKEW_SECONDS
    }
}
