use proptest::prelude::*;
use tidemark_features::GIB;

use super::super::heat::tests::gauge;
use super::*;
use crate::pod::Qos;

/// Uses this many percent of a node's memory, and requests 1.
fn pod(priority: i32, percent: f64) -> Resident {
    Resident {
        rank: Rank { priority, tier: 0, qos: Qos::Burstable },
        used: Load { cpu: 0.0, memory: percent * GIB },
        requests: Load { cpu: 0.1, memory: GIB },
        ..Resident::default()
    }
}

fn haven(percent: f64) -> Haven {
    Haven { gauge: gauge(0.0, percent), free: gauge(50.0, 50.0).used, limits: Thresholds::default() }
}

fn hot(percent: f64, cause: Cause) -> Source {
    Source { gauge: gauge(0.0, percent), limits: Thresholds::default(), cause }
}

fn victim(source: Source, pods: &[Resident], havens: &[Haven]) -> Result<usize, Vec<Spared>> {
    match next(&source, pods, havens, |_, _| true) {
        Verdict::Evict { pod, .. } => Ok(pod),
        Verdict::Stuck(reasons) => Err(reasons),
        Verdict::Relieved => Err(Vec::new()),
    }
}

#[test]
fn pods_go_by_priority_then_tier_then_qos_then_use_over_request() {
    let ranked =
        |priority, tier, qos, percent| Resident { rank: Rank { priority, tier, qos }, ..pod(0, percent) };
    let mut pods = vec![
        ranked(1, 0, Qos::BestEffort, 20.0),
        ranked(0, 1, Qos::BestEffort, 20.0),
        ranked(0, 0, Qos::Guaranteed, 20.0),
        ranked(0, 0, Qos::Burstable, 5.0),
        ranked(0, 0, Qos::Burstable, 6.0),
        ranked(0, 0, Qos::BestEffort, 2.0),
    ];
    while !pods.is_empty() {
        assert_eq!(victim(hot(90.0, Cause::Heat), &pods, &[haven(0.0)]), Ok(pods.len() - 1));
        pods.pop();
    }
}

#[test]
fn a_pod_goes_only_where_it_makes_no_new_hot_node() {
    let (source, stuck) = (hot(90.0, Cause::Heat), Err(vec![Spared::NowhereCooler]));
    assert_eq!(victim(source, &[pod(0, 30.0)], &[haven(49.0)]), Ok(0));
    assert_eq!(victim(source, &[pod(0, 30.0)], &[haven(51.0)]), stuck);
    assert_eq!(victim(source, &[pod(0, 2.0)], &[haven(71.0)]), stuck);
    assert_eq!(victim(source, &[pod(0, 30.0)], &[Haven { free: Load::default(), ..haven(0.0) }]), stuck);
    assert_eq!(
        next(&source, &[pod(0, 30.0)], &[haven(0.0)], |_, _| false),
        Verdict::Stuck(vec![Spared::NowhereCooler])
    );
    assert_eq!(victim(hot(69.0, Cause::Heat), &[pod(0, 30.0)], &[haven(0.0)]), Err(vec![]));
}

#[test]
fn a_leak_is_evicted_although_it_would_fit_nowhere_at_its_present_size() {
    let (steady, havens) = (pod(0, 85.0), [haven(10.0)]);
    let leak = Resident { growing: true, ..steady.clone() };
    assert_eq!(victim(hot(90.0, Cause::Heat), &[leak], &havens), Ok(0));
    assert_eq!(
        victim(hot(90.0, Cause::Heat), std::slice::from_ref(&steady), &havens),
        Err(vec![Spared::NowhereCooler])
    );
    assert_eq!(victim(hot(99.9, Cause::Heat), &[steady], &havens), Ok(0));
}

#[test]
fn nobody_is_evicted_in_place_of_a_protected_hog() {
    let hog = Resident { spared: Some(Spared::DisruptionBudget), ..pod(0, 70.0) };
    assert_eq!(
        victim(hot(85.0, Cause::Heat), &[hog, pod(0, 0.1), pod(1000, 10.0)], &[haven(0.0)]),
        Err(vec![Spared::DisruptionBudget, Spared::Idle, Spared::Outranks])
    );
}

#[test]
fn only_lower_priority_yields_with_nowhere_to_go() {
    assert_eq!(victim(hot(99.9, Cause::Yield(10)), &[pod(9, 50.0)], &[]), Ok(0));
    assert_eq!(victim(hot(99.9, Cause::Yield(10)), &[pod(10, 50.0)], &[]), Err(vec![Spared::NowhereCooler]));
}

#[test]
fn room_is_made_by_requests_whatever_the_heat() {
    assert_eq!(victim(hot(5.0, Cause::Room(0.05)), &[pod(1, 0.0), pod(0, 0.0)], &[haven(0.0)]), Ok(1));
    assert_eq!(victim(hot(5.0, Cause::Room(0.0)), &[pod(0, 0.0)], &[haven(0.0)]), Err(vec![]));
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: prop::test_runner::RngSeed::Fixed(6), ..Default::default() })]

    /// Steady Pods on four nodes, moved for as long as relief wants, with no cooldown to help.
    #[test]
    fn no_pod_moves_twice_and_no_node_becomes_hot(
        layout in prop::collection::vec(prop::collection::vec((0..3, 1.0..16.0, prop::bool::weighted(0.2)), 0..7), 4),
    ) {
        let resident = |&(priority, percent, stays): &(i32, f64, bool)| {
            Resident { spared: stays.then_some(Spared::Bare), ..pod(priority, percent) }
        };
        let mut nodes: Vec<Vec<Resident>> = layout.iter().map(|pods| pods.iter().map(resident).collect()).collect();
        let percent = |pods: &[Resident]| pods.iter().map(|pod| pod.used.memory / GIB).sum::<f64>();
        let sources: Vec<usize> = (0..4).filter(|node| percent(&nodes[*node]) > 80.0).collect();
        for &node in &sources {
            loop {
                let havens: Vec<_> = nodes.iter().map(|pods| haven(percent(pods))).collect();
                let source = hot(percent(&nodes[node]), Cause::Heat);
                let verdict = next(&source, &nodes[node], &havens, |_, to| !sources.contains(&to));
                let Verdict::Evict { pod, to, .. } = verdict else { break };
                prop_assert!(percent(&nodes[node]) > 70.0);
                let (moved, to) = (nodes[node].remove(pod), to.unwrap());
                prop_assert_eq!(moved.spared, None);
                nodes[to].push(moved);
                prop_assert!(percent(&nodes[to]) <= 80.0 + 1e-9);
            }
        }
    }
}
