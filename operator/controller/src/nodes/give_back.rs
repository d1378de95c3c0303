//! Which running Pods get requests back in place, because their workload has suffered. This needs no
//! NodePolicy, and never lowers a request.

use std::collections::HashMap;

use tidemark_cluster::crd::Mode;
use tidemark_cluster::index::Index;
use tidemark_cluster::oversell;
use tidemark_cluster::slim::{Name, Phase};
use tidemark_features::{PerResource, Resource};
use tidemark_policy::pod::{Amounts, PodResources};
use tidemark_policy::shrink::OriginalRequests;
use tidemark_policy::sizing::{Profiles, given_back};
use tidemark_state::Snapshot;

use super::view::PodRef;

#[derive(Debug)]
pub struct GiveBack {
    pub namespace: Name,
    pub pod: Name,
    pub uid: String,
    pub before: PodResources,
    pub after: PodResources,
    /// What the Pod is to say of its original requests afterwards.
    pub record: OriginalRequests,
    /// Whether the Pod's node has room for the rise. If not, nothing is written.
    pub fits: bool,
}

/// The Pod with what it is owed. `None` if that is nothing, or cannot be given without a restart.
fn raised(index: &Index, pod_ref: &PodRef, profiles: &Profiles, now: i64) -> Option<PodResources> {
    let pod = pod_ref.pod;
    let is_resizable = pod.phase == Phase::Running && !pod.is_terminating() && pod.resize.is_none();
    if !is_resizable || pod.traits.newer_format || pod.shape.spec == pod.shape.original {
        return None;
    }
    let profile = profiles.of(&oversell::workload(Some(pod_ref.namespace), pod_ref.name, &pod.traits))?;
    let sizing = oversell::sizing(index, pod_ref.namespace_name, &pod.traits, Some(profile), now)?;
    let restarts = PerResource { cpu: pod.traits.resize_restarts, memory: pod.traits.memory_resize_restarts };
    let mut after = PodResources::clone(&pod.shape.spec);
    for resource in Resource::ALL.into_iter().filter(|resource| !restarts[*resource]) {
        after = given_back(&after, &pod.shape.original, resource, &sizing, now);
    }
    (after != *pod.shape.spec).then_some(after)
}

pub fn plan(index: &Index, snapshot: &Snapshot, now: i64) -> Vec<GiveBack> {
    let mut planned = Vec::new();
    let mut rooms = HashMap::<&Name, Amounts>::new();
    for (namespace_name, namespace) in index.namespaces() {
        let policy = index.policy_for(namespace_name).filter(|policy| policy.sizes_workloads());
        let is_enforced = policy.is_some_and(|policy| index.mode(policy.spec.mode) == Mode::Enforce);
        let sections = namespace.meta.as_ref().and_then(|meta| snapshot.sections(namespace_name, &meta.uid));
        let Some(profiles) = sections.map(|sections| &sections.profiles).filter(|_| is_enforced) else {
            continue;
        };
        if !profiles.0.values().any(|profile| profile.cpu_given_back > 0.0 || profile.holds_memory(now)) {
            continue;
        }
        for (name, pod) in &namespace.pods {
            let pod_ref = PodRef { namespace_name, namespace, name, pod };
            let Some(after) = raised(index, &pod_ref, profiles, now) else { continue };
            let Some((node_name, node)) = pod.node.as_ref().and_then(|it| index.nodes().get_key_value(it))
            else {
                continue;
            };
            let free = || Amounts::from_fn(|r| node.allocatable[r] - index.bound(node_name).admitted[r]);
            let room = rooms.entry(node_name).or_insert_with(free);
            let rise = Amounts::from_fn(|r| after.requests()[r] - pod.shape.spec.requests()[r]);
            let fits = rise.iter().all(|(r, rise)| *rise <= room[r].max(Default::default()));
            if fits {
                *room = Amounts::from_fn(|resource| room[resource] - rise[resource]);
            }
            planned.push(GiveBack {
                namespace: namespace_name.clone(),
                pod: name.clone(),
                uid: pod.uid.to_string(),
                before: PodResources::clone(&pod.shape.spec),
                record: OriginalRequests::between(&pod.shape.original, &after),
                after,
                fits,
            });
        }
    }
    planned
}
