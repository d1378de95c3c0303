//! Keeps one wild sample out of a series, where it would stay for a week and teach for a month.

use tidemark_features::{DAY, HOUR, Slot, WEEK, Windows};

/// Usage is suspect beyond this many times the week's peak, unless it is within what was declared.
pub(crate) const SUSPECT_USAGE_FACTOR: f64 = 10.0;
/// Demand is counted, not measured, and a burst of Pods is ordinary. So it takes more to be suspect.
pub(crate) const SUSPECT_DEMAND_FACTOR: f64 = 100.0;
/// Two suspect values within this factor of each other are taken for the same job.
const SAME_SIZE_FACTOR: f64 = 4.0;
/// A weekly job comes again within this many slots.
const REMEMBERED_SLOTS: i64 = WEEK + DAY;

/// A suspect value is believed once it lasts into the next sample, or comes again within eight days.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct OutlierFilter {
    pub last_suspect: Option<(Slot, f64)>,
}

impl OutlierFilter {
    /// The value to learn: `value` itself, or in place of one that is not believed, the week's peak.
    /// Nothing up to `plausible` is suspect.
    pub(crate) fn pass(
        &mut self,
        slot: Slot,
        value: f64,
        windows: &Windows,
        factor: f64,
        plausible: f64,
    ) -> f64 {
        let peak = f64::from(windows.week_peak());
        if value <= factor * peak || value <= plausible {
            return value;
        }
        let is_current = windows.newest().is_some_and(|newest| slot - newest <= WEEK);
        if peak == 0.0 || windows.covered() < HOUR || !is_current {
            return value;
        }
        let Some((at, earlier)) = self.last_suspect.replace((slot, value)) else { return peak };
        let has_lasted = Some(at) == windows.newest();
        let is_same_size = (earlier / SAME_SIZE_FACTOR..=earlier * SAME_SIZE_FACTOR).contains(&value);
        if has_lasted && is_same_size {
            // The value that was held back was real, and a jump is often highest at its start.
            value.max(earlier)
        } else if has_lasted || (is_same_size && slot - at <= REMEMBERED_SLOTS) {
            value
        } else {
            peak
        }
    }
}
