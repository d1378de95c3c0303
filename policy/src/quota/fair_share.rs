//! Shares a budget among namespaces by weighted max-min fairness. Amounts are admitted requests, in
//! cores or bytes.

/// What one namespace asks of the budget.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct ResourceClaim {
    /// Above zero.
    pub weight: f64,
    /// The quota that it would get with no budget.
    pub quota: f64,
    /// The part of `quota` that its Pods would fill once shrunk: want ÷ ratio.
    pub need: f64,
    /// The requests of its Pods that have a node. No quota takes those back.
    pub scheduled: f64,
    /// Room for a rollout, kept on top of `scheduled`.
    pub surge: f64,
}

#[derive(Clone, Copy)]
struct Band {
    weight: f64,
    least: f64,
    most: f64,
}

/// Raises one level for all until the budget is spent; each gets level × weight, within its band.
fn fill(budget: f64, bands: &[Band]) -> Vec<f64> {
    let at = |level: f64| bands.iter().map(move |band| (level * band.weight).min(band.most).max(band.least));
    let mut corners: Vec<f64> =
        bands.iter().flat_map(|band| [band.least / band.weight, band.most / band.weight]).collect();
    corners.sort_unstable_by(f64::total_cmp);
    let total = |level: f64| at(level).sum::<f64>();
    // Between two corners the total is linear in the level.
    let level = match corners.partition_point(|level| total(*level) <= budget) {
        0 => 0.0,
        all if all == corners.len() => f64::INFINITY,
        next => {
            let (low, high) = (corners[next - 1], corners[next]);
            low + (high - low) * (budget - total(low)) / (total(high) - total(low))
        }
    };
    at(level).collect()
}

/// Each claim's quota. They sum to more than the budget only if scheduled Pods and their surge do.
pub fn share(budget: f64, claims: &[ResourceClaim]) -> Vec<f64> {
    let round = |bounds: &dyn Fn(usize, &ResourceClaim) -> (f64, f64)| {
        let band = |(index, claim): (usize, &ResourceClaim)| {
            let (least, most) = bounds(index, claim);
            Band { weight: claim.weight, least: least.min(claim.quota), most: most.min(claim.quota) }
        };
        fill(budget, &claims.iter().enumerate().map(band).collect::<Vec<_>>())
    };
    let fair = round(&|_, claim| (0.0, claim.need));
    // The surge stands on the fair part alone. On all that is scheduled, a tenant could fill it with
    // Pods, be given a surge on top of those, and so climb to any height.
    let floor = |index: usize, claim: &ResourceClaim| {
        claim.scheduled.max(claim.scheduled.min(fair[index]) + claim.surge)
    };
    let needed = round(&|index, claim| (floor(index, claim), claim.need));
    // What overselling leaves over goes toward the full quotas, which also fit unshrunk Pods.
    round(&|index, claim| (needed[index], claim.quota))
}

/// As [`share`], of a cluster's own capacity. The scheduler holds that limit, so room for rollouts need not be
/// kept empty: taken out of it, the surges of the satisfied tenants would leave the others with nothing.
pub fn share_cluster(capacity: f64, claims: &[ResourceClaim]) -> Vec<f64> {
    share(capacity + claims.iter().map(|claim| claim.surge).sum::<f64>(), claims)
}

/// The highest quota that an admin may set by hand: the lower of `max` and what the budget leaves after
/// the others' shares, and never under the present quota.
pub fn safe_limit(present: f64, max: f64, left_by_others: Option<f64>) -> f64 {
    left_by_others.map_or(max, |left| left.min(max)).max(present)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    fn claim(weight: f64, quota: f64) -> ResourceClaim {
        ResourceClaim { weight, quota, need: quota, scheduled: 0.0, surge: 0.0 }
    }

    #[test]
    fn the_surges_of_satisfied_tenants_starve_nobody_of_a_cluster() {
        let satisfied = ResourceClaim { weight: 1.0, quota: 10.0, need: 8.0, scheduled: 8.0, surge: 2.0 };
        let mut claims = vec![satisfied; 10];
        claims.push(ResourceClaim { quota: 50.0, need: 50.0, scheduled: 0.0, surge: 0.0, ..satisfied });
        assert_eq!(share_cluster(100.0, &claims)[9..], [10.0, 20.0]);
    }

    #[test]
    fn the_budget_goes_by_weight_to_those_who_want_it() {
        let greedy = claim(1.0, 100.0);
        let cases = [
            ("enough for all", [claim(1.0, 3.0), claim(1.0, 4.0)], [3.0, 4.0]),
            ("by weight", [greedy, claim(3.0, 100.0)], [3.0, 9.0]),
            ("the modest leave the rest", [greedy, claim(3.0, 2.0)], [10.0, 2.0]),
            ("scheduled Pods stay", [ResourceClaim { scheduled: 8.0, ..greedy }, greedy], [8.0, 4.0]),
            (
                "with room to roll",
                [ResourceClaim { scheduled: 6.0, surge: 1.0, ..greedy }, greedy],
                [7.0, 5.0],
            ),
            (
                "which is no ladder",
                [ResourceClaim { scheduled: 7.0, surge: 1.0, ..greedy }, greedy],
                [7.0, 5.0],
            ),
            ("need comes first", [ResourceClaim { need: 4.0, ..claim(1.0, 8.0) }, greedy], [4.0, 8.0]),
            (
                "then the full quota",
                [ResourceClaim { need: 4.0, ..claim(1.0, 8.0) }, claim(1.0, 5.0)],
                [7.0, 5.0],
            ),
        ];
        for (case, claims, expected) in cases {
            let shares = share(12.0, &claims);
            assert!(shares.iter().zip(expected).all(|(a, b)| (a - b).abs() < 1e-9), "{case}: {shares:?}");
        }
    }

    #[test]
    fn the_safe_limit_is_never_under_the_present_quota() {
        assert_eq!(
            [None, Some(20.0), Some(6.0), Some(1.0)].map(|left| safe_limit(4.0, 10.0, left)),
            [10.0, 10.0, 6.0, 4.0]
        );
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn shares_spend_the_budget_and_nobody_is_cut_for_one_who_has_more(
            budget in 0.0..200.0,
            rows in prop::collection::vec((1_u32..5, 0.0..50.0, 0.0..10.0), 0..8),
        ) {
            let claims: Vec<_> =
                rows.iter().map(|&(weight, quota, scheduled)| ResourceClaim { scheduled, ..claim(weight.into(), quota) }).collect();
            let shares = share(budget, &claims);
            let floor = |claim: &ResourceClaim| claim.scheduled.min(claim.quota);
            let spent = f64::clamp(budget, claims.iter().map(floor).sum(), claims.iter().map(|c| c.quota).sum());
            prop_assert!((shares.iter().sum::<f64>() - spent).abs() < 1e-6);
            for (one, got) in claims.iter().zip(&shares) {
                prop_assert!((floor(one) - 1e-9..=one.quota).contains(got));
                for (other, theirs) in claims.iter().zip(&shares) {
                    let envies = *got < one.quota - 1e-6 && *theirs > floor(other) + 1e-6;
                    prop_assert!(!envies || got / one.weight >= theirs / other.weight - 1e-6);
                }
            }
        }
    }
}
