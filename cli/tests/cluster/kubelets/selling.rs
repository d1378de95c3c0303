//! Overselling Pods, nodes and hours.

use std::process::Command;
use std::time::Duration;

use serde_json::json;
use tidemark_e2e::{skip, stays, until};

use super::{Installation, lives};
use crate::common::{root, stdout};
use crate::lab::*;

impl Installation {
    fn cores(&self, field: &str) -> f64 {
        amount(&self.node(1)["status"][field]["cpu"])
    }
}

fn millis(cores: f64) -> String {
    format!("{:.0}m", cores * 1000.0)
}

#[test]
fn at_ratio_two_twice_as_many_pods_fit_and_restore_resizes_them_back() {
    let Some(lab) = Installation::new() else { return };
    let (team, size) = (Team::new(&lab.cluster, "packed"), 0.24 * lab.cores("allocatable"));
    let deploy = |replicas| {
        team.deploy_pods(
            "web",
            replicas,
            with(json!({"containers": [container("app", &millis(size))]}), lab.on(1)),
        )
    };
    let fits = |count: usize| {
        deploy(10);
        let waiting = || {
            team.pods()
                .iter()
                .filter(|pod| pod["status"]["conditions"][0]["reason"] == "Unschedulable")
                .count()
        };
        until("a full node", || (team.running(), waiting()), |seen| *seen == (count, 10 - count));
    };
    fits(4);
    deploy(0);
    until("no Pod", || team.pods().len(), |count| *count == 0);
    team.policy(crate::oversell::halved()).await_admitted(0.5);
    fits(8);

    deploy(2);
    until("two Pods", || lab.cluster.list(&team.path("v1", "Pod", "")).len(), |count| *count == 2);
    let before = lives(team);
    let (code, text) = run(&lab.cluster, &["restore", "packed"]);
    assert_eq!((code, text.matches(": resized").count()), (0, 2), "{text}");
    assert_eq!((team.requests(), lives(team)), (vec![size; 2], before));
}

#[test]
fn an_inflated_node_keeps_its_ratio_and_its_pods_and_deflates_only_as_they_leave() {
    let Some(lab) = Installation::new() else { return };
    let Ok(directory) = std::env::var("TIDEMARK_E2E_LAB") else {
        return skip("it restarts a kubelet of e2e/cluster: set TIDEMARK_E2E_LAB").unwrap_or_default();
    };
    let (real, status) = (lab.cores("allocatable"), format!("/api/v1/nodes/{}/status", lab.nodes[1]));
    lab.guard(json!({"oversell": {"enabled": true, "cpu": {"fixed": 2}}}));
    until("the node to grow", || lab.cores("allocatable"), |cores| *cores == 2.0 * real);
    for update in 0..100 {
        let sent = match update % 2 {
            0 => json!({"allocatable": {"cpu": millis(real)}}),
            _ => json!({"capacity": {"example.com/count": update.to_string()}}),
        };
        assert_eq!(
            amount(&lab.cluster.patch(&status, &json!({"status": sent}))["status"]["allocatable"]["cpu"]),
            2.0 * real
        );
    }

    let team = Team::new(&lab.cluster, "inflated");
    let deploy = |replicas| {
        team.deploy_pods(
            "web",
            replicas,
            with(json!({"containers": [container("app", &millis(0.3 * real))]}), lab.on(1)),
        )
    };
    deploy(6);
    team.await_running(6);
    let before = lives(team);
    let started = || {
        lab.cluster
            .list("/api/v1/namespaces/default/events?fieldSelector=reason=NodeAllocatableEnforced")
            .len()
    };
    let starts = started();
    stdout(Command::new(root().join("e2e/cluster")).args(["restart-kubelet", &directory, "2"]));
    until("the kubelet to start", started, |count| *count > starts);
    stays(
        Duration::from_secs(12),
        "the Pods and the node",
        || (lives(team), lab.cores("allocatable")),
        (before.clone(), 2.0 * real),
    );

    lab.guard(json!({}));
    let near = |share: f64| move |cores: &f64| (share * real..share * real + 0.1).contains(cores);
    until("the node to fall to its Pods", || lab.cores("allocatable"), near(1.8));
    assert_eq!(lives(team), before);
    deploy(4);
    until("the node to follow them", || lab.cores("allocatable"), near(1.2));
    deploy(2);
    until(
        "the true value",
        || {
            (
                lab.cores("allocatable"),
                lab.node(1)["metadata"]["annotations"]["tidemark.io/allocatable"].is_null(),
            )
        },
        |seen| *seen == (real, true),
    );
    assert!(lives(team).iter().all(|life| before.contains(life)) && team.running() == 2);
}

#[test]
fn the_tide_resizes_a_running_pod_down_and_up_again_with_no_restart() {
    let Some(lab) = Installation::new() else { return };
    let team = lab.seasoned("tide", 0.2).policy(json!({"mode": "Enforce", "oversell": {"enabled": true}}));
    team.deploy("web", 1, "200m");
    team.await_running(1);
    let (before, running) = (lives(team), || {
        amount(&team.pods()[0]["status"]["containerStatuses"][0]["resources"]["requests"]["cpu"])
    });
    assert_eq!(running(), 0.2);
    lab.guard(json!({"tide": {"enabled": true, "fallAfterSeconds": 1}}));
    until("the request to fall to the cap", running, |cores| *cores == 0.1);
    team.await_forecast("/cpu/demand", "200m");
    let spin = "timeout 60 sh -c 'while :; do :; done' </dev/null >/dev/null 2>&1 &";
    assert!(
        lab.cluster.kubectl(&["exec", "-n", "tide", "deploy/web", "--", "sh", "-c", spin]).status.success()
    );
    until("the request to come back", running, |cores| *cores == 0.2);
    assert_eq!(lives(team), before);
    team.await_event("Resized", "from 200m to 100m");
}
