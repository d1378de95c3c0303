//! The part of a namespace's past usage and requests that belonged to Pods which may be shrunk.
//!
//! Live samples tell the ratio of that part alone. Were history to tell it of the whole, the exempt Pods'
//! usage would be set against the other Pods' requests for a week.

use std::collections::{BTreeMap, HashMap};

use tidemark_cluster::index::Index;
use tidemark_cluster::oversell;
use tidemark_features::{PerResource, Reading, Resource, Signal, Slot};
use tidemark_history::prometheus::WorkloadSlot;

use super::workloads::NamedWorkloads;

/// One resource of one namespace in one slot.
#[derive(Clone, Copy, Default)]
struct ShrinkablePart {
    used: f64,
    declared: f64,
    any_is_exempt: bool,
    /// Whether any workload's requests are known, as they are with kube-state-metrics.
    knows_requests: bool,
}

impl ShrinkablePart {
    fn add(&mut self, workload: &WorkloadSlot, resource: Resource, is_exempt: bool) {
        self.any_is_exempt |= is_exempt;
        self.knows_requests |= workload.declared[resource].is_some();
        if !is_exempt {
            self.used += workload.containers.iter().filter_map(|it| it.total_used[resource]).sum::<f64>();
            self.declared += workload.declared[resource].unwrap_or(0.0);
        }
    }
}

/// Whether each workload that has a Pod now is exempt, going by its newest Pod.
fn exempt_now(index: &Index, name: &str) -> HashMap<String, PerResource<bool>> {
    let Some(namespace) = index.namespace(name) else { return HashMap::new() };
    let mut newest = HashMap::new();
    for (pod_name, pod) in &namespace.pods {
        let workload = oversell::workload(Some(namespace), pod_name, &pod.traits);
        let known = newest.entry(workload).or_insert((pod_name, pod));
        if pod.created > known.1.created {
            *known = (pod_name, pod);
        }
    }
    let verdicts = newest.into_iter().map(|(workload, (pod_name, pod))| {
        let exemptions = oversell::exemptions(index, name, pod_name, pod);
        (workload, PerResource::from_fn(|resource| exemptions[resource].is_some()))
    });
    verdicts.collect()
}

/// By namespace and slot.
#[derive(Default)]
pub struct ShrinkableParts(HashMap<String, BTreeMap<Slot, PerResource<ShrinkablePart>>>);

impl ShrinkableParts {
    /// The ratio is for the Pods to come, so what exempts a workload now counts before what did then.
    pub fn add(&mut self, index: &Index, name: &str, workloads: &NamedWorkloads) {
        let exempt_now = exempt_now(index, name);
        let parts = self.0.entry(name.into()).or_default();
        for (workload, slots) in workloads {
            let now = exempt_now.get(workload);
            let is_outside_rollout = oversell::is_outside_rollout(index, name, workload);
            for (slot, measured) in slots.iter().flatten() {
                for resource in Resource::ALL {
                    let then = is_outside_rollout || measured.facts.exempts(resource);
                    let is_exempt = now.map_or(then, |now| now[resource]);
                    parts.entry(*slot).or_default()[resource].add(measured, resource, is_exempt);
                }
            }
        }
    }

    pub fn add_to(&self, reading: &mut Reading, name: &str, slot: Slot) {
        let Some(parts) = self.0.get(name).and_then(|slots| slots.get(&slot)) else { return };
        for (resource, part) in parts.iter().filter(|(_, part)| part.any_is_exempt) {
            // The Pods' peaks within a slot need not coincide, so their sum may pass the whole's peak.
            if let Some(whole) = reading.get(Signal::usage(resource)) {
                reading.set(Signal::shrinkable_usage(resource), part.used.min(whole));
            }
            if part.knows_requests {
                reading.set(Signal::shrinkable_requests(resource), part.declared);
            }
        }
    }
}
