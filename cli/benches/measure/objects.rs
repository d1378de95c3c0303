//! A large cluster's objects, in the detail that an API server gives.

use serde_json::{Value, json};

use crate::tenants::name;

/// Nodes, namespaces and Pods at a share of the largest cluster that Kubernetes supports.
pub fn counts(share: f64) -> [usize; 3] {
    [5000.0, 10_000.0, 150_000.0].map(|full: f64| (full * share) as usize)
}

/// So each namespace has three.
pub const PODS_PER_WORKLOAD: usize = 5;

fn metadata(name: String, namespace: Option<String>, number: usize) -> Value {
    json!({"name": name, "namespace": namespace, "uid": format!("{number:036}"), "creationTimestamp": "2026-01-05T00:00:00Z"})
}

pub fn node(number: usize) -> Value {
    let (mut metadata, room) = (
        metadata(format!("node-{number}"), None, number),
        json!({"cpu": "32", "memory": "128Gi", "pods": "110"}),
    );
    metadata["labels"] = json!({"kubernetes.io/hostname": metadata["name"], "kubernetes.io/os": "linux", "topology.kubernetes.io/zone": format!("zone-{}", number % 3)});
    let status =
        json!({"capacity": room, "allocatable": room, "conditions": [{"type": "Ready", "status": "True"}]});
    json!({"apiVersion": "v1", "kind": "Node", "metadata": metadata, "status": status})
}

pub fn namespace(number: usize) -> Value {
    json!({"apiVersion": "v1", "kind": "Namespace", "metadata": metadata(name(number), None, number)})
}

fn pod_spec(workload: usize) -> Value {
    let container = |name: &str, millis: usize| {
        json!({
            "name": name, "image": format!("registry.example.com/{name}:1.{workload}"), "ports": [{"containerPort": 8080, "protocol": "TCP"}],
            "env": [{"name": "MODE", "value": "production"}],
            "resources": {"requests": {"cpu": format!("{millis}m"), "memory": "256Mi"}, "limits": {"memory": "512Mi"}},
        })
    };
    json!({"containers": [container("app", 100 + workload % 500), container("proxy", 50)], "automountServiceAccountToken": false})
}

pub fn replica_set(workload: usize) -> Value {
    let (name, labels) = (format!("service-{workload}"), json!({"app": format!("service-{workload}")}));
    let spec = json!({"replicas": PODS_PER_WORKLOAD, "selector": {"matchLabels": labels}, "template": {"metadata": {"labels": labels}, "spec": pod_spec(workload)}});
    json!({"apiVersion": "apps/v1", "kind": "ReplicaSet", "metadata": metadata(name, Some(self::name(workload / 3)), workload), "spec": spec})
}

pub fn pod(number: usize, nodes: usize) -> Value {
    let workload = number / PODS_PER_WORKLOAD;
    let owner = format!("service-{workload}");
    let (mut metadata, mut spec) =
        (metadata(format!("{owner}-{number:05x}"), Some(name(workload / 3)), number), pod_spec(workload));
    metadata["labels"] = json!({"app": owner});
    metadata["ownerReferences"] = json!([{"apiVersion": "apps/v1", "kind": "ReplicaSet", "name": owner, "uid": format!("{workload:036}"), "controller": true}]);
    spec["nodeName"] = format!("node-{}", number % nodes).into();
    let at = "2026-01-05T00:00:05Z";
    let conditions = ["Initialized", "Ready", "ContainersReady", "PodScheduled"]
        .map(|kind| json!({"type": kind, "status": "True", "lastTransitionTime": at}));
    let running = ["app", "proxy"].map(|name| json!({"name": name, "ready": true, "restartCount": 0, "image": name, "imageID": format!("sha256:{number:064}"), "state": {"running": {"startedAt": at}}}));
    json!({"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": spec, "status": {"phase": "Running", "conditions": conditions, "containerStatuses": running}})
}
