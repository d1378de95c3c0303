//! What the whole hours before the present one say, worked out once an hour.

use std::ops::RangeInclusive;

use crate::ring::Ring;

pub(crate) const WEEK_HOURS: i64 = 168;

/// The coming two hours of the clock, on the last seven days.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct TimeOfDay {
    pub highest: f32,
    pub mean: f32,
    /// The most by which they passed the hour before them.
    pub rise: f32,
}

/// Of the hours' peaks, and of their rises over the hour before.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct PastHours {
    pub day: f32,
    pub day_second: f32,
    pub day_rise: f32,
    pub week: f32,
    pub week_p99: f32,
    pub week_p90: f32,
    pub week_rise: f32,
    pub week_rise_p90: f32,
    pub time_of_day: Option<TimeOfDay>,
}

/// The values at these ranks from the top, which are given from the lowest value to the highest.
fn ranked<const N: usize, const R: usize>(
    ring: &Ring<R>,
    hours: RangeInclusive<i64>,
    ranks: impl Fn(usize) -> [usize; N],
) -> [f32; N] {
    let mut buffer = [0; WEEK_HOURS as usize];
    let mut rest = ring.copy_bits(hours, &mut buffer);
    let count = rest.iter().filter(|bits| **bits >= 0).count();
    if count == 0 {
        return [0.0; N];
    }
    ranks(count).map(|rank| {
        let rank = rank.min(count - 1);
        let bits = *rest.select_nth_unstable_by_key(rank, |bits| std::cmp::Reverse(*bits)).1;
        rest = &mut std::mem::take(&mut rest)[..=rank];
        f32::from_bits(bits.cast_unsigned())
    })
}

impl PastHours {
    pub(crate) fn before<const P: usize, const R: usize>(
        hour: i64,
        peaks: &Ring<P>,
        rises: &Ring<R>,
    ) -> Self {
        let day = hour - 23..=hour - 1;
        let week = hour - WEEK_HOURS..=hour - 1;
        let [week_p90, week_p99, week_peak] =
            ranked(peaks, week.clone(), |count| [count / 10, count / 100, 0]);
        let [week_rise_p90, week_rise] = ranked(rises, week, |count| [count / 10, 0]);
        let [day_second, day_peak] = ranked(peaks, day.clone(), |_| [1, 0]);
        let mut time_of_day = TimeOfDay::default();
        let mut days = 0.0;
        for then in (1..=7).map(|days| hour - 24 * days) {
            let Some(peak) = peaks.max(then..=then + 1) else { continue };
            days += 1.0;
            time_of_day.highest = time_of_day.highest.max(peak);
            time_of_day.mean += (peak - time_of_day.mean) / days;
            time_of_day.rise = time_of_day.rise.max(peak - peaks.get(then - 1).unwrap_or(peak));
        }
        Self {
            day: day_peak,
            day_second,
            day_rise: rises.max(day).unwrap_or(0.0),
            week: week_peak,
            week_p99,
            week_p90,
            week_rise,
            week_rise_p90,
            time_of_day: (days > 0.0).then_some(time_of_day),
        }
    }
}
