//! Where new Pods should not go.

use std::collections::HashMap;
use std::hash::Hash;

use tidemark_features::{MIB, Resource};

use super::heat::{Gauge, Level, Thresholds};
use super::{Load, scaled, sum};

/// What kube-scheduler also assumes of a Pod that requests nothing.
const UNSTATED: Load = Load { cpu: 0.1, memory: 200.0 * MIB };
/// An idle namespace's bound is many times its usage, and says little about any one Pod. So a Pod is
/// expected to grow by at most this factor.
const MAX_GROWTH: f64 = 4.0;
/// The highest score that a scheduler extender may give.
pub const BEST_SCORE: i64 = 10;

/// The load to expect of a Pod that has not been measured.
pub fn expected(requests: Load) -> Load {
    Load::from_fn(|r| if requests[r] > 0.0 { requests[r] } else { UNSTATED[r] })
}

/// The load of Pods just placed, from when each was bound and its requests. It fades as measurements
/// take over.
pub fn just_placed(
    pods: impl Iterator<Item = (i64, Load)>,
    measured_at: i64,
    thresholds: &Thresholds,
) -> Load {
    sum(pods.filter_map(|(bound_at, requests)| {
        let unseen = 1.0 - (measured_at - bound_at).max(0) as f64 / thresholds.settle.max(1) as f64;
        (unseen > 0.0).then(|| scaled(expected(requests), unseen))
    }))
}

/// The level that steering acts on: the measured one, or worse once the Pods just `placed` have started.
pub fn level(measured: Level, gauge: &Gauge, placed: Load, thresholds: &Thresholds) -> Level {
    let soon = gauge.plus(placed);
    match measured {
        _ if measured == Level::Unknown || placed == Load::default() => measured,
        _ if soon.is_critical(thresholds) => Level::Critical,
        _ if soon.above(thresholds.hot).is_some() => measured.max(Level::Hot),
        _ => measured,
    }
}

/// From 0 to [`BEST_SCORE`], by how far the `forecast` load with the new Pod is from the hot mark.
pub fn score(level: Level, forecast: &Gauge, thresholds: &Thresholds) -> i64 {
    let filled = Resource::ALL.map(|r| forecast.share(r) / thresholds.hot[r]).into_iter().fold(0.0, f64::max);
    match level {
        Level::Unknown => BEST_SCORE / 2,
        Level::Cool => ((BEST_SCORE as f64 * (1.0 - filled)).round() as i64).clamp(1, BEST_SCORE),
        Level::Hot | Level::Critical => 0,
    }
}

/// What a Pod will use, from what it uses and its namespace's next-hour bound and present usage.
pub fn forecast(used: f64, bound: f64, namespace_used: f64) -> f64 {
    if namespace_used > 0.0 { used * (bound / namespace_used).clamp(1.0, MAX_GROWTH) } else { used }
}

/// A node that could take Pods, were it not for its load.
#[derive(Clone, Debug)]
pub struct NodeGate<G> {
    /// The sets of nodes that it belongs to, each of which must keep one open.
    pub groups: Vec<G>,
    pub close: bool,
    /// If a whole group would be closed, the node with the lowest heat stays open.
    pub heat: f64,
}

/// Takes back `close` where load alone would rule out every node of a group.
pub fn keep_one_open<G: Clone + Eq + Hash>(gates: &mut [NodeGate<G>]) {
    let mut open: HashMap<G, bool> = HashMap::new();
    for gate in gates.iter() {
        for group in &gate.groups {
            *open.entry(group.clone()).or_default() |= !gate.close;
        }
    }
    let mut closed: Vec<_> = gates.iter_mut().filter(|gate| gate.close).collect();
    closed.sort_by(|a, b| a.heat.total_cmp(&b.heat));
    for gate in closed {
        if gate.groups.iter().any(|group| !open[group]) {
            gate.close = false;
            open.extend(gate.groups.iter().map(|group| (group.clone(), true)));
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use tidemark_features::GIB;

    use super::super::heat::tests::gauge;
    use super::*;

    #[test]
    fn pods_just_placed_count_until_measurements_show_them() {
        let thresholds = Thresholds::default();
        let level_of = |measured, bound_at, cpu, gibibytes: f64| {
            let pods = [(bound_at, Load { cpu, memory: gibibytes * GIB })];
            level(measured, &gauge(50.0, 50.0), just_placed(pods.into_iter(), 100, &thresholds), &thresholds)
        };
        assert_eq!(level_of(Level::Cool, 105, 2.9, 1.0), Level::Cool);
        assert_eq!(level_of(Level::Cool, 105, 3.1, 1.0), Level::Hot);
        assert_eq!(level_of(Level::Cool, 70, 3.1, 1.0), Level::Cool, "half of it is in the measurement");
        assert_eq!(level_of(Level::Cool, 105, 0.0, 49.5), Level::Critical);
        assert_eq!(level_of(Level::Cool, 40, 99.0, 99.0), Level::Cool);
        assert_eq!(level_of(Level::Unknown, 105, 99.0, 99.0), Level::Unknown);
    }

    #[test]
    fn a_cooler_node_scores_higher_and_any_cool_one_beats_a_hot_one() {
        let of = |level, cpu, memory| score(level, &gauge(cpu, memory), &Thresholds::default());
        let cool = [(0.0, 0.0), (8.0, 24.0), (56.0, 8.0), (300.0, 0.0)].map(|(c, m)| of(Level::Cool, c, m));
        assert_eq!(cool, [10, 7, 3, 1]);
        assert_eq!([of(Level::Hot, 0.0, 0.0), of(Level::Unknown, 0.0, 0.0)], [0, 5]);
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: prop::test_runner::RngSeed::Fixed(6), ..Default::default() })]

        #[test]
        fn every_group_keeps_a_node_and_no_other_is_reopened(
            nodes in prop::collection::vec((0..3_u8, 3..6_u8, prop::bool::weighted(0.8), 0.0..1.0), 1..12),
        ) {
            let gate = |&(a, b, close, heat)| NodeGate { groups: vec![a, b], close, heat };
            let before: Vec<_> = nodes.iter().map(gate).collect();
            let mut after = before.clone();
            keep_one_open(&mut after);
            let is_open = |gates: &[NodeGate<u8>], group| gates.iter().any(|d| !d.close && d.groups.contains(group));
            for (old, new) in before.iter().zip(&after) {
                prop_assert!(old.groups.iter().all(|group| is_open(&after, group)));
                if old.close != new.close {
                    prop_assert!(old.close && old.groups.iter().any(|group| !is_open(&before, group)));
                }
            }
        }
    }
}
