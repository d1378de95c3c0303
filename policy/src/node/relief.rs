//! Which Pod leaves a node next.

use std::cmp::Ordering;
use std::fmt;

use tidemark_features::Resource;

use super::heat::{Gauge, Thresholds};
use super::steering::expected;
use super::{Load, Rank, scaled};

/// Why a Pod stays.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Spared {
    System,
    DaemonSet,
    Bare,
    LocalStorage,
    VolumeClaim,
    DoNotEvict,
    /// Its template names the node, or it tolerates the taint that would keep it away.
    WouldReturn,
    /// It replaces a Pod that was evicted a short while ago.
    JustMoved,
    DisruptionBudget,
    EvictionFailed,
    Unmeasured,
    Idle,
    NowhereCooler,
    Outranks,
}

impl fmt::Display for Spared {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Spared::System => "system",
            Spared::DaemonSet => "DaemonSet",
            Spared::Bare => "no owner",
            Spared::LocalStorage => "local storage",
            Spared::VolumeClaim => "volume claim",
            Spared::DoNotEvict => "do-not-evict",
            Spared::WouldReturn => "would land straight back",
            Spared::JustMoved => "just moved",
            Spared::DisruptionBudget => "disruption budget",
            Spared::EvictionFailed => "eviction failed",
            Spared::Unmeasured => "not measured",
            Spared::Idle => "uses too little to help",
            Spared::NowhereCooler => "nowhere cooler to go",
            Spared::Outranks => "outranks the Pods that cause the load",
        })
    }
}

#[derive(Clone, Debug, Default)]
pub struct Resident {
    pub rank: Rank,
    pub used: Load,
    pub requests: Load,
    /// Whether its memory has kept rising.
    pub growing: bool,
    pub spared: Option<Spared>,
}

impl Resident {
    /// The order in which Pods give way when `resource` is short.
    pub fn order(&self, other: &Self, resource: Resource) -> Ordering {
        let over = |pod: &Self| pod.used[resource] - pod.requests[resource];
        self.rank.cmp(&other.rank).then(over(other).total_cmp(&over(self)))
    }

    /// Part of the node rather than a guest on it.
    pub fn is_fixture(&self) -> bool {
        matches!(self.spared, Some(Spared::System | Spared::DaemonSet))
    }
}

/// A cool node that is open to new Pods.
#[derive(Clone, Debug)]
pub struct Haven {
    /// With the Pods that are on their way to it.
    pub gauge: Gauge,
    /// Allocatable, less the requests of its Pods.
    pub free: Load,
    pub limits: Thresholds,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Cause {
    Heat,
    /// A Pod of this priority waits for the node. Those below it go even with nowhere to go.
    Yield(i32),
    /// These cores of requests must be freed, for Pods that were resized down to grow back.
    Room(f64),
}

/// The node to relieve.
#[derive(Clone, Copy, Debug)]
pub struct Source {
    /// Without the Pods that are already leaving.
    pub gauge: Gauge,
    pub limits: Thresholds,
    pub cause: Cause,
}

impl Source {
    /// The resource that is short, and by how much.
    pub fn excess(&self) -> Option<(Resource, f64)> {
        let Self { gauge, limits, cause } = self;
        let over = |resource| gauge.used[resource] - limits.cool[resource] * gauge.capacity[resource];
        let shortages = match cause {
            Cause::Room(cores) => [0.0, *cores],
            Cause::Heat | Cause::Yield(_) => {
                [over(Resource::Memory).max(gauge.lack(limits)), over(Resource::Cpu)]
            }
        };
        [Resource::Memory, Resource::Cpu].into_iter().zip(shortages).find(|(_, amount)| *amount > 0.0)
    }
}

/// Positions are those in the slices given to [`next`].
#[derive(Clone, Debug, PartialEq)]
pub enum Verdict {
    /// The node is projected under the cool mark.
    Relieved,
    Evict {
        pod: usize,
        short: Resource,
        to: Option<usize>,
        arriving: Load,
    },
    /// Why each Pod stays.
    Stuck(Vec<Spared>),
}

/// The next Pod to evict. `may_land(pod, haven)` says whether the scheduler could put it there.
pub fn next(
    source: &Source,
    pods: &[Resident],
    havens: &[Haven],
    may_land: impl Fn(usize, usize) -> bool,
) -> Verdict {
    let Some((short, excess)) = source.excess() else { return Verdict::Relieved };
    let critical = source.gauge.is_critical(&source.limits);
    let for_room = matches!(source.cause, Cause::Room(_));
    let frees = |pod: &Resident| if for_room { pod.requests[short] } else { pod.used[short] };
    let mean = pods.iter().map(frees).sum::<f64>() / pods.len().max(1) as f64;
    let negligible = (0.1 * mean).min(0.01 * source.gauge.capacity[short]);

    let mut order: Vec<usize> = (0..pods.len()).collect();
    order.sort_by(|a, b| pods[*a].order(&pods[*b], short));
    let mut reasons = Vec::new();
    for position in order {
        let pod = &pods[position];
        let lower =
            pods.iter().filter(|other| !other.is_fixture() && other.rank.standing() < pod.rank.standing());
        // A leak fits nowhere at its present size, but its replacement starts small.
        let afresh =
            short == Resource::Memory && (critical || (pod.growing && pod.used.memory > pod.requests.memory));
        let arriving = Load {
            memory: if afresh { expected(pod.requests).memory.min(pod.used.memory) } else { pod.used.memory },
            ..pod.used
        };
        let suits = |(at, haven): &(usize, &Haven)| {
            Resource::ALL.into_iter().all(|r| pod.requests[r] <= haven.free[r])
                && haven.gauge.above(haven.limits.cool).is_none()
                && haven.gauge.plus(arriving).is_safe(&haven.limits)
                && may_land(position, *at)
        };
        let coolest = || {
            let suitable = havens.iter().enumerate().filter(suits);
            suitable.min_by(|a, b| a.1.gauge.heat().total_cmp(&b.1.gauge.heat())).map(|(at, _)| at)
        };
        let yields = matches!(source.cause, Cause::Yield(priority) if pod.rank.priority < priority);
        reasons.push(match pod.spared {
            Some(spared) if !(spared == Spared::JustMoved && (critical || yields)) => spared,
            _ if frees(pod) <= negligible => Spared::Idle,
            // Nobody pays for Pods of lower standing that could not be moved.
            _ if lower.map(frees).sum::<f64>() >= excess => Spared::Outranks,
            _ => match coolest() {
                None if !yields => Spared::NowhereCooler,
                to => return Verdict::Evict { pod: position, short, to, arriving },
            },
        });
    }
    Verdict::Stuck(reasons)
}

/// A gauge without the load of Pods that are leaving.
pub fn without(gauge: Gauge, leaving: Load) -> Gauge {
    gauge.plus(scaled(leaving, -1.0))
}

#[cfg(test)]
mod tests;
