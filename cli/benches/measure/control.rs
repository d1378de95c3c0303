//! The operator on a real control plane: what admission costs, and how soon quotas follow.

use std::time::Duration;

use axum::Json;
use serde_json::{Value, json};
use tidemark_e2e::{Operator, pod_webhook, stays, succeeds, until};

use crate::common::BINARY;
use crate::lab::*;
use crate::{quantile, timed};

const PODS: usize = 1000;

pub fn admission() {
    let (plane, runtime) = (plane().unwrap(), tokio::runtime::Runtime::new().unwrap());
    let _operator = operator(&plane, &[]);
    let policy = json!({"mode": "Enforce", "oversell": {"enabled": true, "cpu": {"fixed": 2}}});
    Team::new(&plane, "shop").policy(policy).await_admitted(0.5);
    // Tidemark's webhook sees none of the first three namespaces.
    let namespaces = ["kube-public", "kube-node-lease", "kube-system", "shop"];
    let request = |at: usize, cpu: &str| json!({"op": "add", "path": format!("/spec/containers/{at}/resources/requests/cpu"), "value": cpu});
    let notes = json!({"example.com/original-requests": "x".repeat(130), "example.com/oversell-reason": "x".repeat(80)});
    let patch = json!([request(0, "500m"), request(1, "50m"), {"op": "add", "path": "/metadata/annotations", "value": notes}]);
    let constant = json!({"allowed": true, "patchType": "JSONPatch", "patch": k8s_openapi::ByteString(patch.to_string().into())});
    for (name, namespace, response) in
        [("idle", namespaces[1], json!({"allowed": true})), ("constant", namespaces[2], constant)]
    {
        let answer = move |Json(review): Json<Value>| {
            let response = with(response.clone(), json!({"uid": review["request"]["uid"]}));
            async move {
                Json(
                    json!({"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "response": response}),
                )
            }
        };
        plane.apply(&runtime.block_on(pod_webhook(name, namespace, axum::Router::new().fallback(answer))));
    }
    let spec =
        json!({"schedulerName": "none", "containers": [container("app", "1"), container("proxy", "100m")]});
    let pod = json!({"metadata": {"generateName": "web-", "labels": {"tidemark.io/oversell": "true"}}, "spec": spec});
    let create = |namespace: &str| {
        plane.request("POST", &format!("/api/v1/namespaces/{namespace}/pods"), "application/json", &pod)
    };
    let called = || plane.get("/metrics").as_str().unwrap().contains("name=\"constant.example.com\"");
    until(
        "the other webhooks",
        || namespaces.iter().all(|it| create(it).is_ok()) && called(),
        |ready| *ready,
    );

    let (mut times, mut order) = ([const { Vec::new() }; 4], [0, 1, 2, 3]);
    for _ in 0..PODS {
        fastrand::shuffle(&mut order);
        for side in order {
            let mut made = Value::Null;
            times[side].push(1e3 * timed(|| made = create(namespaces[side]).unwrap()));
            assert_eq!(made["spec"]["containers"][0]["resources"]["requests"]["cpu"] == "500m", side >= 2);
            // Or the watchers' work on this Pod would be charged to the next.
            std::thread::sleep(Duration::from_millis(5));
        }
    }
    let [none, idle, constant, ours] = times.map(|mut times| quantile(&mut times, 0.5));
    println!(
        "median Pod creation: no webhook {none:.2} ms, a no-op {idle:.2} ms, a constant patch {constant:.2} ms, Tidemark {ours:.2} ms"
    );
    println!(
        "{:.2} times none, {:.2} times the no-op, {:.2} times the constant patch",
        ours / none,
        ours / idle,
        ours / constant
    );
}

pub fn reaction() {
    let plane = plane().unwrap();
    plane.add_node("roomy", &json!({}), "1000", "4000Gi");
    let mut leader = Operator::start(BINARY, &plane, &[]);
    let four = |team: Team, max: &str| {
        team.policy(enforce(max)).await_forecast("/cpu/quota", "1");
        team.deploy("web", 4, "300m");
        team.await_running(4);
        assert!(team.quota() < 2.1);
    };
    let grow = |team: Team| {
        team.deploy("web", 7, "300m");
        team.await_running(7);
    };

    let blocked = Team::new(&plane, "blocked");
    four(blocked, "1500m");
    blocked.deploy("web", 7, "300m");
    blocked.await_running(5);
    let names: Vec<String> = (0..13).map(|number| format!("team-{number}")).collect();
    let teams: Vec<Team> =
        names.iter().map(|name| Team::new(&plane, name)).inspect(|team| four(*team, "20")).collect();
    let mut times: Vec<f64> = teams[..10].iter().map(|team| timed(|| grow(*team))).collect();
    println!(
        "4 to 7 Pods, past the quota: median {:.2} s, worst {:.2} s",
        quantile(&mut times, 0.5),
        quantile(&mut times, 1.0)
    );

    stays(Duration::from_secs(180), "the blocked Pods", || blocked.running(), 5);
    println!("after 3 minutes at max: {:.2} s", timed(|| blocked.policy(enforce("20")).await_running(7)));

    for team in &teams[10..] {
        let (follower, before) = (Operator::start(BINARY, &plane, &[]), team.quota());
        std::thread::sleep(Duration::from_millis(fastrand::u64(..3000)));
        std::mem::replace(&mut leader, follower).process.kill();
        team.deploy("web", 7, "300m");
        let raised = || succeeds("a raise", || Some(team.quota()).filter(|quota| *quota > before).ok_or(()));
        println!("from kill -9 of the leader to another's write: {:.1} s", timed(raised));
    }
}
