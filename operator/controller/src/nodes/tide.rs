//! Which running Pods the tide resizes, and to what.

use std::collections::{BTreeMap, HashMap};

use serde::{Deserialize, Serialize};
use tidemark_cluster::crd::Mode;
use tidemark_cluster::index::Index;
use tidemark_cluster::names::TIDE;
use tidemark_cluster::oversell::{self, Landing, annotation};
use tidemark_cluster::slim::{Name, Node, NodeRules, Phase, Resize};
use tidemark_features::{Quantity, Resource, Slot};
use tidemark_policy::node::{Rank, tide};
use tidemark_policy::pod::{PodResources, Role};
use tidemark_policy::ratio::{HIGHEST_CAPS, Reason};
use tidemark_policy::shrink::Record;
use tidemark_predictor::Snapshot;

use super::survey::Guest;
use crate::usage::Measurement;

const VERSION: u32 = 1;

/// The annotation [`TIDE`]: the CPU request that each container was admitted with.
#[derive(Serialize, Deserialize)]
struct Admitted {
    version: u32,
    containers: BTreeMap<String, String>,
}

pub struct World<'a> {
    pub index: &'a Index,
    pub snapshot: &'a Snapshot,
    pub usage: Option<&'a Measurement>,
    /// When each Pod was last resized, by UID.
    pub changed: &'a HashMap<String, i64>,
    pub now: i64,
}

#[derive(Debug)]
pub struct Change {
    pub namespace: Name,
    pub pod: Name,
    pub uid: String,
    node: Name,
    rank: Rank,
    pub before: PodResources,
    pub after: PodResources,
    /// The values of the annotations on original requests and on the tide.
    pub record: Option<String>,
    pub admitted: Option<String>,
    /// The cores that it should have gained, had the node room.
    pub owed: f64,
    pub infeasible: bool,
    pub why: String,
}

impl Change {
    pub fn rises(&self) -> bool {
        self.after.requests().cpu > self.before.requests().cpu || self.owed > 0.0
    }
}

fn cpu(pod: &PodResources) -> Vec<Quantity> {
    pod.containers.iter().map(|container| container.resources.requests.cpu.unwrap_or_default()).collect()
}

fn with_cpu(pod: &PodResources, requests: &[Quantity]) -> PodResources {
    let mut pod = pod.clone();
    for (container, request) in pod.containers.iter_mut().zip(requests) {
        container.resources.requests.cpu = container.resources.requests.cpu.map(|_| *request);
    }
    pod
}

/// The share of its declared requests that a Pod needs, and the cap on its ratio. `None` if it is not to
/// follow the tide now.
fn terms(world: &World, guest: &Guest, node: &Node, rules: &NodeRules) -> Option<(f64, f64)> {
    let (index, name) = (world.index, &**guest.namespace_name);
    let policy = index.policy_for(name).filter(|it| {
        it.spec.oversell.enabled && it.terms.is_ok() && index.mode(it.spec.mode) == Mode::Enforce
    })?;
    let follows = rules.spec.tide.enabled && index.enforces_on_nodes(rules) && !Landing::on(node).opts_out();
    if !follows || oversell::exemptions(index, name, guest.name, guest.pod).cpu.is_some() {
        return None;
    }
    let uid = &guest.namespace.meta.as_ref()?.uid;
    let known =
        world.snapshot.forecast(name).filter(|it| it.uid.as_ref() == Some(uid))?.resources.cpu.as_ref()?;
    let slot = Slot::containing(world.now * 1000);
    let sound = known.warm && !known.is_stale(slot) && known.ratio(slot).reason != Reason::Distress;
    let share =
        tide::Forecast { bound: known.usage_bound?, declared: known.declared?, sound, risk: known.risk }
            .share()?;
    Some((
        share,
        index
            .stepped_caps(policy.ratio_caps(), world.now)
            .cpu
            .min(HIGHEST_CAPS.cpu / node.ratio(Resource::Cpu))
            .max(1.0),
    ))
}

fn change(world: &World, guest: &Guest) -> Option<Change> {
    let (pod, node_name) = (guest.pod, guest.pod.node.as_ref()?);
    let node = world.index.nodes().get(node_name)?;
    let (rules, stored) = (world.index.node_policy_for(&node.labels), pod.traits.annotations.get(TIDE));
    let wanted = stored.is_some() || rules.is_some_and(|rules| rules.spec.tide.enabled);
    if !wanted
        || pod.phase != Phase::Running
        || pod.is_terminating()
        || pod.traits.resize_restarts
        || pod.traits.mirror
    {
        return None;
    }
    let (spec, present, declared) = (&*pod.shape.spec, cpu(&pod.shape.spec), cpu(&pod.shape.original));
    let terms = rules.and_then(|rules| terms(world, guest, node, rules));
    let first = stored
        .and_then(|text| serde_json::from_str::<Admitted>(text).ok())
        .filter(|it| it.version == VERSION);
    let floors = oversell::floors(guest.namespace);
    let fall_after = rules.map_or(0, |rules| rules.spec.tide.fall_after_seconds.into());
    let settled = world.now - world.changed.get(&*pod.uid).copied().unwrap_or(pod.bound_at) >= fall_after
        && pod.resize.is_none();
    let requests = |may_fall: bool| -> Vec<Quantity> {
        let each =
            spec.containers.iter().zip(&present).zip(&declared).map(|((container, present), declared)| {
                match terms {
                    _ if container.role == Role::Init => *present,
                    Some((share, cap)) => {
                        let least = floors.container.cpu.least(Resource::Cpu, container.resources.limits.cpu);
                        let floor = Quantity::covering(Resource::Cpu, declared.to_f64() / cap).max(least);
                        let seen =
                            world.usage.and_then(|usage| usage.pods.of_pod(guest.namespace_name, guest.name));
                        let used = seen
                            .and_then(|seen| seen.iter().find(|(name, _)| *name == container.name))
                            .map(|(_, used)| used.cpu);
                        tide::request(
                            &tide::Container { declared: *declared, present: *present, floor, used },
                            share,
                            may_fall,
                        )
                    }
                    None => {
                        let admitted = first.as_ref().and_then(|first| {
                            first.containers.get(&container.name)?.parse::<Quantity>().ok()
                        });
                        admitted.unwrap_or(*present).min(*declared).max(*present)
                    }
                }
            });
        each.collect()
    };
    let allowed = |pod: &PodResources| {
        pod.requests().cpu - pod.overhead.cpu >= floors.pod.cpu.least(Resource::Cpu, Some(pod.limits().cpu))
    };
    let after = Some(with_cpu(spec, &requests(settled)))
        .filter(allowed)
        .unwrap_or_else(|| with_cpu(spec, &requests(false)));
    let (infeasible, returned) =
        (pod.resize == Some(Resize::Infeasible) && stored.is_some(), terms.is_none() && after == *spec);
    if after == *spec && !infeasible && !(returned && stored.is_some()) {
        return None;
    }
    // The record must be true both before and after the resize, which is a request of its own.
    let lowest: Vec<_> = present.iter().zip(cpu(&after)).map(|(before, after)| after.min(*before)).collect();
    let record = Record::between(&pod.shape.original, &with_cpu(spec, &lowest));
    let now_admitted = || {
        let containers = spec
            .containers
            .iter()
            .zip(&present)
            .map(|(it, request)| (it.name.clone(), request.spell(Resource::Cpu)));
        serde_json::to_string(&Admitted { version: VERSION, containers: containers.collect() })
            .unwrap_or_default()
    };
    Some(Change {
        namespace: guest.namespace_name.clone(),
        pod: guest.name.clone(),
        uid: pod.uid.to_string(),
        node: node_name.clone(),
        rank: rules.map(|rules| guest.rank(rules)).unwrap_or_default(),
        before: spec.clone(),
        after,
        record: (!record.is_empty()).then(|| annotation::write(&record)),
        admitted: (!returned).then(|| stored.cloned().unwrap_or_else(now_admitted)),
        owed: 0.0,
        infeasible,
        why: match terms {
            Some((share, _)) => format!(
                "the namespace's next hour needs {:.0}% of its declared CPU, and no container goes under its usage or the cap",
                100.0 * share
            ),
            None => "the tide is off for this Pod, or has no forecast to trust".into(),
        },
    })
}

/// The changes, highest rank first, with their rises cut to each node's room; and what each node still owes.
pub fn plan(world: &World) -> (Vec<Change>, HashMap<Name, f64>) {
    let mut changes: Vec<Change> =
        Guest::all(world.index).filter_map(|guest| change(world, &guest)).collect();
    changes.sort_by_key(|change| std::cmp::Reverse((change.rises(), change.rank)));
    let (mut rooms, mut owed) = (HashMap::new(), HashMap::new());
    for change in &mut changes {
        let free = || {
            world.index.nodes()[&change.node].allocatable.cpu - world.index.bound(&change.node).admitted.cpu
        };
        let mut wanted = cpu(&change.after);
        change.owed = tide::fit(
            &cpu(&change.before),
            &mut wanted,
            rooms.entry(change.node.clone()).or_insert_with(free),
        )
        .to_f64();
        change.after = with_cpu(&change.after, &wanted);
        if change.owed > 0.0 {
            *owed.entry(change.node.clone()).or_default() += change.owed;
        }
    }
    (changes, owed)
}
