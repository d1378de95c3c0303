//! Tidemark never stops silently: if it is not doing its job, a probe fails and another replica leads.

use std::process::Command;
use std::time::Duration;

use serde_json::json;
use tidemark_e2e::{Cluster, Link, Operator, Scratch, free_port, stays, until, within};
use tidemark_testkit::Prometheus;

use crate::common::{BINARY, assert_has, metric};
use crate::lab::*;

const MINUTE: Duration = Duration::from_secs(60);

fn gauge(operator: &Operator, name: &str) -> f64 {
    metric(&operator.call("GET", "/metrics", None, "").1, name)
}

fn leads(operator: &Operator) -> bool {
    gauge(operator, "tidemark_operator_leader ") == 1.0
}

/// A replica that has every task, and can be told to kill or wedge one.
struct FaultyReplica {
    operator: Operator,
    scratch: Scratch,
}

impl FaultyReplica {
    fn start(cluster: &Cluster, webhook_url: &str) -> Self {
        let scratch = Scratch::default();
        let receiver =
            json!({"name": "chat", "type": "webhook", "url": "http://127.0.0.1:1", "platform": true});
        scratch.write("alerts.yaml", json!({"receivers": [receiver]}).to_string());
        let flags = format!(
            "--stall-timeout 2s --lease-duration 4s --sample-interval 1s --data {folder}/data \
             --alerts {folder}/alerts.yaml --extender 127.0.0.1:{} --webhook-url {webhook_url} \
             --webhook-listen 127.0.0.1:{}",
            free_port(),
            free_port(),
            folder = scratch.path().display(),
        );
        let mut command = Command::new(BINARY);
        command.env("TIDEMARK_FAULT_FILE", scratch.path().join("fault"));
        let operator = Operator::start_with(command, cluster, &flags.split(' ').collect::<Vec<_>>());
        Self { operator, scratch }
    }

    /// The names come from the replica itself, so that no new task goes untested.
    fn tasks(&self) -> Vec<String> {
        let scrape = self.operator.call("GET", "/metrics", None, "").1;
        let labels = scrape.lines().filter_map(|line| line.strip_prefix("tidemark_task_up{task=\""));
        labels.map(|label| label.split('"').next().unwrap().to_owned()).collect()
    }
}

/// Puts the leader first.
fn await_one_leader(replicas: &mut [FaultyReplica; 2]) {
    let roles = || {
        replicas.each_ref().map(|it| (it.operator.call("GET", "/readyz", None, "").0, leads(&it.operator)))
    };
    let roles = within(MINUTE, "a leader and a follower", roles, |[first, second]| {
        first.0 == 200 && second.0 == 200 && first.1 != second.1
    });
    if roles[1].1 {
        replicas.swap(0, 1);
    }
}

#[test]
fn a_leader_with_any_task_wedged_or_dead_fails_its_probes_and_another_leads() {
    let Some(plane) = plane() else { return };
    let webhook_url = format!("https://127.0.0.1:{}", free_port());
    let mut replicas = [(); 2].map(|()| FaultyReplica::start(&plane, &webhook_url));
    await_one_leader(&mut replicas);
    let tasks = replicas[0].tasks();
    assert_has(
        &tasks.join(","),
        &["disk", "webhook server", "webhook registration", "quota planner", "watch pods"],
    );

    // The watches are all the same loop, and a death is seen sooner than a stall.
    for task in tasks.iter().filter(|task| !task.starts_with("watch ") || *task == "watch pods") {
        await_one_leader(&mut replicas);
        let [leader, follower] = &replicas;
        leader.scratch.write("fault", format!("wedge {task}"));
        let stalled = format!("tidemark_task_up{{task=\"{task}\"}}");
        within(MINUTE, task, || gauge(&leader.operator, &stalled), |up| *up == 0.0);
        for probe in ["/healthz", "/readyz"] {
            assert_eq!(leader.operator.call("GET", probe, None, "").0, 503, "{probe} with {task} wedged");
        }
        within(MINUTE, &format!("a new leader with {task} wedged"), || leads(&follower.operator), |it| *it);
        leader.scratch.write("fault", "");
    }

    let threads_and_servers = ["learner", "disk", "webhook server", "webhook registration"];
    for task in
        tasks.iter().filter(|task| task.starts_with("watch ") || threads_and_servers.contains(&task.as_str()))
    {
        await_one_leader(&mut replicas);
        let [leader, follower] = &mut replicas;
        leader.scratch.write("fault", format!("kill {task}"));
        let status = within(MINUTE, task, || leader.operator.process.exit_status(), Option::is_some);
        assert_eq!(status.unwrap().code(), Some(1));
        assert_has(&leader.operator.process.log(), &[&format!("the task `{task}` has ended")]);
        within(MINUTE, &format!("a new leader with {task} dead"), || leads(&follower.operator), |it| *it);
        *leader = FaultyReplica::start(&plane, &webhook_url);
    }
}

#[test]
fn a_follower_that_cannot_reach_its_leader_stops_being_ready() {
    let Some(plane) = plane() else { return };
    let flags = ["--stall-timeout", "3s", "--lease-duration", "100s"];
    let mut leader = Operator::start(BINARY, &plane, &flags);
    let follower = Operator::start(BINARY, &plane, &flags);
    leader.process.kill();
    let readiness = || follower.call("GET", "/readyz", None, "");
    within(MINUTE, "the probe to fail", readiness, |(status, why)| {
        *status == 503 && why.contains("lost its leader")
    });
}

#[test]
fn an_undecodable_object_in_the_first_list_stops_nothing_and_the_crds_refuse_what_would_not_decode() {
    let Some(plane) = plane() else { return };
    plane.add_node("roomy", &json!({}), "100", "400Gi");
    let spec = with(enforce("10"), json!({"oversell": {"enabled": true, "cpu": {"fixed": 2}}}));
    let [odd, shop] = ["odd", "shop"].map(|name| Team::new(&plane, name).policy(spec.clone()));
    odd.deploy_undecodable("web");
    // A namespace that cannot be decoded itself is still known.
    let condition = json!({"type": "Odd", "status": "True", "lastTransitionTime": "9999-12-31T23:59:59Z"});
    let set_conditions = |conditions: serde_json::Value| {
        plane.patch("/api/v1/namespaces/shop/status", &json!({"status": {"conditions": conditions}}));
    };
    set_conditions(json!([condition]));
    let operator = operator(&plane, &[]);
    shop.await_admitted(0.5);
    shop.deploy("web", 5, "1");
    shop.await_running(5);
    odd.await_condition("UndecodableObject", "Skipped");
    odd.await_admitted(1.0);
    assert_has(&operator.process.log(), &["skipping the Deployment web", "skipping the Namespace shop"]);

    for command in [&["pause", "--release"][..], &["resume"]] {
        let (code, text) = run(&plane, command);
        assert_eq!(code, 0, "{text}");
    }

    plane.delete(&odd.path("apps/v1", "Deployment", "web"));
    set_conditions(json!([]));
    odd.await_admitted(0.5);
    until("no skipped object", || gauge(&operator, "tidemark_undecodable_objects "), |count| *count == 0.0);
    for (kind, selector) in [("QuotaPolicy", "namespaceSelector"), ("NodePolicy", "nodeSelector")] {
        let spec = json!({selector: {}, "priority": 9_999_999_999_i64});
        let policy = json!({"apiVersion": API, "kind": kind, "metadata": {"name": "huge"}, "spec": spec});
        assert_has(&plane.try_apply(&policy).unwrap_err().message, &["spec.priority"]);
    }
}

#[test]
fn backfill_is_tried_again_until_it_is_done() {
    let (Some(plane), Some(prometheus)) = (plane(), Prometheus::start(&crate::failures::history())) else {
        return;
    };
    let shop = Team::new(&plane, "shop").policy(enforce("10"));
    let link = Link::to(prometheus.url().rsplit(':').next().unwrap().parse().unwrap());
    link.set_cut(true);
    let operator = operator(&plane, &["--prometheus", &format!("http://127.0.0.1:{}", link.port)]);
    shop.await_enforced("tidemark");
    until("the backfill", || gauge(&operator, "tidemark_backfilling "), |running| *running == 1.0);
    // Mending the link breaks the connections that hang.
    let failures = || {
        link.set_cut(true);
        std::thread::sleep(Duration::from_millis(300));
        link.set_cut(false);
        operator.process.log().matches("to be tried again").count()
    };
    until("a failed query", failures, |count| *count > 0);
    let token = admin_token(&plane);
    until(
        "a warm model",
        || predict(&operator, &token, "shop").1,
        |answer| answer["cpu"]["warmingUp"] == false,
    );
    until("the end of the backfill", || gauge(&operator, "tidemark_backfilling "), |running| *running == 0.0);
}

#[test]
fn without_an_api_server_a_granted_right_holds_for_its_grace_and_nobody_new_gets_in() {
    let Some(plane) = plane() else { return };
    Team::new(&plane, "shop").policy(enforce("10"));
    let operator = operator(&plane, &["--review-cache", "500ms", "--review-grace", "10s"]);
    let known = admin_token(&plane);
    let unreviewed = plane.token("default", "admin");
    let refused = plane.token("shop", "outsider");
    let status = |token: &str| predict(&operator, token, "shop").0;
    until("a forecast", || status(&known), |status| *status == 200);
    assert_eq!(status(&refused), 403);

    drop(plane);
    stays(Duration::from_secs(2), "the known caller's answer", || status(&known), 200);
    assert_eq!([status(&unreviewed), status(&refused)], [503, 503]);
    until("the end of the grace", || status(&known), |status| *status == 503);
}
