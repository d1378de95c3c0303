//! The bound on the next 24 hours: the week's peak, plus a learned multiple of how the series swings.
//!
//! A day's label comes once a day and a miss once in a hundred, which is too little to fit a weight
//! per feature. One shared number, moved by the same pinball gradient, is what the data can carry.

use tidemark_features::{Ring, Windows};

const START: f32 = 1.0;
const RATE: f32 = 0.3;

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct DayBound {
    pub log_multiple: f32,
    pub labels: u32,
    pub misses: u32,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct DayTrack {
    /// The first bound of each hour.
    pub issued: Ring<25>,
}

impl DayBound {
    pub(crate) fn new() -> Self {
        Self { log_multiple: START.ln(), labels: 0, misses: 0 }
    }

    pub(crate) fn learn(&mut self, track: &DayTrack, windows: &Windows) {
        let hour = windows.newest().unwrap_or_default().hour();
        if let (None, Some(bound)) = (track.issued.get(hour), track.issued.get(hour - 24)) {
            self.labels += 1;
            self.misses += u32::from(windows.day_peak() > bound);
        }
    }

    pub(crate) fn end_round(&mut self, quantile: f32) {
        if self.labels > 0 {
            let surplus = self.misses as f32 / self.labels as f32 - (1.0 - quantile);
            self.log_multiple = (self.log_multiple + RATE * surplus).clamp(-4.0, 3.0);
            (self.labels, self.misses) = (0, 0);
        }
    }

    pub(crate) fn predict(&self, track: &mut DayTrack, windows: &Windows) -> f64 {
        let week = windows.week_peak();
        let bound = week + self.log_multiple.exp() * (windows.day_rise() + 0.2 * week);
        let hour = windows.newest().unwrap_or_default().hour();
        if windows.is_warm() && track.issued.get(hour).is_none() {
            track.issued.raise(hour, bound);
        }
        bound.into()
    }
}
