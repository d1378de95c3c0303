//! What a namespace's Pods and workloads add up to. Amounts are cores or bytes.

mod waiting;

use std::collections::{HashMap, HashSet};

use tidemark_cluster::index::{Namespace, PodEvent};
use tidemark_cluster::slim::{Kind, Owner, Phase, Shape};
use tidemark_features::{PerResource, Reading, Resource, Signal};
use tidemark_policy::pod::{Amounts, Qos};
use tidemark_policy::quota::RequestTotals;
pub use waiting::{Obstacle, Waiting};

pub type Totals = PerResource<f64>;

pub(crate) fn totals(amounts: Amounts) -> Totals {
    Totals::from_fn(|resource| amounts[resource].to_f64())
}

pub(crate) fn add(sum: &mut Totals, each: Totals, times: u32) {
    *sum = Totals::from_fn(|resource| sum[resource] + each[resource] * f64::from(times));
}

fn raise(most: &mut Totals, each: Totals, times: u32) {
    *most = Totals::from_fn(|resource| most[resource].max(each[resource] * f64::from(times)));
}

/// The active Pods of one owner.
#[derive(Clone, Copy, Default)]
struct Family<'a> {
    active: u32,
    scheduled: u32,
    newest: Option<(i64, &'a Shape)>,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct NamespaceTotals {
    /// Of the Pods that are neither finished nor terminating.
    pub declared: Totals,
    /// What a quota charges.
    pub admitted: Totals,
    /// The admitted requests of the Pods that have a node.
    pub scheduled: Totals,
    /// The declared requests of the terminating Pods that a quota still charges.
    pub terminating: Totals,
    /// The declared requests of the Pods that a quota on requests refuses.
    pub refused: Totals,
    /// The declared requests of the Pods that have long been waiting for a node.
    pub stuck: Totals,
    pub stuck_pods: u32,
    /// What the largest rollout would still add.
    pub surge: Totals,
    /// The largest rollout's surge, had each workload only the Pods that it has on nodes.
    pub scheduled_surge: Totals,
    /// The workloads that lack Pods.
    pub waiting: Vec<Waiting>,
    /// The workloads and Pods that a quota on this resource refuses, for stating no request.
    pub without_requests: PerResource<Vec<Owner>>,
}

impl NamespaceTotals {
    /// A Pod is stuck once it has been unschedulable for `patience` seconds.
    pub fn of(namespace: &Namespace, now: i64, patience: i64) -> Self {
        let mut counted = Self::default();
        let (mut families, mut roots) = (HashMap::<&Owner, Family>::new(), HashMap::<&Owner, u32>::new());
        let defaults = namespace.container_defaults();
        // Exact sums: in floating point, ten Pods of 100m would not make a core.
        let [mut declared, mut admitted, mut scheduled] = [Amounts::default(); 3];
        let grow = |sum: &mut Amounts, more: Amounts| *sum = Amounts::from_fn(|r| sum[r] + more[r]);
        for (name, pod) in namespace.pods.iter().filter(|(_, pod)| pod.is_charged(now)) {
            grow(&mut admitted, pod.shape.admitted);
            if pod.is_terminating() {
                add(&mut counted.terminating, totals(pod.shape.declared), 1);
                continue;
            }
            grow(&mut declared, pod.shape.declared);
            if pod.node.is_some() {
                grow(&mut scheduled, pod.shape.admitted);
            }
            if pod.unschedulable_since.is_some_and(|since| now - since >= patience) {
                add(&mut counted.stuck, totals(pod.shape.declared), 1);
                counted.stuck_pods += 1;
            }
            if let Some(owner) = &pod.traits.owner {
                let family = families.entry(owner).or_default();
                family.active += 1;
                family.scheduled += u32::from(pod.node.is_some());
                if family.newest.is_none_or(|(created, _)| pod.created >= created) {
                    family.newest = Some((pod.created, &pod.shape));
                }
            }
            for resource in Resource::ALL.into_iter().filter(|r| defaults.requests[*r].is_none()) {
                if pod.shape.spec.lacks_request(resource) && !pod.traits.mirror {
                    let own = || Owner { kind: "Pod".into(), name: name.to_string() };
                    let root = pod.traits.owner.as_ref().map(|owner| namespace.root(owner).clone());
                    counted.without_requests[resource].push(root.unwrap_or_else(own));
                }
            }
        }
        [counted.declared, counted.admitted, counted.scheduled] = [declared, admitted, scheduled].map(totals);

        // A Deployment's Pods belong to its ReplicaSets, and may have gained a sidecar on admission.
        let (mut sizes, mut asked) = (HashMap::<&Owner, Totals>::new(), HashMap::<&Owner, u32>::new());
        for (owner, family) in &families {
            for link in namespace.chain(owner).take(2) {
                *roots.entry(link).or_default() += family.scheduled;
                if let Some((_, shape)) = family.newest {
                    raise(sizes.entry(link).or_default(), totals(shape.declared), 1);
                }
            }
        }
        for (_, _, workload) in namespace.workloads() {
            if let Some(owner) = &workload.owner {
                let sum = asked.entry(owner).or_default();
                *sum = sum.saturating_add(workload.replicas);
            }
        }
        for (kind, name, workload) in namespace.workloads().filter(|(.., workload)| workload.replicas > 0) {
            let owner = Owner { kind: kind.name().into(), name: name.to_string() };
            let template = workload.template.defaulted(&defaults);
            let mut size = sizes.get(&owner).copied().unwrap_or_default();
            raise(&mut size, totals(template.requests()), 1);

            let surging = asked.get(&owner).map_or(0, |asked| asked.saturating_sub(workload.replicas));
            raise(&mut counted.surge, size, workload.surge.of(workload.replicas).saturating_sub(surging));
            let on_nodes = roots.get(&owner).copied().unwrap_or(0).min(workload.replicas);
            raise(&mut counted.scheduled_surge, size, workload.surge.of(on_nodes));

            let family = families.get(&owner).copied().unwrap_or_default();
            let missing = workload.replicas.saturating_sub(family.active);
            if missing > 0 && kind != Kind::Deployment {
                let sibling = family.newest.map(|(_, shape)| shape);
                for resource in Resource::ALL.into_iter().filter(|r| template.lacks_request(*r)) {
                    counted.without_requests[resource].push(namespace.root(&owner).clone());
                }
                counted
                    .waiting
                    .push(Waiting::new(namespace, owner, workload, missing, &template, sibling, now));
            }
        }
        counted.waiting.extend(Waiting::of_unknown_kinds(namespace, now));
        for waiting in counted.waiting.iter().filter(|waiting| waiting.is_demand) {
            add(&mut counted.refused, waiting.size, waiting.pods);
        }
        for resource in Resource::ALL {
            counted.without_requests[resource].sort_unstable();
            counted.without_requests[resource].dedup();
        }
        counted
    }

    pub fn demand(&self, resource: Resource) -> f64 {
        self.declared[resource] + self.refused[resource]
    }

    /// What the quota planner takes from these totals.
    pub fn requests(&self, resource: Resource) -> RequestTotals {
        RequestTotals {
            declared: Some(self.declared[resource]),
            terminating: self.terminating[resource],
            refused: self.refused[resource],
            admitted: self.admitted[resource],
            scheduled: self.scheduled[resource],
            stuck: self.stuck[resource],
            surge: self.surge[resource],
            scheduled_surge: self.scheduled_surge[resource],
        }
    }
}

/// Every signal that comes from the Kubernetes objects. Refused demand is clipped to `wall`.
pub fn reading(
    namespace: &Namespace,
    counted: &NamespaceTotals,
    wall: PerResource<Option<f64>>,
    now: i64,
) -> Reading {
    let mut reading = Reading::default();
    let pods = || namespace.pods.values().filter(|pod| pod.phase != Phase::Finished);
    for resource in Resource::ALL {
        let declared = counted.declared[resource];
        let room = wall[resource].map_or(f64::INFINITY, |wall| (wall - declared).max(0.0));
        reading.set(Signal::requests(resource), declared);
        reading.set(Signal::refused(resource), counted.refused[resource].min(room));
        let limits = pods().fold(0.0, |sum, pod| sum + pod.shape.limits[resource].to_f64());
        reading.set(Signal::limits(resource), limits);
    }
    let short = namespace.hpas.values().map(|hpa| {
        let owners = pods().filter(|pod| pod.is_active()).filter_map(|pod| pod.traits.owner.as_ref());
        let has = owners.filter(|owner| namespace.chain(owner).any(|link| *link == hpa.target)).count();
        (hpa.desired as usize).saturating_sub(has)
    });
    let happened = |what| namespace.activity.count(what, now) as usize;
    for (signal, count) in [
        (Signal::Pods, pods().count()),
        (Signal::PodsPending, pods().filter(|pod| pod.phase == Phase::Pending).count()),
        (Signal::PodsGuaranteed, pods().filter(|pod| pod.shape.qos == Qos::Guaranteed).count()),
        (Signal::PodsBestEffort, pods().filter(|pod| pod.shape.qos == Qos::BestEffort).count()),
        (Signal::Nodes, pods().filter_map(|pod| pod.node.as_ref()).collect::<HashSet<_>>().len()),
        (Signal::PodsCreated, happened(PodEvent::Created)),
        (Signal::PodsDeleted, happened(PodEvent::Deleted)),
        (Signal::Restarts, happened(PodEvent::Restarted)),
        (Signal::OomKills, happened(PodEvent::OomKilled)),
        (Signal::HpaShortfall, short.sum()),
    ] {
        reading.set(signal, count as f64);
    }
    reading
}

#[cfg(test)]
mod tests;
