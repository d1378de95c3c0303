//! The feature vector. Every feature is a share of the series' own scale, so a tenant of 100
//! millicores and one of 100 cores teach the same weights.

use std::f32::consts::TAU;
use std::sync::LazyLock;

use serde::{Deserialize, Serialize};
use serde_big_array::BigArray;

use crate::{Context, DAY, HOUR, Resource, WEEK, Windows};

/// Features lie within ± this, which bounds what one sample can teach.
pub const CLIP: f32 = 2.0;

const RHYTHM: [(&str, &str); 21] = [
    ("last", "the last value, less the hour's peak"),
    ("peak_15m", "the 15-minute peak, less the hour's"),
    ("peak_6h", "the 6-hour peak, less the hour's"),
    ("peak_24h", "the 24-hour peak, less the hour's"),
    ("mean_1h", "the hour's mean, less its peak"),
    ("peak_7d", "the 7-day peak, less the 24-hour one"),
    ("yesterday", "how far the coming hour's peak yesterday lay above this hour's"),
    ("last_week", "how far the coming hour's peak a week ago lay above this hour's"),
    ("yesterday_3h", "the same for yesterday's 3 hours around the coming one"),
    ("deviation_15m", "the standard deviation over 15 minutes"),
    ("deviation_1h", "the standard deviation over an hour"),
    ("deviation_24h", "the standard deviation over a day"),
    ("deviation_7d", "the standard deviation over a week"),
    ("change_15m", "the change over 15 minutes"),
    ("mean_step_24h", "the day's mean absolute step"),
    ("rise", "the rise of the hour's peak over the hour before"),
    ("max_rise_24h", "the day's largest rise"),
    ("mean_rise_7d", "3 times the week's mean rise"),
    ("constant", "0.1"),
    ("hour_sin", "the sine of the time of day, by the day's largest rise"),
    ("hour_cos", "the cosine of the time of day, by the day's largest rise"),
];

/// The number of features.
pub const WIDTH: usize = RHYTHM.len() + Context::FEATURES.len();

/// The name and meaning of each feature, in order.
pub fn layout() -> impl Iterator<Item = (&'static str, &'static str)> {
    RHYTHM.into_iter().chain(Context::FEATURES)
}

/// What a model sees of one series at one slot. A forecast is `base + scale × f(values)`.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Features {
    /// The last hour's peak.
    pub base: f32,
    /// The last day's peak, or a twentieth of the week's if that is more.
    pub scale: f32,
    /// A feature that could not be measured is 0 here, which adds nothing to a linear model.
    #[serde(with = "BigArray")]
    pub values: [f32; WIDTH],
    /// One bit for each feature that could not be measured.
    pub missing: u64,
}

impl Default for Features {
    fn default() -> Self {
        Self { base: 0.0, scale: 0.0, values: [0.0; WIDTH], missing: 0 }
    }
}

static TIME_OF_DAY: LazyLock<[(f32, f32); DAY as usize]> =
    LazyLock::new(|| std::array::from_fn(|slot| (TAU * slot as f32 / DAY as f32).sin_cos()));

/// The mean and the standard deviation of values that are already scaled.
#[inline]
fn spread(values: impl Iterator<Item = f32>) -> (f32, f32) {
    let (count, sum, squares) = values.fold((0.0, 0.0, 0.0), |(n, s, q), v| (n + 1.0, s + v, q + v * v));
    let mean = sum / f32::max(count, 1.0);
    (mean, (squares / f32::max(count, 1.0) - mean * mean).max(0.0).sqrt())
}

impl Features {
    pub(crate) fn extract(windows: &Windows, context: &Context, resource: Resource) -> Self {
        let slot = windows.newest().unwrap_or_default();
        let (now, slots) = (slot.0, &windows.slots);
        let (base, day, week) = (windows.hour_peak(), windows.day_peak(), windows.week_peak());
        let scale = day.max(0.05 * week);
        let per_scale = if scale.is_normal() { scale.recip() } else { 0.0 };
        let over_base = |value: f32| (value - base) * per_scale;
        let excess = |peak: Option<f32>| peak.map(|peak| over_base(peak).max(0.0));
        let scaled = |value: f32| Some(value * per_scale);

        let (_, quarter_deviation) = spread(slots.values(now - 2..=now).map(over_base));
        let (hour_mean, hour_deviation) = spread(slots.values(now - HOUR + 1..=now).map(over_base));
        let (yesterday, last_week) = (now - DAY, slot + -WEEK);
        // Features without a unit of their own matter as much as the series moves at all.
        let swing = 0.3 * windows.day_rise() * per_scale;
        let (sin, cos) = TIME_OF_DAY[slot.of_day() as usize];

        let rhythm: [Option<f32>; RHYTHM.len()] = [
            Some(over_base(windows.last)),
            slots.max(now - 2..=now).map(over_base),
            Some(over_base(windows.six_hour_peak())),
            Some(over_base(day)),
            Some(hour_mean),
            scaled(week - day),
            excess(slots.max(yesterday + 1..=yesterday + HOUR)),
            excess(windows.hours.max((last_week + 1).hour()..=(last_week + HOUR).hour())),
            excess(slots.max(yesterday - HOUR + 1..=yesterday + 2 * HOUR)),
            Some(quarter_deviation),
            Some(hour_deviation),
            scaled(windows.day.deviation()),
            scaled(windows.week.deviation()),
            slots.get(now - 3).and_then(|before| scaled(windows.last - before)),
            scaled(windows.day_mean_step),
            scaled(windows.rise),
            scaled(windows.day_rise()),
            scaled(3.0 * windows.week_mean_rise),
            Some(0.1),
            Some(sin * swing),
            Some(cos * swing),
        ];
        let mut features = Self { base, scale, ..Self::default() };
        for (index, value) in rhythm.into_iter().enumerate() {
            features.set(index, value);
        }
        for (index, value) in context.features(resource).into_iter().enumerate() {
            features.set(RHYTHM.len() + index, value.map(|value| value.min(1.0) as f32 * swing));
        }
        features
    }

    #[inline]
    fn set(&mut self, index: usize, value: Option<f32>) {
        match value {
            Some(value) => self.values[index] = value.clamp(-CLIP, CLIP),
            None => self.missing |= 1 << index,
        }
    }

    pub fn is_missing(&self, index: usize) -> bool {
        self.missing >> index & 1 == 1
    }
}
