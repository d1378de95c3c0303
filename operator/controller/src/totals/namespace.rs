//! Counts one namespace.

use std::collections::HashMap;

use tidemark_cluster::index::Namespace;
use tidemark_cluster::slim::{Name, Owner, Pod};
use tidemark_features::{PerResource, Resource};
use tidemark_policy::pod::Amounts;
use tidemark_policy::quota::RequestTotals;

use super::amounts::{Totals, add, totals};
use super::rollouts::{OwnedPods, RolloutRoom};
use super::waiting::Waiting;

/// The Pods that have long been waiting for a node.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct StuckPods {
    pub count: u32,
    pub admitted: Totals,
    /// The admitted requests of those that wait for lack of CPU or memory.
    pub for_room: Totals,
    /// The names of those that wait for lack of each resource.
    pub lacking: PerResource<Vec<Name>>,
}

impl StuckPods {
    fn add(&mut self, name: &Name, pod: &Pod) {
        self.count += 1;
        add(&mut self.admitted, totals(pod.shape.admitted), 1);
        if pod.lacks.cpu || pod.lacks.memory {
            add(&mut self.for_room, totals(pod.shape.admitted), 1);
        }
        for resource in Resource::ALL.into_iter().filter(|resource| pod.lacks[*resource]) {
            self.lacking[resource].push(name.clone());
        }
    }
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct NamespaceTotals {
    /// The declared requests of the Pods that are neither finished nor terminating.
    pub declared: Totals,
    /// What a quota charges.
    pub admitted: Totals,
    /// The admitted requests of the Pods that have a node.
    pub scheduled: Totals,
    pub scheduled_pods: u32,
    /// The declared requests of the terminating Pods that a quota still charges.
    pub terminating: Totals,
    /// The declared requests of the Pods that a quota on requests refuses.
    pub refused: Totals,
    pub stuck: StuckPods,
    pub rollouts: RolloutRoom,
    /// When the newest Pod was created, in Unix seconds.
    pub newest_pod: i64,
    /// The workloads that lack Pods, and the single Pods that were refused.
    pub waiting: Vec<Waiting>,
    /// The workloads and Pods that a quota on this resource refuses, for stating no request.
    pub without_requests: PerResource<Vec<Owner>>,
}

fn add_exactly(sum: &mut Amounts, more: Amounts) {
    *sum = Amounts::from_fn(|resource| sum[resource] + more[resource]);
}

impl NamespaceTotals {
    /// A Pod is stuck once it has been unschedulable for `unschedulable_after` seconds.
    pub fn of(namespace: &Namespace, now: i64, unschedulable_after: i64) -> Self {
        let mut counted = Self::default();
        let owned = counted.count_pods(namespace, now, unschedulable_after);
        counted.rollouts = RolloutRoom::of(namespace, &owned);
        counted.count_missing_pods(namespace, &owned, now);
        for resource in Resource::ALL {
            counted.without_requests[resource].sort_unstable();
            counted.without_requests[resource].dedup();
        }
        counted
    }

    /// Returns the active Pods by their owner.
    fn count_pods<'a>(
        &mut self,
        namespace: &'a Namespace,
        now: i64,
        unschedulable_after: i64,
    ) -> HashMap<&'a Owner, OwnedPods<'a>> {
        let mut owned = HashMap::<&Owner, OwnedPods>::new();
        let defaults = namespace.container_defaults();
        // These sums are exact. In floating point, ten Pods of 100m would not make a core.
        let mut declared = Amounts::default();
        let mut admitted = Amounts::default();
        let mut scheduled = Amounts::default();
        for (name, pod) in namespace.pods.iter().filter(|(_, pod)| pod.is_charged(now)) {
            add_exactly(&mut admitted, pod.shape.admitted);
            self.newest_pod = self.newest_pod.max(pod.created);
            if pod.is_terminating() {
                add(&mut self.terminating, totals(pod.shape.declared), 1);
                continue;
            }
            add_exactly(&mut declared, pod.shape.declared);
            if pod.node.is_some() {
                add_exactly(&mut scheduled, pod.shape.admitted);
                self.scheduled_pods += 1;
            }
            if pod.unschedulable_since.is_some_and(|since| now - since >= unschedulable_after) {
                self.stuck.add(name, pod);
            }
            if let Some(owner) = &pod.traits.owner {
                let siblings = owned.entry(owner).or_default();
                siblings.active += 1;
                siblings.scheduled += u32::from(pod.node.is_some());
                if siblings.newest.is_none_or(|(created, _)| pod.created >= created) {
                    siblings.newest = Some((pod.created, &pod.shape));
                }
            }
            for resource in Resource::ALL.into_iter().filter(|r| defaults.requests[*r].is_none()) {
                if pod.shape.spec.lacks_request(resource) && !pod.traits.mirror {
                    let itself = || Owner { kind: "Pod".into(), name: name.to_string() };
                    let root = pod.traits.owner.as_ref().map(|owner| namespace.root(owner).clone());
                    self.without_requests[resource].push(root.unwrap_or_else(itself));
                }
            }
        }
        self.declared = totals(declared);
        self.admitted = totals(admitted);
        self.scheduled = totals(scheduled);
        owned
    }

    fn count_missing_pods(&mut self, namespace: &Namespace, owned: &HashMap<&Owner, OwnedPods>, now: i64) {
        let defaults = namespace.container_defaults();
        for (kind, name, workload) in namespace.workloads() {
            if kind.owns_replica_sets() || workload.replicas == 0 {
                continue;
            }
            let owner = Owner { kind: kind.name().into(), name: name.to_string() };
            let pods = owned.get(&owner).copied().unwrap_or_default();
            let missing = workload.replicas.saturating_sub(pods.active);
            if missing == 0 {
                continue;
            }
            let template = workload.template.defaulted(&defaults);
            for resource in Resource::ALL.into_iter().filter(|r| template.lacks_request(*r)) {
                self.without_requests[resource].push(namespace.root(&owner).clone());
            }
            let sibling = pods.newest.map(|(_, shape)| shape);
            self.waiting.push(Waiting::new(namespace, owner, workload, missing, &template, sibling, now));
        }
        self.waiting.extend(Waiting::without_known_owner(namespace, now));
        for waiting in self.waiting.iter().filter(|waiting| waiting.is_demand) {
            add(&mut self.refused, waiting.size, waiting.pods);
        }
    }

    pub fn demand(&self, resource: Resource) -> f64 {
        self.declared[resource] + self.refused[resource]
    }

    /// What the quota planner takes from these totals.
    pub fn requests(&self, resource: Resource) -> RequestTotals {
        let refused_pods = || {
            let refused = self.waiting.iter().filter(|waiting| waiting.is_demand);
            refused.map(|waiting| waiting.charge[resource]).filter(|charge| *charge > 0.0)
        };
        RequestTotals {
            declared: Some(self.declared[resource]),
            terminating: self.terminating[resource],
            refused: self.refused[resource],
            admitted: self.admitted[resource],
            scheduled: self.scheduled[resource],
            stuck: self.stuck.admitted[resource],
            stuck_for_room: self.stuck.for_room[resource],
            mostly_stuck: self.stuck.count > self.scheduled_pods.max(1),
            smallest_refused_pod: refused_pods().reduce(f64::min).unwrap_or(0.0),
            largest_refused_pod: refused_pods().fold(0.0, f64::max),
            surge: self.rollouts.surge[resource],
            scheduled_surge: self.rollouts.scheduled_surge[resource],
            rolling_surge: self.rollouts.rolling_surge[resource],
            surging: self.rollouts.surging[resource],
        }
    }
}
