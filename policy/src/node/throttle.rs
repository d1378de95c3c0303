//! Holds back a hot node's lower-ranked Pods, which may spare them an eviction.

use tidemark_features::{PerResource, Resource};

use super::heat::{Gauge, Thresholds};
use super::relief::{EvictionCandidate, SpareReason};

/// The share of the cool mark to aim for. Aiming at the cool mark itself would leave the node hot half the time.
const AIM: f64 = 0.95;
/// The kernel's smallest quota: 1 ms of each 100.
const LEAST_CORES: f64 = 0.01;
/// A Pod that uses this much of its cap is taken to want more.
const PRESSING: f64 = 0.8;

/// Cores, and the bytes above which the kernel slows a Pod's allocations.
pub type Caps = PerResource<Option<f64>>;

/// The cores that a Pod would use without its `cap`, given what it `wanted` when that was set.
pub fn demand(used: f64, cap: Option<f64>, wanted: f64) -> f64 {
    if cap.is_some_and(|cap| used >= PRESSING * cap) { wanted.max(used) } else { used }
}

/// The caps, by position in `pods`, that bring a node under the cool mark. `gauge` and `pods` hold
/// [`demand`], so that a cap is not lifted merely because it works. CPU is left at least
/// `floor` × the request. Memory is only kept from growing.
pub fn caps(gauge: &Gauge, thresholds: &Thresholds, pods: &[EvictionCandidate], floor: f64) -> Vec<Caps> {
    let mut caps = vec![Caps::default(); pods.len()];
    let highest = pods.iter().filter(|pod| !pod.is_fixture()).map(|pod| pod.rank.standing()).max();
    for resource in Resource::ALL {
        let over =
            |aim: f64| gauge.used[resource] - aim * thresholds.cool[resource] * gauge.capacity[resource];
        let mut excess = match resource {
            Resource::Cpu if over(1.0) > 0.0 => over(AIM),
            Resource::Cpu => 0.0,
            Resource::Memory => over(1.0).max(gauge.lack(thresholds)),
        };
        let mut low: Vec<_> = pods.iter().zip(&mut caps).collect();
        low.retain(|(pod, _)| {
            Some(pod.rank.standing()) < highest
                && !pod.is_fixture()
                && pod.spared != Some(SpareReason::DoNotEvict)
        });
        low.sort_by(|a, b| a.0.order(b.0, resource));
        for (pod, caps) in low {
            let least = match resource {
                Resource::Cpu => (floor * pod.requests.cpu).max(LEAST_CORES),
                Resource::Memory => pod.requests.memory,
            };
            let cut = (pod.used[resource] - least).min(excess);
            if cut > 0.0 {
                caps[resource] = Some(match resource {
                    Resource::Cpu => pod.used.cpu - cut,
                    Resource::Memory => pod.used.memory,
                });
                excess -= cut;
            }
        }
    }
    caps
}

#[cfg(test)]
mod tests {
    use tidemark_features::GIB;

    use super::super::heat::tests::gauge;
    use super::super::{Load, Rank};
    use super::*;

    fn pod(priority: i32, cores: f64, gibibytes: f64) -> EvictionCandidate {
        EvictionCandidate {
            rank: Rank { priority, ..Rank::default() },
            used: Load { cpu: cores, memory: gibibytes * GIB },
            requests: Load { cpu: 1.0, memory: 2.0 * GIB },
            ..EvictionCandidate::default()
        }
    }

    fn millicores(cpu: f64, pods: &[EvictionCandidate], floor: f64) -> Vec<Option<i64>> {
        let caps = caps(&gauge(cpu, 0.0), &Thresholds::default(), pods, floor);
        caps.iter().map(|caps| caps.cpu.map(|cores| (cores * 1000.0).round() as i64)).collect()
    }

    #[test]
    fn the_lowest_are_cut_first_and_no_further_than_needed() {
        let pods = [pod(9, 3.0, 0.0), pod(1, 4.0, 0.0), pod(0, 3.0, 0.0)];
        assert_eq!(millicores(100.0, &pods, 1.0), [None, Some(2650), Some(1000)]);
        assert_eq!(millicores(100.0, &pods, 0.0), [None, Some(3640), Some(10)]);
        assert_eq!(millicores(80.0, &pods, 1.0), [None, None, Some(1650)]);
        assert_eq!(millicores(69.0, &pods, 1.0), [None; 3]);
    }

    #[test]
    fn nobody_is_throttled_for_an_equal_or_for_a_daemon() {
        let daemon =
            |priority| EvictionCandidate { spared: Some(SpareReason::DaemonSet), ..pod(priority, 2.0, 0.0) };
        assert_eq!(
            millicores(100.0, &[pod(0, 3.0, 0.0), pod(0, 3.0, 0.0), daemon(9), daemon(-9)], 0.0),
            [None; 4]
        );
    }

    #[test]
    fn memory_over_the_request_is_kept_from_growing() {
        let pods = [pod(9, 0.0, 50.0), pod(0, 0.0, 1.0), pod(0, 0.0, 39.0)];
        let caps = caps(&gauge(0.0, 90.0), &Thresholds::default(), &pods, 1.0);
        assert_eq!(caps.iter().map(|caps| caps.memory).collect::<Vec<_>>(), [None, None, Some(39.0 * GIB)]);
    }

    #[test]
    fn a_pod_at_its_cap_still_wants_what_it_wanted() {
        assert_eq!(
            [demand(0.95, Some(1.0), 4.0), demand(0.2, Some(1.0), 4.0), demand(1.0, None, 4.0)],
            [4.0, 0.2, 1.0]
        );
    }
}
