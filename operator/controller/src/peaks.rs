//! Keeps each workload's 7-day peaks in the state, where every replica's Pod webhook finds them.

use std::sync::Arc;

use tidemark_cluster::oversell;
use tidemark_cluster::watch::SharedIndex;
use tidemark_plumbing::supervisor::while_waiting;
use tidemark_policy::peaks::Peaks;
use tidemark_state::Snapshot;
use tidemark_state::sections::{NamespaceSection, SectionUpdate};

use crate::context::Context;
use crate::usage::Measurement;

fn updates(index: &SharedIndex, snapshot: &Snapshot, measurement: &Measurement) -> Vec<SectionUpdate> {
    let updates = measurement.pods.0.iter().filter_map(|(name, pods)| {
        let index = index.read();
        let namespace = index.namespace(name).filter(|_| index.policy_for(name).is_some())?;
        let known = snapshot.sections(name, &namespace.meta.as_ref()?.uid);
        let mut peaks = known.map(|sections| Peaks::clone(&sections.peaks)).unwrap_or_default();
        peaks.expire(measurement.at);
        for (pod_name, containers) in pods {
            let Some(pod) = namespace.pods.get(pod_name.as_str()) else { continue };
            let workload = oversell::workload(Some(namespace), pod_name, &pod.traits);
            for (container, used) in containers {
                peaks.note(&workload, container, *used, measurement.at);
            }
        }
        Some(SectionUpdate::Namespace(name.as_str().into(), NamespaceSection::Peaks(Arc::new(peaks))))
    });
    updates.collect()
}

pub(crate) async fn run(context: Context) {
    let mut usage = context.usage.subscribe();
    while while_waiting(usage.changed()).await.is_ok() {
        let Some(measurement) = usage.borrow_and_update().clone() else { continue };
        let snapshot = context.state.snapshot();
        let updates = tokio::task::block_in_place(|| updates(&context.index, &snapshot, &measurement));
        context.set_sections(&snapshot, updates).await;
    }
}
