//! Stands in for the kubelets of nodes that are only Node objects. It runs no container.

use std::time::Duration;

use futures::StreamExt;
use k8s_openapi::api::core::v1::Pod;
use kube::api::{DeleteParams, Patch, PatchParams, Preconditions};
use kube::runtime::{WatchStreamExt, watcher};
use kube::{Api, Client, ResourceExt};
use serde_json::json;

/// Reports each scheduled Pod as running and ready, and lets a deleted one go.
pub(crate) async fn pretend(client: Client) {
    let pods = watcher(Api::<Pod>::all(client.clone()), watcher::Config::default().fields("spec.nodeName!="));
    let step = |event| async {
        let Ok::<Pod, _>(pod) = event else { return tokio::time::sleep(Duration::from_millis(200)).await };
        let api = Api::<Pod>::namespaced(client.clone(), &pod.namespace().unwrap_or_default());
        let name = pod.name_any();
        // A failure means that the Pod is gone already.
        if pod.metadata.deletion_timestamp.is_some() {
            let same = Preconditions { uid: pod.uid(), resource_version: None };
            api.delete(&name, &DeleteParams::default().grace_period(0).preconditions(same)).await.ok();
        } else if pod.status.is_some_and(|status| status.phase.as_deref() == Some("Pending")) {
            let status =
                json!({"status": {"phase": "Running", "conditions": [{"type": "Ready", "status": "True"}]}});
            api.patch_status(&name, &PatchParams::default(), &Patch::Strategic(status)).await.ok();
        }
    };
    pods.applied_objects().for_each(step).await;
}
