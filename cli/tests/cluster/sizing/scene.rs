//! Workloads that exist on the cluster, and have a past in Prometheus.

use std::ops::Range;

use serde_json::{Value, json};
use tidemark_testkit::{PodSeed, Seed};

use crate::lab::*;

pub const DAY: i64 = 86_400;
pub const REASON: &str = "tidemark.io/oversell-reason";

pub fn by_workload() -> Value {
    json!({"mode": "Enforce", "oversell": {"enabled": true, "by": "Workload"}})
}

/// The last `days`, and the next half hour, so that the present has samples however slow the machine is.
pub fn last(days: i64) -> Range<i64> {
    let now = tidemark_cluster::now();
    now - days * DAY..now + 1800
}

/// A Pod's spec that matches a [`PodSeed`].
pub fn pod_spec(cores: f64) -> Value {
    let requests = json!({"cpu": cores.to_string(), "memory": "200Mi"});
    let app = json!({"name": "app", "image": "app:1", "resources": {"requests": requests}});
    json!({"terminationGracePeriodSeconds": 0, "containers": [app]})
}

pub fn seed_deployment(
    seed: &mut Seed,
    (namespace, name): (&str, &str),
    (replicas, cores): (i64, f64),
    cores_at: impl Fn(i64) -> f64,
) {
    let week = last(7);
    let rollout = week.start + 3 * DAY;
    for (revision, ran) in [(1, week.start..rollout), (2, rollout..week.end)] {
        let owners = [format!("ReplicaSet/{name}-{revision}"), format!("Deployment/{name}")];
        for replica in 0..replicas {
            let pod_name = format!("{name}-{revision}-{replica}");
            let pod = PodSeed::new(namespace, &pod_name, &[&owners[0], &owners[1]], ran.clone());
            seed.pod(&PodSeed { cores, ..pod }, |time| cores_at(time + 60 * replica));
        }
    }
}

pub fn stateful_pod(namespace: &str, name: &str, cores: f64, ran: Range<i64>) -> PodSeed {
    PodSeed { cores, ..PodSeed::new(namespace, &format!("{name}-0"), &[&format!("StatefulSet/{name}")], ran) }
}

pub fn stateful_set(team: Team, name: &str, pod: Value) {
    let template = json!({"metadata": {"labels": {"app": name}}, "spec": pod});
    let spec = json!({"replicas": 1, "selector": {"matchLabels": {"app": name}}, "template": template});
    team.apply("apps/v1", "StatefulSet", name, json!({"spec": spec}));
}

pub fn guaranteed(mut pod: Value) -> Value {
    let resources = &mut pod["containers"][0]["resources"];
    resources["limits"] = resources["requests"].clone();
    pod
}

pub fn request(pod: &Value, resource: &str) -> f64 {
    amount(&pod["spec"]["containers"][0]["resources"]["requests"][resource])
}

/// The Pod that a dry run admits for an owner such as `StatefulSet/db`.
pub fn admitted(team: Team, owner: &str, spec: Value) -> Value {
    let (kind, name) = owner.split_once('/').unwrap();
    let owner = json!({"apiVersion": "apps/v1", "kind": kind, "name": name, "uid": "1", "controller": true});
    team.try_admit(json!({"metadata": {"ownerReferences": [owner]}, "spec": spec})).unwrap()
}

pub fn reason(pod: &Value) -> &str {
    pod["metadata"]["annotations"][REASON].as_str().unwrap_or_default()
}
