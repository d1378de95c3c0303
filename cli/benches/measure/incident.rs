//! Admission on the largest cluster, while it is calm and while a fifth of its nodes are hot.

use std::time::{Duration, Instant};

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};
use tidemark_e2e::{ControlPlane, Operator, path, within};
use tidemark_features::{GIB, MIB};
use tidemark_proto::agent::{ContainerReport, NodeReport, PodReport};

use crate::common::metric;
use crate::lab::*;
use crate::objects::{self, counts};
use crate::{agent, quantile, scale};

const ONE_HOT_IN: usize = 5;
const MEASURED: Duration = Duration::from_secs(30);
/// Calls are sent at this pace whether or not the last was answered, or a long stall would count only once.
const CALL_INTERVAL: Duration = Duration::from_millis(5);
/// A watch that waits to write is what makes a reader of the index wait, so a Pod changes this often.
const CHANGE_INTERVAL: Duration = Duration::from_millis(100);

/// Marks the Pods of a node as running, which relief needs, and reports them at 90% of the node.
fn hot_report(plane: &ControlPlane, node: usize, share: f64) -> NodeReport {
    let [nodes, _, pods] = counts(share);
    let run = |number: usize| {
        let pod = objects::pod(number, nodes);
        let text = |pod: &Value, field: &str| pod["metadata"][field].as_str().unwrap().to_owned();
        let namespace = text(&pod, "namespace");
        let name = text(&pod, "name");
        let status = path("v1", "Pod", Some(&namespace), &format!("{name}/status"));
        let running = plane.patch(&status, &json!({"status": pod["status"]}));
        let app = ContainerReport { name: "app".into(), cpu_cores: 0.96, memory_bytes: 200.0 * MIB };
        PodReport { namespace, name, uid: text(&running, "uid"), containers: vec![app], ..Default::default() }
    };
    NodeReport { cpu_cores: 28.8, pods: (node..pods).step_by(nodes).map(run).collect(), ..cool_report(node) }
}

fn cool_report(node: usize) -> NodeReport {
    NodeReport {
        node: format!("node-{node}"),
        cpu_cores: 10.0,
        memory_bytes: 20.0 * GIB,
        ..Default::default()
    }
}

/// The milliseconds that each call of the webhook for Pods takes. They skip the API server, whose own
/// delays would hide ours.
#[tokio::main(flavor = "current_thread")]
async fn call_steadily(webhook: &Value) -> Vec<f64> {
    let authority = BASE64_STANDARD.decode(webhook["caBundle"].as_str().unwrap()).unwrap();
    let authority = reqwest::Certificate::from_pem(&authority).unwrap();
    let client = reqwest::Client::builder().add_root_certificate(authority).no_proxy().build().unwrap();
    let mut pod = objects::pod(0, 1);
    pod["spec"]["nodeName"].take();
    let review = json!({"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "request": {
        "uid": "1", "operation": "CREATE", "namespace": pod["metadata"]["namespace"], "dryRun": true,
        "kind": {"group": "", "version": "v1", "kind": "Pod"}, "userInfo": {"username": "benchmark"},
        "resource": {"group": "", "version": "v1", "resource": "pods"}, "object": pod,
    }});

    let mut calls = tokio::task::JoinSet::new();
    let mut pace = tokio::time::interval(CALL_INTERVAL);
    let began = Instant::now();
    while began.elapsed() < MEASURED {
        pace.tick().await;
        let call = client.post(webhook["url"].as_str().unwrap()).json(&review).send();
        calls.spawn(async move {
            let sent = Instant::now();
            let answer: Value = call.await.unwrap().json().await.unwrap();
            assert!(answer["response"]["patch"].is_string(), "{answer}");
            1e3 * sent.elapsed().as_secs_f64()
        });
    }
    calls.join_all().await
}

/// Returns the 99th percentile.
fn measure(when: &str, plane: &ControlPlane, webhook: &Value) -> f64 {
    let changing = objects::pod(1, 1)["metadata"].clone();
    let changing = path("v1", "Pod", changing["namespace"].as_str(), changing["name"].as_str().unwrap());
    let mut times = std::thread::scope(|scope| {
        let calls = scope.spawn(|| call_steadily(webhook));
        while !calls.is_finished() {
            plane.patch(&changing, &json!({"metadata": {"labels": {"turn": fastrand::u32(..).to_string()}}}));
            std::thread::sleep(CHANGE_INTERVAL);
        }
        calls.join().unwrap()
    });
    let [median, p99, worst] = [0.5, 0.99, 1.0].map(|share| quantile(&mut times, share));
    println!("{when}: median {median:.2} ms, p99 {p99:.2} ms, worst {worst:.0} ms, of {} calls", times.len());
    p99
}

fn gauge(operator: &Operator, name: &str) -> f64 {
    metric(&operator.call("GET", "/metrics", None, "").1, name)
}

pub fn run(share: f64) {
    let [nodes, ..] = counts(share);
    let plane = scale::filled_plane(share);
    let hot_reports: Vec<_> =
        (0..nodes).step_by(ONE_HOT_IN).map(|node| hot_report(&plane, node, share)).collect();
    let token = admin_token(&plane);
    let operator = operator(&plane, &["--review-cache", "1h"]);

    let shop = objects::pod(0, 1)["metadata"]["namespace"].clone();
    let oversell = json!({
        "namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": shop}},
        "oversell": {"enabled": true, "cpu": {"fixed": 2}},
    });
    let guard = json!({
        "nodeSelector": {}, "mode": "Enforce", "heat": {"hotAfterSeconds": 0, "staleAfterSeconds": 600},
        "steering": {"enabled": true}, "relief": {"enabled": true},
    });
    for (kind, spec) in [("QuotaPolicy", with(enforce("100"), oversell)), ("NodePolicy", guard)] {
        plane.apply(&json!({"apiVersion": API, "kind": kind, "metadata": {"name": "all"}, "spec": spec}));
    }
    let for_pods = || {
        let all = plane.get(WEBHOOKS)["webhooks"].as_array().cloned().unwrap_or_default();
        all.into_iter().find(|hook| hook["name"] == "pods.tidemark.io")
    };
    let registered = within(Duration::from_secs(300), "the webhook", for_pods, Option::is_some).unwrap();
    let webhook = &registered["clientConfig"];

    let await_nodes = |level: &str, count: usize| {
        let counted = || gauge(&operator, &format!(r#"tidemark_nodes{{policy="all",level="{level}"}}"#));
        within(Duration::from_secs(600), level, counted, |counted| *counted as usize == count);
    };
    agent::report(&operator.grpc, &token, (0..nodes).map(cool_report).collect()).unwrap();
    await_nodes("cool", nodes);
    let calm = measure("calm", &plane, webhook);

    let hot_nodes = hot_reports.len();
    agent::report(&operator.grpc, &token, hot_reports).unwrap();
    await_nodes("hot", hot_nodes);
    let beginning = measure(&format!("{hot_nodes} nodes have just become hot"), &plane, webhook);
    let later = measure("half a minute later", &plane, webhook);
    let evicted = gauge(&operator, r#"tidemark_evictions_total{outcome="evicted"}"#);
    assert!(evicted > 0.0, "relief did nothing");
    println!(
        "p99 against calm: {:.2} and {:.2} times; {evicted} Pods evicted",
        beginning / calm,
        later / calm
    );
}
