//! Scores a quota against the demand that it had to admit.
//!
//! A *rise* is a sample whose declared requests are above those of the sample before. It was *foreseen*
//! if the quota that stood before it was enough. Otherwise it needed a *raise on the spot*, unless even
//! the raised quota was too small, in which case Pods *would have waited*.

use serde::Serialize;
use tidemark_features::{DAY, Slot};

/// Sums of the same Pods' requests can differ in their last digits. Less than this share is no difference.
const ROUNDING: f64 = 1e-9;

/// A sample may be this many slots late, or as late as the one before it was.
const LATE_SLOTS: i64 = 3;

fn exceeds(amount: f64, other: f64) -> bool {
    amount > other * (1.0 + ROUNDING)
}

/// One sample of demand, and the quota that was decided on seeing it.
#[derive(Clone, Copy, Debug)]
pub(crate) struct DemandSample {
    pub slot: Slot,
    pub demand: f64,
    pub quota: f64,
}

#[derive(Clone, Copy, Debug, Default)]
struct QuotaSums {
    samples: u64,
    foreseen: u64,
    raised_on_the_spot: u64,
    waited: u64,
    demand: f64,
    quota: f64,
}

/// Scores one resource of one namespace as its samples go by.
#[derive(Clone, Debug, Default)]
pub(crate) struct QuotaScorer {
    first: Option<Slot>,
    last: Option<DemandSample>,
    /// Slots between the last two samples.
    last_gap: i64,
    sums: QuotaSums,
    pub peak_demand: f64,
    /// Of the rises that waited, the highest demand as a multiple of the quota before it.
    pub steepest_wait: f64,
}

impl QuotaScorer {
    /// Takes the next sample. Those of the first `warm_up` slots are not scored.
    pub fn add(&mut self, sample: DemandSample, warm_up: i64) {
        let first = *self.first.get_or_insert(sample.slot);
        self.peak_demand = self.peak_demand.max(sample.demand);
        let Some(before) = self.last.replace(sample) else { return };
        self.last_gap = sample.slot - before.slot;
        if sample.slot - first < warm_up {
            return;
        }
        self.sums.samples += 1;
        self.sums.demand += sample.demand;
        self.sums.quota += sample.quota;
        if !exceeds(sample.demand, before.demand) {
            return;
        }
        if !exceeds(sample.demand, before.quota) {
            self.sums.foreseen += 1;
        } else if !exceeds(sample.demand, sample.quota) {
            self.sums.raised_on_the_spot += 1;
        } else {
            self.sums.waited += 1;
            self.steepest_wait = self.steepest_wait.max(sample.demand / before.quota);
        }
    }

    /// Whether its last sample still holds at `end`. One that is overdue is of a namespace that has gone.
    pub fn lasts_until(&self, end: Slot) -> bool {
        self.last.is_some_and(|last| end - last.slot <= self.last_gap.clamp(LATE_SLOTS, DAY))
    }
}

/// How a quota did. The three shares are of `rises` and add up to 1; without a rise they are `None`.
#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
pub struct QuotaScore {
    pub rises: u64,
    pub rises_that_waited: u64,
    pub foreseen: Option<f64>,
    pub raised_on_the_spot: Option<f64>,
    pub waited: Option<f64>,
    /// The mean quota over the mean demand. `None` if there was never any demand.
    pub size_over_demand: Option<f64>,
}

impl QuotaScore {
    /// The score of these quotas together. `None` if no sample of demand was scored.
    pub(crate) fn of<'a>(scorers: impl IntoIterator<Item = &'a QuotaScorer>) -> Option<Self> {
        let mut total = QuotaSums::default();
        for QuotaScorer { sums, .. } in scorers {
            total.samples += sums.samples;
            total.foreseen += sums.foreseen;
            total.raised_on_the_spot += sums.raised_on_the_spot;
            total.waited += sums.waited;
            total.demand += sums.demand;
            total.quota += sums.quota;
        }
        if total.samples == 0 {
            return None;
        }
        let rises = total.foreseen + total.raised_on_the_spot + total.waited;
        let share = |count: u64| (rises > 0).then(|| count as f64 / rises as f64);
        Some(Self {
            rises,
            rises_that_waited: total.waited,
            foreseen: share(total.foreseen),
            raised_on_the_spot: share(total.raised_on_the_spot),
            waited: share(total.waited),
            size_over_demand: (total.demand > 0.0).then(|| total.quota / total.demand),
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn score(samples: &[(f64, f64)], warm_up: i64) -> Option<QuotaScore> {
        let mut scorer = QuotaScorer::default();
        for (slot, &(demand, quota)) in (0..).zip(samples) {
            scorer.add(DemandSample { slot: Slot(slot), demand, quota }, warm_up);
        }
        QuotaScore::of([&scorer])
    }

    #[test]
    fn a_rise_is_judged_by_the_quota_before_it_and_then_by_the_one_after() {
        for (case, demand, quota, shares) in [
            ("up to the standing quota", 4.0, 5.0, [1.0, 0.0, 0.0]),
            ("past it, and up to the raised one", 5.0, 5.0, [0.0, 1.0, 0.0]),
            ("past both", 9.0, 8.0, [0.0, 0.0, 1.0]),
        ] {
            let score = score(&[(2.0, 4.0), (demand, quota)], 0).unwrap();
            assert_eq!([score.foreseen, score.raised_on_the_spot, score.waited], shares.map(Some), "{case}");
        }
    }

    #[test]
    fn a_fall_rounding_and_the_warm_up_are_no_rises() {
        let samples = [(0.1, 1.0), (9.0, 1.0), (0.3, 0.6), (0.1 + 0.2, 1.2)];
        let score_after_warm_up = score(&samples, 2).unwrap();
        assert_eq!((score_after_warm_up.rises, score_after_warm_up.foreseen), (0, None));
        assert!((score_after_warm_up.size_over_demand.unwrap() - 3.0).abs() < 1e-9);
        assert_eq!(score(&samples, 4), None);
    }
}
