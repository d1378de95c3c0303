use std::collections::HashMap;

use k8s_openapi::api::core::v1 as core;
use serde_json::{Value, json};
use tidemark_cluster::crd::{NodePolicy, rfc3339};
use tidemark_cluster::index::Index;
use tidemark_cluster::names::{TAINT_CRITICAL, TAINT_HOT};
use tidemark_features::GIB;
use tidemark_policy::node::Load;
use tidemark_predictor::Snapshot;

use super::guard::{Guard, Plan};
use super::sightings::{PodSighting, Sighting, Sightings};
use super::survey::World;
use crate::fixtures::*;

/// Nodes of 10 cores and 100Gi, under one policy in Enforce.
struct Bench {
    index: Index,
    guard: Guard,
    sightings: Sightings,
    /// Each Pod's node, name and GiB used.
    pods: Vec<(&'static str, String, f64)>,
}

impl Bench {
    fn new(nodes: &[&str], spec: Value) -> Self {
        let mut policy = json!({"nodeSelector": {}, "mode": "Enforce", "heat": {"hotAfterSeconds": 0}});
        json_patch::merge(&mut policy, &spec);
        let mut index = Index::new("tidemark-system");
        index.apply(&NodePolicy::new("all", object(policy)), NOW);
        index.apply(&namespace("shop", "shop"), NOW);
        let mut bench =
            Self { index, guard: Guard::default(), sightings: Sightings::default(), pods: Vec::new() };
        nodes.iter().for_each(|name| bench.node(name, json!([])));
        bench
    }

    fn node(&mut self, name: &str, taints: Value) {
        let status = json!({"allocatable": {"cpu": "10", "memory": "100Gi", "pods": "110"}, "conditions": [{"type": "Ready", "status": "True"}]});
        self.index.apply(
            &object::<core::Node>(
                json!({"metadata": {"name": name}, "spec": {"taints": taints}, "status": status}),
            ),
            NOW,
        );
    }

    /// With no node, it is unschedulable.
    fn pod(&mut self, node: Option<&'static str>, name: &str, priority: i32, gibibytes: f64) {
        let owners = json!([{"kind": "ReplicaSet", "name": name, "controller": true}]);
        let scheduled = json!({"type": "PodScheduled", "status": if node.is_some() { "True" } else { "False" }, "reason": node.is_none().then_some("Unschedulable"), "lastTransitionTime": rfc3339(NOW - 600)});
        let pod = json!({
            "metadata": {"namespace": "shop", "name": name, "uid": name, "ownerReferences": owners},
            "spec": {"nodeName": node, "priority": priority, "containers": [{"name": "app", "resources": {"requests": {"cpu": "10m", "memory": "1Gi"}}}]},
            "status": {"phase": if node.is_some() { "Running" } else { "Pending" }, "conditions": [scheduled]},
        });
        self.index.apply(&object::<core::Pod>(pod), NOW);
        self.pods.extend(node.map(|node| (node, name.to_owned(), gibibytes)));
    }

    fn round(&mut self, now: i64) -> Plan {
        for node in self.index.nodes().keys() {
            let mut sighting = Sighting { at: now, by_agent: true, ..Sighting::default() };
            for (_, name, gibibytes) in self.pods.iter().filter(|(on, ..)| *on == &**node) {
                let containers =
                    [("app".into(), Load { cpu: 0.0, memory: gibibytes * GIB })].into_iter().collect();
                sighting.used.memory += gibibytes * GIB;
                sighting.pods.insert(name.clone(), PodSighting { containers, ..PodSighting::default() });
            }
            self.sightings.record(&self.index, node, sighting);
        }
        let (snapshot, owed) = (&Snapshot::default(), &HashMap::new());
        self.guard.plan(&World {
            index: &self.index,
            sightings: &self.sightings,
            usage: None,
            snapshot,
            owed,
            now,
        })
    }

    fn evicted(&mut self, seconds: std::ops::Range<i64>) -> Vec<String> {
        seconds.flat_map(|second| self.round(NOW + second).evictions).map(|it| it.pod.to_string()).collect()
    }
}

#[test]
fn evictions_keep_the_rate_limit_and_stop_at_the_cool_mark() {
    let mut bench = Bench::new(&["hot", "cool"], json!({"relief": {"enabled": true}}));
    (0..21).for_each(|number| bench.pod(Some("hot"), &format!("p{number}"), 100 - number, 4.0));
    assert_eq!(bench.evicted(0..60), ["p20", "p19", "p18"]);
    assert_eq!(bench.evicted(60..200), ["p17"]);
}

#[test]
fn of_nodes_that_are_all_critical_the_coolest_stays_open() {
    let mut bench = Bench::new(&["a", "b"], json!({"steering": {"enabled": true}}));
    bench.pod(Some("a"), "a", 0, 99.9);
    bench.pod(Some("b"), "b", 0, 99.8);
    assert_eq!(
        bench.round(NOW).taints,
        [("a".into(), vec![TAINT_HOT, TAINT_CRITICAL]), ("b".into(), vec![TAINT_HOT])]
    );
}

#[test]
fn with_nowhere_to_go_a_pod_leaves_only_for_a_higher_one_that_heat_keeps_waiting() {
    let mut bench =
        Bench::new(&["full"], json!({"steering": {"enabled": true}, "relief": {"enabled": true}}));
    bench.node("full", json!([{"key": TAINT_CRITICAL, "effect": "NoSchedule"}]));
    bench.pod(Some("full"), "low", 0, 99.9);
    bench.pod(None, "equal", 0, 0.0);
    assert_eq!(bench.evicted(0..3), [""; 0]);
    bench.pod(None, "high", 10, 0.0);
    let eviction = bench.round(NOW + 3).evictions.pop().unwrap();
    assert_eq!((&*eviction.pod, eviction.yields_to), ("low", Some(("shop".into(), "high".into()))));
}
