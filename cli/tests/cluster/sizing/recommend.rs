//! `tidemark recommend`, as a tenant and from Prometheus.

use serde_json::{Value, json};
use tidemark_e2e::{Cluster, until};
use tidemark_testkit::{PodSeed, Prometheus, Seed};

use super::scene::*;
use crate::common::{assert_has, stdout, tidemark};
use crate::lab::*;

fn two_days() -> Seed {
    let mut seed = Seed::default();
    for (name, cores, used) in [("web", 2.0, 0.25), ("api", 1.0, 0.5), ("tight", 0.1, 0.75)] {
        let owners = [format!("ReplicaSet/{name}-1"), format!("Deployment/{name}")];
        let pod = PodSeed::new("shop", &format!("{name}-1-0"), &[&owners[0], &owners[1]], last(2));
        seed.pod(&PodSeed { cores, ..pod }, |_| used);
    }
    seed.hpa("shop", "Deployment/api", 70.0, last(2));
    seed.pod(&PodSeed { guaranteed: true, ..stateful_pod("shop", "db", 8.0, last(2)) }, |_| 1.0);
    seed
}

fn deploy(shop: Team) {
    for (name, cores) in [("web", 2.0), ("api", 1.0), ("tight", 0.1)] {
        shop.deploy_pods(name, 1, pod_spec(cores));
    }
    let target = json!({"apiVersion": "apps/v1", "kind": "Deployment", "name": "api"});
    let hpa = json!({"scaleTargetRef": target, "maxReplicas": 1, "targetCPUUtilizationPercentage": 70});
    shop.apply("autoscaling/v1", "HorizontalPodAutoscaler", "api", json!({"spec": hpa}));
    stateful_set(shop, "db", guaranteed(pod_spec(8.0)));
    shop.await_running(4);
}

/// Each container's CPU, to a hundredth of a core, and then each HPA's target.
fn summary(json: &str) -> Value {
    let advice: Value = serde_json::from_str(json).unwrap();
    let containers = advice["containers"].as_array().unwrap().iter().map(|row| {
        let advised = row["cpu"]["advised"].as_f64().map(|cores| (100.0 * cores).round() / 100.0);
        json!([row["workload"], row["cpu"]["declared"], advised, row["cpu"]["fit"], row["cpu"]["exempt"]])
    });
    containers
        .chain(advice["hpaTargets"].as_array().unwrap().iter().map(|it| it["averageValue"].clone()))
        .collect()
}

fn advice(cluster: &Cluster, more: &[&str]) -> Value {
    summary(&stdout(
        tidemark(["recommend", "-n", "shop", "--json"]).args(more).env("KUBECONFIG", cluster.kubeconfig()),
    ))
}

#[test]
fn a_tenant_gets_the_same_advice_from_its_kubeconfig_as_prometheus_gives() {
    let Some(plane) = plane() else { return };
    let Some(prometheus) = Prometheus::start(&two_days()) else { return };
    plane.add_node("roomy", &json!({}), "1000", "4000Gi");
    let shop = Team::new(&plane, "shop").policy(json!({"mode": "Observe"}));
    deploy(shop);
    let viewed =
        ["pods", "limitranges", "replicationcontrollers", "horizontalpodautoscalers", "usagereports"];
    let rules = json!([
        {"apiGroups": ["", "autoscaling", "tidemark.io"], "resources": viewed, "verbs": ["get", "list"]},
        {"apiGroups": ["apps", "batch"], "resources": ["*"], "verbs": ["get", "list"]},
    ]);
    shop.grant(json!({"kind": "User", "name": "tenant"}), rules);
    let tenant = plane.as_user("tenant", None);

    let (_, text) =
        until("the tenant's rights", || run(&tenant, &["recommend", "-n", "shop"]), |it| it.0 == 0);
    assert_has(&text, &["has no UsageReport", "not measured", "averageValue: 700m"]);

    let expected = json!([
        ["StatefulSet/db", 8.0, 2.0, "oversized", "Guaranteed"],
        ["Deployment/web", 2.0, 0.25, "oversized", null],
        ["Deployment/api", 1.0, 0.5, "oversized", "HPA"],
        ["Deployment/tight", 0.1, 0.75, "undersized", null],
        "700m",
    ]);
    let url = prometheus.url();
    let _operator = operator(&plane, &["--prometheus", &url]);
    until("the operator's advice", || advice(&tenant, &[]), |advice| *advice == expected);
    assert_eq!(advice(&tenant, &["--prometheus", &url, "--days", "2"]), expected);
    assert_eq!(advice(&tenant, &["--prometheus", &url, "--days", "2", "--with-cluster"]), expected);

    let (_, patches) = run(&tenant, &["recommend", "-n", "shop", "-o", "patches"]);
    assert_has(&patches, &["kind: StatefulSet", "AverageValue", "700m"]);
    for (flags, complaint) in [
        (["-n", "default"], "forbidden"),
        (["-A", "--json"], "forbidden"),
        (["-n", "Shop"], "not a namespace"),
    ] {
        let (code, text) = run(&tenant, &[&["recommend"], &flags[..]].concat());
        assert!(code == 1 && text.contains(complaint), "{flags:?}: {text}");
    }
}
