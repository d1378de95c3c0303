//! The room that a namespace's workloads need to replace their Pods.

use std::collections::{BTreeMap, HashMap};

use tidemark_cluster::index::Namespace;
use tidemark_cluster::slim::{Kind, Owner, Shape, Surge};

use super::amounts::{Totals, add, raise, totals};

/// The active Pods of one owner.
#[derive(Clone, Copy, Default)]
pub(super) struct OwnedPods<'a> {
    pub active: u32,
    pub scheduled: u32,
    /// When the newest was created, and its requests.
    pub newest: Option<(i64, &'a Shape)>,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct RolloutRoom {
    /// What the largest rollout would still add.
    pub surge: Totals,
    /// The largest rollout's surge, had each workload only the Pods that it has on nodes.
    pub scheduled_surge: Totals,
    /// The whole surge of every rollout that is under way.
    pub rolling_surge: Totals,
    /// What those rollouts ask for now beyond their replicas.
    pub surging: Totals,
    /// The owners of ReplicaSets whose way of rolling out is not known. They get a Deployment's default.
    pub unknown_owners: Vec<Owner>,
}

/// A workload together with its ReplicaSets.
#[derive(Default)]
struct WorkloadTree {
    /// The declared requests of one Pod. Pods may have gained a sidecar that no template shows.
    pod: Totals,
    scheduled_pods: u32,
    /// The replicas of each ReplicaSet that has any.
    replica_sets: Vec<u32>,
}

fn trees(namespace: &Namespace, owned: &HashMap<&Owner, OwnedPods>) -> BTreeMap<Owner, WorkloadTree> {
    let mut trees = BTreeMap::<Owner, WorkloadTree>::new();
    let defaults = namespace.container_defaults();
    for (kind, name, workload) in namespace.workloads().filter(|(.., workload)| workload.replicas > 0) {
        let template = totals(workload.template.defaulted(&defaults).requests());
        if let Some(owner) = workload.owner.as_ref().filter(|_| kind == Kind::ReplicaSet) {
            let tree = trees.entry(owner.clone()).or_default();
            tree.replica_sets.push(workload.replicas);
            raise(&mut tree.pod, template, 1);
        } else {
            let tree = trees.entry(Owner { kind: kind.name().into(), name: name.to_string() }).or_default();
            raise(&mut tree.pod, template, 1);
        }
    }
    for (owner, pods) in owned {
        for link in namespace.chain(owner).take(2) {
            let Some(tree) = trees.get_mut(link) else { continue };
            tree.scheduled_pods += pods.scheduled;
            if let Some((_, shape)) = pods.newest {
                raise(&mut tree.pod, totals(shape.declared), 1);
            }
        }
    }
    trees
}

impl RolloutRoom {
    pub(super) fn of(namespace: &Namespace, owned: &HashMap<&Owner, OwnedPods>) -> Self {
        let mut room = Self::default();
        for (owner, tree) in trees(namespace, owned) {
            let (replicas, surge) = match namespace.workload(&owner) {
                Some(workload) => (workload.replicas, workload.surge),
                None => {
                    // A Deployment that the index lacks has only just come or gone.
                    if Kind::named(&owner.kind) != Some(Kind::Deployment) {
                        room.unknown_owners.push(owner);
                    }
                    (tree.replica_sets.iter().copied().max().unwrap_or(0), Surge::USUAL)
                }
            };
            let asked = tree.replica_sets.iter().copied().fold(0, u32::saturating_add);
            let surging = asked.saturating_sub(replicas);
            raise(&mut room.surge, tree.pod, surge.of(replicas).saturating_sub(surging));
            raise(&mut room.scheduled_surge, tree.pod, surge.of(tree.scheduled_pods.min(replicas)));
            if tree.replica_sets.len() > 1 {
                add(&mut room.rolling_surge, tree.pod, surge.of(replicas));
                add(&mut room.surging, tree.pod, surging.min(surge.of(replicas)));
            }
        }
        room
    }
}
