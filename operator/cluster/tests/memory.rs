//! The only test in this binary, since it measures the whole process.
#![cfg(target_os = "linux")]

use k8s_openapi::api::{apps::v1::ReplicaSet, core::v1::Pod};
use serde_json::{from_value, json};
use tidemark_cluster::index::Index;

fn resident_megabytes() -> f64 {
    let status = std::fs::read_to_string("/proc/self/status").unwrap();
    let line = status.lines().find_map(|line| line.strip_prefix("VmRSS:")).unwrap();
    line.trim_end_matches("kB").trim().parse::<f64>().unwrap() * 1024.0 / 1e6
}

#[test]
fn the_largest_supported_cluster_fits_in_100_megabytes() {
    let before = resident_megabytes();
    let mut index = Index::default();
    for workload in 0..15_000 {
        let namespace = format!("team-{}", workload % 1000);
        let owner = format!("service-{workload}-7d9f8b6c5d");
        let container = |name: &str, millis: i32| {
            let amounts = json!({"cpu": format!("{millis}m"), "memory": "256Mi"});
            json!({"name": name, "resources": {"requests": amounts, "limits": amounts}})
        };
        let spec = json!({"containers": [container("app", 100 + workload), container("proxy", 50)]});
        let set = json!({"metadata": {"namespace": namespace, "name": owner}, "spec": {"template": {"spec": spec}}});
        index.apply(&from_value::<ReplicaSet>(set).unwrap(), 0);

        let owners = json!([{"kind": "ReplicaSet", "name": owner, "controller": true}]);
        let pod = json!({"metadata": {"namespace": namespace, "ownerReferences": owners}, "spec": spec});
        let mut pod: Pod = from_value(pod).unwrap();
        for number in workload * 10..(workload + 1) * 10 {
            pod.metadata.name = Some(format!("{owner}-{number:05x}"));
            pod.metadata.uid = Some(format!("{number:036}"));
            pod.spec.as_mut().unwrap().node_name = Some(format!("node-{}", number % 5000));
            index.apply(&pod, 0);
        }
    }
    let pods: usize = index.namespaces().values().map(|namespace| namespace.pods.len()).sum();
    let megabytes = resident_megabytes() - before;
    println!("{pods} Pods take {megabytes:.0} MB");
    assert_eq!(pods, 150_000);
    assert!(megabytes < 100.0, "{megabytes} MB");
}
