//! Mixes the learned weights with fixed rules, each by how well it has lately done on one series. Every
//! rule is linear in the features, so the mixture is too, and can be explained term by term.

use std::sync::LazyLock;

use tidemark_features::{DAY, Features, WIDTH, layout};

use crate::pinball;

/// What each adds to the last hour's peak.
const RULES: [&[(&str, f32)]; 8] = [
    &[("peak_24h", 1.0), ("constant", 1.5)],
    &[("peak_24h", 1.0), ("mean_step_24h", 1.0)],
    &[("peak_24h", 1.0), ("peak_7d", 1.0)],
    &[("p99_7d", 1.0), ("mean_step_24h", 1.0)],
    &[("same_hours_peak", 1.0), ("mean_step_24h", 2.0)],
    &[("yesterday_3h", 1.0), ("mean_step_3h", 3.0), ("p90_rise_7d", 0.5)],
    &[("p90_rise_7d", 1.5), ("mean_step_3h", 2.0)],
    &[("mean_step_3h", 2.0)],
];
const EXPERTS: usize = 1 + RULES.len();
/// The learned weights count as this many rules of equal loss.
const TRUST: f32 = 7.0;
/// An expert with twice the least loss has its share divided by e to this power.
const SHARPNESS: f32 = 8.0;
/// The labels over which a loss fades.
const MEMORY: f64 = 5.0 * DAY as f64;

static TERMS: LazyLock<[[(usize, f32); 3]; RULES.len()]> = LazyLock::new(|| {
    let term =
        |(name, weight): &(&str, f32)| Some((layout().position(|(known, _)| known == *name)?, *weight));
    RULES.map(|rule| std::array::from_fn(|at| rule.get(at).and_then(term).unwrap_or_default()))
});

/// The learned weights come first.
#[derive(Clone, Debug, PartialEq)]
pub struct Blend {
    pub losses: [f64; EXPERTS],
    pub shares: [f32; EXPERTS],
}

impl Default for Blend {
    fn default() -> Self {
        Self { losses: [0.0; EXPERTS], shares: std::array::from_fn(|expert| f32::from(expert == 0)) }
    }
}

impl Blend {
    /// `learned` is the margin that the learned weights gave, and `target` the one that was needed.
    /// Each rule's margin is multiplied by `tail`.
    #[inline]
    pub fn settle(&mut self, features: &Features, learned: f32, target: f32, quantile: f32, tail: f32) {
        let rules = TERMS
            .map(|terms| tail * terms.iter().map(|(at, weight)| weight * features.values[*at]).sum::<f32>());
        let mut least = f64::INFINITY;
        for (loss, margin) in self.losses.iter_mut().zip([learned].into_iter().chain(rules)) {
            // On a flat series all lose next to nothing, and rounding must not choose among them.
            let new = f64::from(features.scale)
                * (pinball(quantile.into(), target.min(1e6).into(), margin.into()) + 1e-7);
            *loss += (new - *loss) * MEMORY.recip();
            least = least.min(*loss);
        }
        let per_least = least.recip();
        self.shares =
            self.losses.map(|loss| (SHARPNESS * (1.0 - (loss * per_least) as f32)).max(-30.0).exp());
        self.shares[0] *= TRUST;
        let per_sum = self.shares.iter().sum::<f32>().recip();
        self.shares = self.shares.map(|share| share * per_sum);
    }

    #[inline]
    pub fn mix(&self, learned: [f32; WIDTH], tail: f32) -> [f32; WIDTH] {
        let mut weights = learned.map(|weight| weight * self.shares[0]);
        for (terms, share) in TERMS.iter().zip(&self.shares[1..]) {
            for (at, weight) in terms.iter() {
                weights[*at] += tail * share * weight;
            }
        }
        weights
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_term_names_a_feature() {
        for (name, _) in RULES.concat().iter().chain(&crate::START) {
            assert!(layout().any(|(known, _)| known == *name), "{name}");
        }
    }
}
