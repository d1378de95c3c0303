//! A percentile of a histogram that forgets, as the Vertical Pod Autoscaler and Koordinator keep.

use std::collections::VecDeque;

use tidemark_features::Slot;

const GROWTH: f64 = 1.05;
/// Buckets reach this far to either side of the first value: a factor of 5 billion.
const REACH: i32 = 460;

/// Buckets are laid out from the first value seen, so that the unit does not matter, and a cursor
/// follows the percentile, so that a sample costs a few steps and not a pass over all buckets.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Percentile {
    pub anchor: Option<f64>,
    /// The weights of the buckets from `lowest` on.
    pub buckets: VecDeque<f64>,
    pub lowest: i32,
    /// The slot at which a sample weighs 1. Newer ones weigh more, which spares ageing the old.
    pub epoch: Slot,
    pub total: f64,
    pub cursor: usize,
    /// The weight of zeros and of the buckets before the cursor.
    pub below: f64,
    pub zeros: f64,
    /// The last slot that was added.
    pub newest: Option<Slot>,
}

impl Percentile {
    pub(crate) fn add(&mut self, slot: Slot, value: f64, half_life: i64) {
        if self.newest.replace(slot).is_none() {
            self.epoch = slot;
        }
        let mut age = (slot - self.epoch) as f64 / half_life as f64;
        if age > 16.0 {
            let shrink = (-age).exp2();
            let sums = [&mut self.total, &mut self.below, &mut self.zeros];
            for weight in self.buckets.iter_mut().chain(sums) {
                *weight *= shrink;
            }
            (self.epoch, age) = (slot, 0.0);
        }
        let weight = age.exp2();
        self.total += weight;
        if value <= 0.0 {
            self.zeros += weight;
            self.below += weight;
            return;
        }
        let relative = value / *self.anchor.get_or_insert(value);
        let bucket = ((relative.ln() / GROWTH.ln()).round() as i32).clamp(-REACH, REACH);
        while bucket < self.lowest {
            self.buckets.push_front(0.0);
            (self.lowest, self.cursor) = (self.lowest - 1, self.cursor + 1);
        }
        let index = (bucket - self.lowest) as usize;
        if index >= self.buckets.len() {
            self.buckets.resize(index + 1, 0.0);
        }
        self.buckets[index] += weight;
        if index < self.cursor {
            self.below += weight;
        }
    }

    /// The upper edge of the bucket that holds the percentile `share`.
    pub(crate) fn at(&mut self, share: f64) -> f64 {
        let wanted = share * self.total;
        let Some(anchor) = self.anchor.filter(|_| self.zeros < wanted) else { return 0.0 };
        while self.cursor > 0 && self.below >= wanted {
            self.cursor -= 1;
            self.below -= self.buckets[self.cursor];
        }
        while self.cursor + 1 < self.buckets.len() && self.below + self.buckets[self.cursor] < wanted {
            self.below += self.buckets[self.cursor];
            self.cursor += 1;
        }
        anchor * GROWTH.sqrt() * GROWTH.powi(self.lowest + self.cursor as i32)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_percentile_is_within_a_bucket_of_a_sorted_list_s() {
        let mut random = fastrand::Rng::with_seed(1);
        let mut histogram = Percentile::default();
        let mut seen = vec![];
        for slot in 0..3000 {
            let value = (random.f64() * 9.0 - 3.0 * f64::from(slot % 700 / 350)).exp().floor();
            histogram.add(Slot(slot.into()), value, 200);
            seen.push((value, (f64::from(slot) / 200.0).exp2()));
            seen.sort_by(|a, b| a.0.total_cmp(&b.0));
            let mut left = 0.9 * seen.iter().map(|s| s.1).sum::<f64>();
            let exact = seen.iter().find(|s| {
                left -= s.1;
                left <= 0.0
            });
            let exact = exact.unwrap().0;
            let got = histogram.at(0.9);
            assert!(got >= exact && got <= exact * 1.0501, "slot {slot}: {got} for {exact}");
        }
    }
}
