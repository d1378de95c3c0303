//! Each node and its Pods, as one round of the guard sees them.

use std::collections::HashMap;

use tidemark_cluster::index::{Index, Namespace};
use tidemark_cluster::slim::{Name, Node, NodeRules, Phase, Pod};
use tidemark_features::Resource;
use tidemark_policy::node::heat::{Gauge, Level, Thresholds};
use tidemark_policy::node::relief::{Resident, Spared};
use tidemark_policy::node::{Load, Rank, load, steering};
use tidemark_predictor::Snapshot;

use super::board::Posting;
use super::sightings::{self, Sightings, Watched};
use crate::usage::Measurement;

/// The priority of the class `system-cluster-critical`.
const SYSTEM_PRIORITY: i32 = 2_000_000_000;

/// All that a round depends on, beside the rounds before it.
pub struct World<'a> {
    pub index: &'a Index,
    pub sightings: &'a Sightings,
    /// For the Pods of a node without an agent.
    pub usage: Option<&'a Measurement>,
    pub snapshot: &'a Snapshot,
    pub owed: &'a HashMap<Name, f64>,
    pub now: i64,
}

/// Why a Pod is part of its node rather than a guest, if it is.
pub fn is_fixture(index: &Index, namespace: &str, pod: &Pod) -> Option<Spared> {
    let system = index.is_system(namespace) || pod.traits.mirror || pod.traits.priority >= SYSTEM_PRIORITY;
    let daemon = pod.traits.owner.as_ref().is_some_and(|owner| owner.kind == "DaemonSet");
    system.then_some(Spared::System).or(daemon.then_some(Spared::DaemonSet))
}

#[derive(Clone, Copy)]
pub struct Guest<'a> {
    pub namespace_name: &'a Name,
    pub namespace: &'a Namespace,
    pub name: &'a Name,
    pub pod: &'a Pod,
}

impl<'a> Guest<'a> {
    pub fn all(index: &'a Index) -> impl Iterator<Item = Self> {
        index.namespaces().iter().flat_map(|(namespace_name, namespace)| {
            let unfinished = namespace.pods.iter().filter(|(_, pod)| pod.phase != Phase::Finished);
            unfinished.map(move |(name, pod)| Self { namespace_name, namespace, name, pod })
        })
    }

    pub fn rank(&self, rules: &NodeRules) -> Rank {
        let tier = self.namespace.meta.as_ref().map_or(0, |meta| rules.tier(&meta.labels));
        Rank { priority: self.pod.traits.priority, tier, qos: self.pod.shape.qos }
    }

    /// `shop/Deployment/web`.
    pub fn workload(&self) -> String {
        format!(
            "{}/{}",
            self.namespace_name,
            tidemark_cluster::oversell::workload(Some(self.namespace), self.name, &self.pod.traits)
        )
    }
}

pub struct Site<'a> {
    pub name: &'a Name,
    pub node: &'a Node,
    pub rules: Option<&'a NodeRules>,
    pub enforced: bool,
    pub limits: Thresholds,
    /// `None` without a fresh measurement.
    pub watched: Option<&'a Watched>,
    pub level: Level,
    pub gauge: Gauge,
    /// The load of the Pods that the measurement does not show yet.
    pub placed: Load,
    pub guests: Vec<Guest<'a>>,
}

pub fn survey<'a>(world: &World<'a>) -> Vec<Site<'a>> {
    let index = world.index;
    let mut guests = HashMap::<&Name, Vec<Guest>>::new();
    if !index.node_policies().is_empty() {
        for guest in Guest::all(index) {
            guest.pod.node.as_ref().inspect(|node| guests.entry(node).or_default().push(guest));
        }
    }
    let site = |(name, node): (&'a Name, &'a Node)| {
        let (rules, limits) =
            (index.node_policy_for(&node.labels).map(|rules| &**rules), sightings::limits(index, node));
        let level = |watched: &Watched| watched.thermostat.level(world.now, &limits);
        let watched = world.sightings.0.get(name).filter(|watched| level(watched) != Level::Unknown);
        Site {
            name,
            node,
            rules,
            enforced: rules.is_some_and(|rules| index.enforces_on_nodes(rules)),
            limits,
            watched,
            level: watched.map_or(Level::Unknown, level),
            gauge: watched.map(|watched| watched.gauge).unwrap_or_default(),
            placed: watched
                .map(|watched| index.just_placed(name, watched.sighting.at, &limits))
                .unwrap_or_default(),
            guests: guests.remove(name).unwrap_or_default(),
        }
    };
    index.nodes().iter().map(site).collect()
}

impl<'a> Site<'a> {
    /// Its policy, unless that is invalid.
    pub fn valid_rules(&self) -> Option<&'a NodeRules> {
        self.rules.filter(|rules| rules.thresholds.is_ok())
    }

    pub fn used(&self, world: &World, guest: &Guest) -> Option<Load> {
        let seen = self.watched?.sighting.pods.get(&*guest.pod.uid).map(|seen| &seen.containers);
        let fresh = world.usage.filter(|usage| world.now - usage.at <= self.limits.stale_after);
        seen.or_else(|| fresh?.pods.of_pod(guest.namespace_name, guest.name)).map(sightings::total)
    }

    /// A Pod with the reasons to spare it that lie in the Pod itself.
    pub fn resident(&self, world: &World, rules: &NodeRules, guest: &Guest) -> Resident {
        let (traits, used) = (&guest.pod.traits, self.used(world, guest));
        let pinned = traits
            .owner
            .as_ref()
            .and_then(|owner| guest.namespace.workload(owner))
            .is_some_and(|it| it.pinned);
        let reasons = [
            (traits.placement.do_not_evict, Spared::DoNotEvict),
            (traits.owner.is_none(), Spared::Bare),
            (traits.local_storage, Spared::LocalStorage),
            (traits.placement.claims && !rules.spec.relief.evict_pods_with_claims, Spared::VolumeClaim),
            (pinned || traits.placement.tolerates(&super::taints::relieving()), Spared::WouldReturn),
            (used.is_none(), Spared::Unmeasured),
        ];
        Resident {
            rank: guest.rank(rules),
            used: used.unwrap_or_default(),
            requests: load(guest.pod.shape.admitted),
            growing: self
                .watched
                .and_then(|it| it.sighting.pods.get(&*guest.pod.uid))
                .is_some_and(|seen| seen.rises >= 2),
            spared: is_fixture(world.index, guest.namespace_name, guest.pod)
                .or(reasons.into_iter().find_map(|(holds, why)| holds.then_some(why))),
        }
    }

    /// Allocatable, less the requests of its Pods.
    pub fn free(&self, index: &Index) -> Load {
        let bound = index.bound(self.name).admitted;
        Load::from_fn(|r| self.node.allocatable[r].to_f64() - bound[r].to_f64())
    }

    pub fn is_schedulable(&self) -> bool {
        self.node.ready && !self.node.cordoned
    }

    pub fn posting(&self, world: &World) -> Option<Posting> {
        let growth = |guest: &Guest, r: Resource| {
            let (used, known) = (
                self.used(world, guest)?[r],
                world.snapshot.forecast(guest.namespace_name)?.resources[r].as_ref()?,
            );
            // The bound of a namespace's first day is wide on purpose, and says nothing of a node.
            Some(steering::forecast(used, known.usage_bound.filter(|_| known.warm)?, known.usage?) - used)
        };
        let growth = Load::from_fn(|r| self.guests.iter().filter_map(|guest| growth(guest, r)).sum());
        Some(Posting {
            measured_at: self.watched?.sighting.at,
            level: self.level,
            gauge: self.gauge,
            forecast: self.gauge.plus(growth),
        })
    }
}
