//! Hand-built objects for an index.

use k8s_openapi::api::{apps::v1 as apps, core::v1 as core};
use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use tidemark_cluster::crd::rfc3339;
use tidemark_cluster::index::Index;

pub const NOW: i64 = 1_800_000_000;

pub fn object<K: DeserializeOwned>(value: Value) -> K {
    serde_json::from_value(value).unwrap()
}

pub fn namespace(name: &str, uid: &str) -> core::Namespace {
    object(json!({"metadata": {"name": name, "uid": uid, "labels": {"name": name}}}))
}

pub fn quota(namespace: &str, name: &str, hard: Value, used: Value) -> core::ResourceQuota {
    let metadata = json!({"namespace": namespace, "name": name, "uid": name});
    object(json!({"metadata": metadata, "spec": {"hard": hard}, "status": {"hard": hard, "used": used}}))
}

pub fn refusal(key: &str) -> String {
    format!(
        "pods \"web\" is forbidden: exceeded quota: tidemark, requested: {key}=1, used: {key}=1, limited: {key}=1"
    )
}

/// A Deployment of one-core Pods, with its ReplicaSet and those of its Pods that exist.
pub struct Web<'a> {
    pub namespace: &'a str,
    pub replicas: u32,
    pub running: u32,
    /// These have been unschedulable since [`NOW`].
    pub pending: u32,
    /// What the scheduler says of them.
    pub pending_for: &'a str,
    pub requests: Value,
    /// Whether the ReplicaSet reports a refusal of its CPU request.
    pub refused: bool,
}

impl<'a> Web<'a> {
    pub fn new(namespace: &'a str, replicas: u32, running: u32) -> Self {
        let requests = json!({"cpu": "1", "memory": "1Mi"});
        Self {
            namespace,
            replicas,
            running,
            pending: 0,
            pending_for: "0/1 nodes are available: 1 Insufficient cpu.",
            requests,
            refused: running < replicas,
        }
    }

    pub fn put(&self, index: &mut Index) {
        let owned = |name: String, kind: &str, owner: &str| {
            let owners = json!([{"kind": kind, "name": owner, "controller": true}]);
            json!({"namespace": self.namespace, "name": name, "uid": name, "ownerReferences": owners})
        };
        let containers = json!([{"name": "app", "resources": {"requests": self.requests}}]);
        let spec = json!({"replicas": self.replicas, "template": {"spec": {"containers": containers}}});
        let metadata = json!({"namespace": self.namespace, "name": "web"});
        index.apply(&object::<apps::Deployment>(json!({"metadata": metadata, "spec": spec})), NOW);
        let conditions = Vec::from_iter(self.refused.then(|| json!({"message": refusal("requests.cpu")})));
        let metadata = owned("web-1".into(), "Deployment", "web");
        let status = json!({"conditions": conditions});
        index.apply(
            &object::<apps::ReplicaSet>(json!({"metadata": metadata, "spec": spec, "status": status})),
            NOW,
        );
        for number in 0..100 {
            let waits = json!([{"type": "PodScheduled", "reason": "Unschedulable", "message": self.pending_for, "lastTransitionTime": rfc3339(NOW)}]);
            let pod: core::Pod = object(json!({
                "metadata": owned(format!("web-1-{number}"), "ReplicaSet", "web-1"),
                "spec": {"containers": containers, "nodeName": (number < self.running).then_some("node")},
                "status": if number < self.running { json!({"phase": "Running"}) } else { json!({"conditions": waits}) },
            }));
            if number < self.running + self.pending {
                index.apply(&pod, NOW)
            } else {
                index.delete(&pod, NOW)
            }
        }
    }
}
