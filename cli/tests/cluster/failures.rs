//! Backfill from a real Prometheus, and what happens as parts die.

use std::time::Duration;

use serde_json::{Value, json};
use tidemark_e2e::{Operator, stays, until};
use tidemark_testkit::{Prometheus, Seed};

use crate::common::{BINARY, assert_has, metric, stdout, tidemark};
use crate::lab::*;

pub fn history() -> Seed {
    let mut seed = Seed::default();
    add_history(&mut seed, "shop");
    seed
}

/// Three days, and the next four hours, of a Pod that uses one core and declares four.
pub fn add_history(seed: &mut Seed, namespace: &str) {
    let now = tidemark_cluster::now();
    let times = || (now - 3 * 86_400..now + 4 * 3600).step_by(60);
    let labels = format!(r#"namespace="{namespace}",pod="app",container="app""#);
    seed.series(
        &format!("container_cpu_usage_seconds_total{{{labels}}}"),
        times().map(|time| (time, time as f64)),
    );
    seed.series(&format!("container_memory_working_set_bytes{{{labels}}}"), times().map(|time| (time, 1e7)));
    seed.series(
        &format!(r#"tidemark_declared_requests{{namespace="{namespace}",workload="none",resource="cpu"}}"#),
        times().map(|time| (time, 4.0)),
    );
    // What other exporters see is the shrunk requests, which must not be taken for the declared ones.
    seed.series(
        &format!(r#"kube_pod_container_resource_requests{{{labels},resource="cpu"}}"#),
        times().map(|time| (time, 1.0)),
    );
}

#[test]
fn backfill_then_a_cut_source_a_killed_leader_and_a_reborn_namespace() {
    let (Some(plane), Some(prometheus)) = (plane(), Prometheus::start(&history())) else { return };
    plane.add_node("roomy", &json!({}), "100", "400Gi");
    let (team, token) = (Team::new(&plane, "shop"), admin_token(&plane));
    team.apply("v1", "Pod", "app", json!({"metadata": {"labels": {"tidemark.io/oversell": "true"}}, "spec": {"containers": [container("app", "4")]}}));
    team.apply(
        "v1",
        "ResourceQuota",
        "old",
        json!({"spec": {"hard": {"requests.cpu": "8", "requests.memory": "8Gi"}}}),
    );
    team.policy(with(enforce("40"), json!({"quota": {"adopt": {"enabled": true}}})));
    let flags = ["--prometheus", &prometheus.url(), "--sample-interval", "1s", "--lease-duration", "8s"]
        .map(str::to_owned);
    let start = |user: &str| {
        Operator::start(
            BINARY,
            &plane.as_user(user, Some("system:masters")),
            &flags.each_ref().map(String::as_str),
        )
    };

    let mut first = start("first");
    team.await_condition("UsageKnown", "Measured");
    team.await_forecast("/cpu/reason", "Falling");
    let second = start("second");
    let learned = |(status, answer): &(u16, Value)| *status == 200 && answer["cpu"]["ratio"] == 2.0;
    let (_, answer) = until("the follower's answer", || predict(&second, &token, "shop"), learned);
    assert!((1.0..1.2).contains(&answer["cpu"]["bound"].as_f64().unwrap()), "{answer}");
    until(
        "the limit to be divided",
        || metric(&second.call("GET", "/metrics", None, "").1, "tidemark_rate_limit "),
        |rate| *rate == 600.0,
    );

    drop(prometheus);
    team.await_forecast("/cpu/reason", "StaleUsage");
    let quota = || amount(&team.hard("old")["requests.cpu"]);
    stays(Duration::from_secs(2), "the quota", quota, 8.0);
    team.deploy("web", 5, "1");
    team.await_running(6);

    // With Prometheus gone, the second replica can have its model only from the first.
    first.process.kill();
    team.deploy("web", 9, "1");
    team.await_running(10);
    let (_, answer) = predict(&second, &token, "shop");
    assert!(answer["cpu"]["warmingUp"] != true && answer["cpu"]["bound"].as_f64() >= Some(1.0), "{answer}");
    let writes = plane.writes();
    let times = |user: &'static str| {
        writes.iter().filter(move |it| it.user == user && it.resource.contains("quota")).map(|it| &it.at)
    };
    assert!(times("first").max().unwrap() < times("second").min().unwrap());
    let audit = stdout(&mut tidemark(["audit", "shop", "--server", &second.grpc, "--token", &token]));
    assert_has(&audit, &["QuotaAdopted", "QuotaRaised"]);

    team.delete();
    Team::new(&plane, "shop").await_forecast("/cpu/reason", "Min");
    until(
        "a fresh start",
        || predict(&second, &token, "shop"),
        |(_, answer)| answer["cpu"]["warmingUp"] == true && answer["cpu"]["bound"].is_null(),
    );
}

#[test]
fn with_tidemark_dead_pods_start_a_rollout_ends_a_namespace_goes_and_edits_are_undone_later() {
    let Some(plane) = plane() else { return };
    plane.add_node("roomy", &json!({}), "100", "400Gi");
    let mut running = operator(&plane, &["--lease-duration", "4s"]);
    let spec = with(enforce("20"), json!({"oversell": {"enabled": true, "cpu": {"fixed": 2}}}));
    let [team, doomed] = ["shop", "doomed"].map(|name| Team::new(&plane, name).policy(spec.clone()));
    team.await_admitted(0.5);
    team.deploy("web", 4, "500m");
    team.await_running(4);
    doomed.await_forecast("/cpu/quota", "1");
    team.await_forecast("/cpu/quota", "2500m");
    until("the quota", || team.quota(), |quota| *quota == 2.5);
    assert_eq!(team.requests(), [0.25; 4]);

    running.process.kill();
    team.roll("web");
    assert_eq!((team.requests(), team.quota()), (vec![0.5; 4], 2.5));
    doomed.delete();
    assert_has(
        plane.get("/metrics").as_str().unwrap(),
        &["apiserver_admission_webhook_fail_open_count{name=\"pods.tidemark.io\""],
    );
    plane.patch(
        &team.path("v1", "ResourceQuota", "tidemark"),
        &json!({"spec": {"hard": {"requests.cpu": "500"}}}),
    );

    let _back = operator(&plane, &[]);
    until("the rollback", || team.quota(), |quota| *quota <= 3.0);
    team.await_event("QuotaRolledBack", "from 500");
    team.await_forecast("/edits/reverted/requested/cpu", "500");
}
