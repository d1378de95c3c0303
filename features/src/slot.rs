//! Time, in 5-minute slots.

use std::fmt;
use std::ops::{Add, RangeInclusive, Sub};

use serde::{Deserialize, Serialize};

pub const SLOT_SECONDS: i64 = 300;
pub const SLOT_MILLIS: i64 = SLOT_SECONDS * 1000;
/// Slots in an hour.
pub const HOUR: i64 = 12;
/// Slots in a day.
pub const DAY: i64 = 24 * HOUR;
/// Slots in a week.
pub const WEEK: i64 = 7 * DAY;

/// Two clocks that work may differ by this many seconds.
pub const CLOCK_SKEW_SECONDS: i64 = 60;

/// Whether something dated `at` is at most `max_age` old. All three are seconds. What is dated in the
/// future is not recent: after the clock has stepped back, it would otherwise stay so for hours.
pub fn is_recent(at: i64, now: i64, max_age: i64) -> bool {
    (-CLOCK_SKEW_SECONDS..=max_age).contains(&now.saturating_sub(at))
}

/// The interval [t, t + 5 min) in UTC, numbered from the Unix epoch.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Slot(pub i64);

impl Slot {
    /// Every slot there is.
    pub const ALL: RangeInclusive<Slot> = Slot(i64::MIN)..=Slot(i64::MAX);

    pub fn containing(unix_millis: i64) -> Self {
        Self(unix_millis.div_euclid(SLOT_MILLIS))
    }

    pub fn unix_seconds(self) -> i64 {
        self.0.saturating_mul(SLOT_SECONDS)
    }

    pub fn unix_millis(self) -> i64 {
        self.0.saturating_mul(SLOT_MILLIS)
    }

    /// Whole hours since the epoch.
    #[inline]
    pub fn hour(self) -> i64 {
        self.0.div_euclid(HOUR)
    }

    /// Slots since midnight UTC.
    #[inline]
    pub fn of_day(self) -> i64 {
        self.0.rem_euclid(DAY)
    }
}

impl Add<i64> for Slot {
    type Output = Slot;

    #[inline]
    fn add(self, slots: i64) -> Slot {
        Slot(self.0 + slots)
    }
}

impl Sub for Slot {
    type Output = i64;

    #[inline]
    fn sub(self, earlier: Slot) -> i64 {
        self.0 - earlier.0
    }
}

/// The slot's start in RFC 3339 UTC.
impl fmt::Display for Slot {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match jiff::Timestamp::from_second(self.unix_seconds()) {
            Ok(start) => start.fmt(f),
            Err(_) => write!(f, "slot {}", self.0),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_slot_holds_its_start_and_not_its_end() {
        let slots = [-1, 0, 299_999, 300_000].map(|millis| Slot::containing(millis).0);
        assert_eq!(slots, [-1, 0, 0, 1]);
        assert_eq!(Slot(DAY + 1).to_string(), "1970-01-02T00:05:00Z");
    }
}
