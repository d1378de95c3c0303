//! Keeps each workload's 7-day peaks with the model, where every replica's Pod webhook finds them.

use tidemark_cluster::oversell;
use tidemark_policy::peaks::Peaks;
use tidemark_predictor::{Attachment, Snapshot};

use crate::Context;
use crate::usage::Measurement;

const KEY: &str = "peaks";

/// Empty unless the model knows the namespace by this UID.
pub fn of(snapshot: &Snapshot, namespace: &str, uid: &str) -> Peaks {
    match snapshot.forecast(namespace).is_some_and(|outlook| outlook.uid.as_deref() == Some(uid)) {
        true => snapshot.attached(namespace, KEY),
        false => Peaks::default(),
    }
}

fn changes(context: &Context, measurement: &Measurement) -> Vec<Attachment> {
    let snapshot = context.predictor.snapshot();
    let noted = measurement.pods.0.iter().filter_map(|(name, pods)| {
        let index = context.index.read();
        let namespace = index.namespace(name).filter(|_| index.policy_for(name).is_some())?;
        let mut peaks = of(&snapshot, name, &namespace.meta.as_ref()?.uid);
        peaks.expire(measurement.at);
        for (pod_name, containers) in pods {
            let Some(pod) = namespace.pods.get(pod_name.as_str()) else { continue };
            let workload = oversell::workload(Some(namespace), pod_name, &pod.traits);
            containers
                .iter()
                .for_each(|(container, used)| peaks.note(&workload, container, *used, measurement.at));
        }
        Some(Attachment::new(name.as_str(), KEY, &peaks))
    });
    noted.filter(|attachment| snapshot.lacks(attachment)).collect()
}

pub(crate) async fn run(context: Context) {
    let mut usage = context.usage.subscribe();
    while usage.changed().await.is_ok() {
        let Some(measurement) = usage.borrow_and_update().clone() else { continue };
        context.attach(tokio::task::block_in_place(|| changes(&context, &measurement))).await;
    }
}
