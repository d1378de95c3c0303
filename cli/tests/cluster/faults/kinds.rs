//! Each fault, what must be seen of it, and its end.

use std::fs;
use std::time::Duration;

use serde_json::json;
use tidemark_e2e::{stays, until};

use super::rig::{Replica, Rig, unused_name};
use crate::common::assert_has;
use crate::lab::*;

pub type Fault = (&'static str, fn(&mut Rig));

pub const FAULTS: [Fault; 9] = [
    ("a killed leader", kill_the_leader),
    ("a restarted API server", restart_the_api_server),
    ("a partition", cut_the_leader_off),
    ("a full disk", fill_the_disk),
    ("a clock step without usage", step_the_clock_without_usage),
    ("a clock step with usage", step_the_clock_with_usage),
    ("a failing watch", fail_a_watch),
    ("a hanging receiver", hang_the_receiver),
    ("an undecodable object", add_an_undecodable_object),
];

fn kill_the_leader(rig: &mut Rig) {
    let leader = rig.leader();
    let operator = &mut rig.replicas[leader].operator;
    rig.serving.lock().unwrap().retain(|address| *address != operator.http);
    operator.process.kill();
    rig.prove_alive();
    rig.add_replica();
}

fn restart_the_api_server(rig: &mut Rig) {
    rig.plane.restart_api_server();
    rig.prove_alive();
}

fn cut_the_leader_off(rig: &mut Rig) {
    let leader = rig.leader();
    rig.replicas[leader].link.set_cut(true);
    rig.prove_alive();
    assert_ne!(rig.leader(), leader);
    rig.replicas[leader].link.set_cut(false);
}

fn fill_the_disk(rig: &mut Rig) {
    let leader = rig.leader();
    let Replica { operator, folder, .. } = &rig.replicas[leader];
    let filler = format!("/proc/{}/root{}/data/filler", operator.process.id(), folder.path().display());
    let failures = || rig.gauge(leader, "tidemark_store_failures_total");
    let before = failures();
    // Each checkpoint frees the room of the one before, which is then taken too.
    let fill = || {
        fs::write(&filler, vec![1; 33 << 20]).unwrap_err();
        failures()
    };
    until("a write to fail", fill, |count| *count > before);
    rig.prove_alive();
    fs::remove_file(filler).unwrap();
}

/// Two hours ahead is when a quota would fall.
fn step_the_clock_without_usage(rig: &mut Rig) {
    rig.usage.set_cut(true);
    Team { cluster: &rig.plane, name: "steady" }.await_condition("UsageKnown", "NoUsage");
    for hours in [2, 0] {
        rig.step_clock(hours);
        rig.prove_alive();
    }
    rig.usage.set_cut(false);
}

fn step_the_clock_with_usage(rig: &mut Rig) {
    let await_usage_of = |hours_ahead: f64| {
        let newest_sample = || {
            let (_, answer) = predict(&rig.replicas[rig.leader()].operator, &rig.token, "steady");
            let time: jiff::Timestamp = answer["asOf"].as_str()?.parse().ok()?;
            let ahead = (time.as_second() - tidemark_cluster::now()) as f64 / 3600.0;
            (answer["cpu"]["stale"] != true).then_some(ahead.round())
        };
        until("fresh usage", newest_sample, |ahead| *ahead == Some(hours_ahead));
    };
    rig.step_clock(2);
    await_usage_of(2.0);
    rig.set_node_hot(true);

    // The node's last report now lies in the future, and must not count as fresh for two hours.
    rig.step_clock(0);
    until("the taint of a frozen report to go", || rig.is_node_tainted(), |is_tainted| !is_tainted);
    await_usage_of(0.0);
    rig.prove_alive();
}

fn fail_a_watch(rig: &mut Rig) {
    let serve_node_policies = |served: bool| {
        let crd = "/apis/apiextensions.k8s.io/v1/customresourcedefinitions/nodepolicies.tidemark.io";
        let patch = json!([{"op": "replace", "path": "/spec/versions/0/served", "value": served}]);
        rig.plane.request("PATCH", crd, "application/json-patch+json", &patch).unwrap();
    };
    serve_node_policies(false);
    let synced = || (0..rig.replicas.len()).map(|replica| rig.gauge(replica, "tidemark_index_synced ")).sum();
    until("every replica to notice", synced, |count: &f64| *count == 0.0);
    let name = unused_name();
    let team = Team::new(&rig.plane, &name).policy(enforce("10"));
    stays(Duration::from_secs(2), "a write from a frozen view", || team.hard("tidemark").is_null(), true);
    serve_node_policies(true);
    team.await_enforced("tidemark");
    rig.prove_alive();
}

/// The receiver's timeout is longer than the Lease, which must not cut the delivery short unseen.
fn hang_the_receiver(rig: &mut Rig) {
    let name = unused_name();
    let team = Team::new(&rig.plane, &name).policy(enforce("10"));
    team.await_enforced("tidemark");
    let leader = rig.leader();
    let count = |outcome: &str| {
        rig.gauge(
            leader,
            &format!(r#"tidemark_alert_deliveries_total{{receiver="chat",outcome="{outcome}"}}"#),
        )
    };
    let failed = count("failed");
    rig.receiver.set_cut(true);
    let edit = json!({"spec": {"hard": {"requests.cpu": "500"}}});
    let quota = team.path("v1", "ResourceQuota", "tidemark");
    // With the webhook's replica down the edit is rolled back afterwards, which is an alert too.
    rig.plane.request("PATCH", &quota, "application/merge-patch+json", &edit).ok();
    rig.prove_alive();
    until("a failed delivery", || count("failed"), |count| *count > failed);
    assert_has(&rig.replicas[leader].operator.process.log(), &["trying again in"]);
    let delivered = count("delivered");
    rig.receiver.set_cut(false);
    until("the delivery", || count("delivered"), |count| *count > delivered);
}

/// The object stays, so every later list meets it too.
fn add_an_undecodable_object(rig: &mut Rig) {
    let name = unused_name();
    let team = Team::new(&rig.plane, &name).policy(enforce("10"));
    let skipped = || rig.gauge(rig.leader(), "tidemark_undecodable_objects ");
    let before = skipped();
    team.deploy_undecodable("odd");
    until("the count of skipped objects", skipped, |count| *count == before + 1.0);
    assert_has(&team.await_condition("UndecodableObject", "Skipped"), &["Deployment odd"]);
    rig.prove_alive();
}

impl Team<'_> {
    /// The API server takes this date, which is beyond those that Tidemark's types hold.
    pub fn deploy_undecodable(self, name: &str) {
        let labels = json!({"app": name});
        let metadata = json!({"labels": labels, "creationTimestamp": "9999-12-31T23:59:59Z"});
        let template = json!({"metadata": metadata, "spec": {"containers": [container("app", "1")]}});
        let spec =
            json!({"replicas": 0, "paused": true, "selector": {"matchLabels": labels}, "template": template});
        let deployment = json!({"metadata": {"name": name}, "spec": spec});
        self.cluster.post(&self.path("apps/v1", "Deployment", ""), &deployment);
    }
}
