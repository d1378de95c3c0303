//! Weighted max-min fairness.

/// What one namespace gets at the least, and can use at the most.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct ResourceClaim {
    /// Above zero.
    pub weight: f64,
    pub least: f64,
    pub most: f64,
}

/// Raises one level for all until the budget is spent. Each claim gets level × weight, but no less than
/// its `least` and otherwise no more than its `most`. The shares pass the budget only if the `least` do.
pub fn share(budget: f64, claims: &[ResourceClaim]) -> Vec<f64> {
    let at =
        |level: f64| claims.iter().map(move |claim| (level * claim.weight).min(claim.most).max(claim.least));
    let total = |level: f64| at(level).sum::<f64>();
    let mut corners: Vec<f64> =
        claims.iter().flat_map(|claim| [claim.least / claim.weight, claim.most / claim.weight]).collect();
    corners.sort_unstable_by(f64::total_cmp);
    // Between two corners the total is linear in the level.
    let level = match corners.partition_point(|level| total(*level) <= budget) {
        0 => 0.0,
        all if all == corners.len() => f64::INFINITY,
        next => {
            let low = corners[next - 1];
            let high = corners[next];
            low + (high - low) * (budget - total(low)) / (total(high) - total(low))
        }
    };
    at(level).collect()
}

/// Whether `amount` is under `other` by more than floating point explains.
pub(super) fn is_under(amount: f64, other: f64) -> bool {
    amount < other - 1e-9 * other.abs().max(1.0)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn shares_spend_the_budget_and_nobody_is_cut_for_one_who_has_more(
            budget in 0.0..200.0,
            rows in prop::collection::vec((1_u32..5, 0.0..10.0, 0.0..50.0), 0..8),
        ) {
            let claim = |&(weight, least, more): &(u32, f64, f64)| {
                ResourceClaim { weight: weight.into(), least, most: least + more }
            };
            let claims: Vec<_> = rows.iter().map(claim).collect();
            let shares = share(budget, &claims);
            let least = claims.iter().map(|claim| claim.least).sum();
            let most = claims.iter().map(|claim| claim.most).sum();
            prop_assert!((shares.iter().sum::<f64>() - f64::clamp(budget, least, most)).abs() < 1e-6);
            for (one, got) in claims.iter().zip(&shares) {
                prop_assert!((one.least..=one.most).contains(got));
                for (other, theirs) in claims.iter().zip(&shares) {
                    let envies = *got < one.most - 1e-6 && *theirs > other.least + 1e-6;
                    prop_assert!(!envies || got / one.weight >= theirs / other.weight - 1e-6);
                }
            }
        }
    }
}
