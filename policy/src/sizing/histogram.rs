//! How often a container has used each amount of CPU. Older days count for less.

use std::sync::LazyLock;

/// The upper edge of the first bucket, in cores.
const SMALLEST: f64 = 0.001;
/// Each bucket's edge is this many times the last one's, which is also the error of a quantile.
const GROWTH: f64 = 1.04;
/// These reach 271 cores. The last bucket also takes everything above that.
const BUCKETS: usize = 320;
/// The weight of a new slot. Weights are whole numbers, so that they are small when stored.
const SLOT_WEIGHT: u16 = 16;
/// The share of its weight that a slot keeps from one day to the next. The mean age is then a week.
const DAILY_DECAY: f64 = 7.0 / 8.0;

static UPPER_EDGES: LazyLock<[f64; BUCKETS]> =
    LazyLock::new(|| std::array::from_fn(|bucket| SMALLEST * GROWTH.powi(bucket as i32)));

#[derive(Clone, Debug, Default, PartialEq)]
pub struct CpuHistogram {
    /// The bucket of the first weight. The empty buckets at both ends are left out.
    pub first_bucket: usize,
    pub weights: Vec<u16>,
    /// The weighted sum of the slots' cores, and the sum of their weights. They give the exact mean.
    pub cores_sum: f32,
    pub weight_sum: f32,
}

impl CpuHistogram {
    pub fn add(&mut self, cores: f64) {
        let bucket = UPPER_EDGES.partition_point(|edge| *edge < cores).min(BUCKETS - 1);
        if self.weights.is_empty() {
            self.first_bucket = bucket;
        }
        if bucket < self.first_bucket {
            let missing = self.first_bucket.min(BUCKETS) - bucket;
            self.weights.splice(0..0, vec![0; missing]);
            self.first_bucket = bucket;
        }
        let position = bucket - self.first_bucket;
        if position >= self.weights.len() {
            self.weights.resize(position + 1, 0);
        }
        self.weights[position] = self.weights[position].saturating_add(SLOT_WEIGHT);
        self.cores_sum += cores as f32;
        self.weight_sum += 1.0;
    }

    /// Makes everything so far a day older. Weights are rounded down, so a lone slot is gone in 12 days.
    pub fn age_one_day(&mut self) {
        for weight in &mut self.weights {
            *weight = (f64::from(*weight) * DAILY_DECAY) as u16;
        }
        self.cores_sum *= DAILY_DECAY as f32;
        self.weight_sum *= DAILY_DECAY as f32;
        while self.weights.last() == Some(&0) {
            self.weights.pop();
        }
        let empty = self.weights.iter().take_while(|weight| **weight == 0).count();
        self.weights.drain(..empty);
        self.first_bucket += empty;
    }

    /// In cores. It is 0 without a sample.
    pub fn mean(&self) -> f64 {
        if self.weight_sum > 0.0 { f64::from(self.cores_sum / self.weight_sum) } else { 0.0 }
    }

    /// A level between the mean and the peak, in cores: `scale` × ln(mean of e^(usage ÷ `scale`)), which
    /// queueing theory calls the effective bandwidth. If these levels of a node's Pods fit it, their usage
    /// passes it by n × `scale` with a chance of at most e^-n, as long as the Pods burst independently.
    pub fn soft_peak(&self, scale: f64) -> f64 {
        // A bucket stands for its middle.
        let cores =
            |position: usize| UPPER_EDGES[(self.first_bucket + position).min(BUCKETS - 1)] / GROWTH.sqrt();
        let Some(highest) = self.weights.len().checked_sub(1).map(cores) else { return 0.0 };
        if scale <= 0.0 {
            return highest;
        }
        let mut total = 0.0;
        let mut weighted = 0.0;
        for (position, weight) in self.weights.iter().enumerate().filter(|(_, weight)| **weight > 0) {
            total += f64::from(*weight);
            // Measured from the highest, so that no power overflows.
            weighted += f64::from(*weight) * ((cores(position) - highest) / scale).exp();
        }
        highest + scale * (weighted / total).ln()
    }

    /// The cores that usage passed in at most this `share` of the slots. It is 0 without a sample.
    pub fn passed_in(&self, share: f64) -> f64 {
        let total: u32 = self.weights.iter().map(|weight| u32::from(*weight)).sum();
        let allowed = (share * f64::from(total)) as u32;
        let mut above = 0;
        for (position, weight) in self.weights.iter().enumerate().rev() {
            above += u32::from(*weight);
            if above > allowed {
                let bucket = self.first_bucket + position;
                return if bucket < BUCKETS - 1 { UPPER_EDGES[bucket] } else { f64::INFINITY };
            }
        }
        0.0
    }
}
