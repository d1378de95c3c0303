//! Whether the features still look like those that the model learned from.

use tidemark_features::{DAY, Features, WEEK, WIDTH};

/// Magnitudes in steps of a factor of 4, for either sign, and one bin for values near zero.
const BINS: usize = 13;
/// The bin after those, which counts missing values.
const MISSING: usize = BINS;

type Counts = [f32; BINS + 1];

/// One feature's last day against its last week.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct FeatureDrift {
    /// The Kullback-Leibler divergence, in nats.
    pub divergence: f64,
    /// The share of the last day's samples in which the feature was missing.
    pub null_rate: f64,
}

/// Histograms of each feature over all series. The recent one spans a whole day, since the daily
/// rhythm is not drift.
#[derive(Clone, Debug, PartialEq)]
pub struct Drift {
    pub round: Vec<Counts>,
    pub day: Vec<Counts>,
    pub week: Vec<Counts>,
}

impl Default for Drift {
    fn default() -> Self {
        let empty = vec![[0.0; BINS + 1]; WIDTH];
        Self { round: empty.clone(), day: empty.clone(), week: empty }
    }
}

fn bin(value: f32) -> usize {
    let exponent = (value.to_bits() >> 23 & 0xff) as i32 - 127;
    let size = ((exponent + 13) / 2).clamp(0, 6) as usize;
    if value < 0.0 { 6 - size } else { 6 + size }
}

impl Drift {
    pub fn add(&mut self, features: &Features) {
        for (index, (counts, value)) in self.round.iter_mut().zip(features.values).enumerate() {
            counts[if features.is_missing(index) { MISSING } else { bin(value) }] += 1.0;
        }
    }

    /// Ages the histograms by `slots`, and adds what came since the last call.
    pub fn advance(&mut self, slots: i64) {
        for (histograms, span) in [(&mut self.day, DAY), (&mut self.week, WEEK)] {
            let kept = (-(slots as f32) / span as f32).exp();
            for (count, new) in histograms.as_flattened_mut().iter_mut().zip(self.round.as_flattened()) {
                // Cut off before a count fades into the subnormal numbers, which are slow.
                *count = if *count < 1e-6 { *new } else { *count * kept + new };
            }
        }
        self.round.as_flattened_mut().fill(0.0);
    }

    /// In the order of [`tidemark_features::layout`].
    pub fn report(&self) -> Vec<FeatureDrift> {
        let shares = |counts: &Counts| {
            let total = f64::from(counts[..BINS].iter().sum::<f32>());
            // A little in every bin keeps an unseen value from making the divergence infinite.
            counts.map(|count| {
                (f64::from(count) + 1e-4 * total.max(1.0)) / (total + 1e-4 * total.max(1.0) * BINS as f64)
            })
        };
        let compare = |(day, week): (&Counts, &Counts)| FeatureDrift {
            divergence: shares(day)
                .iter()
                .zip(shares(week))
                .take(BINS)
                .map(|(p, q)| p * (p / q).ln())
                .sum::<f64>()
                .max(0.0),
            null_rate: f64::from(day[MISSING] / day.iter().sum::<f32>().max(1e-6)),
        };
        self.day.iter().zip(&self.week).map(compare).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_feature_that_changed_drifts_and_only_the_lost_one_is_null() {
        let mut drift = Drift::default();
        let mut random = fastrand::Rng::with_seed(1);
        for slot in 0..WEEK + 2 * DAY {
            let mut features =
                Features { values: [0; WIDTH].map(|_| random.f32() * 0.1), ..Features::default() };
            if slot > WEEK {
                features.values[1] += 1.0;
                features.missing = 1 << 2;
            }
            drift.add(&features);
            drift.advance(1);
        }
        let report = drift.report();
        assert!(report[0].divergence < 0.02 && report[1].divergence > 0.4, "{report:?}");
        assert!(report[0].null_rate == 0.0 && report[2].null_rate > 0.8, "{report:?}");
    }
}
