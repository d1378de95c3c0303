//! The calls, from real clients.

use std::io::{BufRead, BufReader};
use std::process::{Command, Stdio};
use std::sync::atomic::{AtomicBool, Ordering};

use serde_json::{Value, json};
use tidemark_e2e::{Scratch, require};

use crate::common::*;

#[test]
fn grpcurl_python_and_http_get_the_same_forecast() {
    let (Some(grpcurl), Some(python)) = (require("grpcurl"), require("python3")) else { return };
    let service = Service::start(&["demo"]);
    let (status, answer) = service.post("/v1/predict", &json!({"namespace": "shop"}));
    assert_eq!(
        (status, &answer["source"], &answer["modelId"]),
        (200, &json!("SOURCE_MODEL"), &json!("sgd-1"))
    );
    let call = |body: &str, method: &str| -> Value {
        serde_json::from_str(&stdout(Command::new(&grpcurl).args([
            "-plaintext",
            "-d",
            body,
            &service.grpc,
            method,
        ])))
        .unwrap()
    };
    assert_eq!(
        call(r#"{"namespace": "shop"}"#, "tidemark.v1.PredictionService/Predict")["cpu"]["bound"],
        answer["cpu"]["bound"]
    );
    assert_eq!(call("{}", "grpc.health.v1.Health/Check")["status"], "SERVING");
    let printed =
        stdout(Command::new(python).arg(root().join("examples/predict.py")).args([&service.grpc, "shop"]));
    assert_has(&printed, &[&format!("shop: bound {:.2}", answer["cpu"]["bound"].as_f64().unwrap())]);

    let explained = service.post("/v1/predict", &json!({"namespace": "shop", "explain": true})).1;
    let drivers: f64 = explained["cpu"]["drivers"]
        .as_array()
        .unwrap()
        .iter()
        .filter_map(|it| it["contribution"].as_f64())
        .sum();
    let what_if =
        service.post("/v1/predict", &json!({"namespace": "shop", "inputTensor": explained["inputTensor"]})).1;
    let day = service.post("/v1/predict", &json!({"namespace": "shop", "horizon": "HORIZON_DAY"})).1;
    let [bound, what_if, day] = [answer, what_if, day].map(|it| it["cpu"]["bound"].as_f64().unwrap());
    assert!(
        (drivers / bound - 1.0).abs() < 1e-4 && (what_if / bound - 1.0).abs() < 1e-4 && day >= bound,
        "{drivers} {what_if} {day} {bound}"
    );
}

#[test]
fn a_bad_call_gets_the_right_status() {
    let service = Service::start(&["serve", "--max-namespaces", "1"]);
    let sample = |namespace: &str, time: &str| json!({"samples": [{"namespace": namespace, "timestamp": time, "cpuUsage": 1}]});
    for (path, body, status) in [
        ("/v1/observe", sample("shop", "2026-01-01T00:00:00Z"), 200),
        ("/v1/observe", sample("shop", "2200-01-01T00:00:00Z"), 400),
        ("/v1/observe", sample("second", "2026-01-01T00:00:00Z"), 429),
        ("/v1/observe", sample("a\nb", "2026-01-01T00:00:00Z"), 400),
        ("/v1/predict", json!({"namespace": "shop"}), 200),
        ("/v1/predict", json!({"namespace": "unknown"}), 404),
        ("/v1/predict", json!({"namespace": "shop", "modelId": "unknown"}), 404),
        ("/v1/predict", json!({"namespace": "shop", "inputTensor": "AAAA"}), 400),
        ("/v1/predict", json!({}), 400),
        ("/v1/predict", json!([1]), 400),
        ("/v1/predict", json!({"namespace": "x".repeat(2 << 20)}), 413),
        ("/v1/batch-predict", json!({"requests": vec![json!({}); 1001]}), 400),
        ("/v1/savings", json!({"from": "2026-02-01T00:00:00Z", "to": "2026-01-01T00:00:00Z"}), 400),
    ] {
        let answer = service.post(path, &body);
        assert_eq!(answer.0, status, "{path}: {}", answer.1);
    }
    assert_eq!(said(service.client(&["predict", "unknown"]).output().unwrap()).0, 1);
}

#[test]
fn a_watcher_hears_of_each_new_sample_and_its_stream_does_not_hold_up_a_stop() {
    let service = Service::start(&["serve"]);
    let mut watcher = service
        .client(&["predict", "shop", "--watch", "--json"])
        .stdout(Stdio::piped())
        .stderr(Stdio::null())
        .spawn()
        .unwrap();
    let mut lines = BufReader::new(watcher.stdout.take().unwrap()).lines();
    for (time, usage) in [("2026-01-01T00:00:00Z", 1.0), ("2026-01-01T00:05:00Z", 50.0)] {
        service.post(
            "/v1/observe",
            &json!({"samples": [{"namespace": "shop", "timestamp": time, "cpuUsage": usage}]}),
        );
        let answer: Value = serde_json::from_str(&lines.next().unwrap().unwrap()).unwrap();
        assert!(answer["cpu"]["bound"].as_f64() >= Some(usage), "{answer}");
    }
    service.stop();
    watcher.wait().unwrap();
}

#[test]
fn models_are_swapped_with_no_failed_call() {
    let (service, done) = (Service::start(&["demo", "--rate-limit", "0"]), AtomicBool::new(false));
    let answering = || service.post("/v1/predict", &json!({"namespace": "shop"}));
    std::thread::scope(|scope| {
        let caller = scope.spawn(|| {
            while !done.load(Ordering::SeqCst) {
                let (status, answer) = answering();
                assert_eq!((status, &answer["source"]), (200, &json!("SOURCE_MODEL")));
            }
        });
        let steps = [
            (&["add", "wide", "--quantile", "0.999"][..], "sgd-1"),
            (&["canary", "wide", "--share", "1"], "wide"),
            (&["rollback"], "sgd-1"),
            (&["promote", "wide"], "wide"),
            (&["rollback"], "sgd-1"),
            (&["remove", "wide"], "sgd-1"),
        ];
        let seen = steps.map(|(arguments, _)| {
            (
                service.client(&[&["model"], arguments].concat()).output().unwrap().status.success(),
                answering().1["modelId"].clone(),
            )
        });
        done.store(true, Ordering::SeqCst);
        caller.join().unwrap();
        assert_eq!(seen, steps.map(|(_, model)| (true, json!(model))));
    });
    assert_has(&stdout(&mut service.client(&["audit"])), &["ModelPromoted"]);
}

#[test]
fn tls_takes_only_clients_of_the_named_authority() {
    let scratch = Scratch::default();
    let [[server, server_key], [client, client_key]] = ["server", "client"].map(|name| {
        let made = rcgen::generate_simple_self_signed(["127.0.0.1".to_owned()]).unwrap();
        [("crt", made.cert.pem()), ("key", made.signing_key.serialize_pem())]
            .map(|(ending, pem)| scratch.write(&format!("{name}.{ending}"), pem).display().to_string())
    });
    let service = Service::start(&[
        "serve",
        "--tls-cert",
        &server,
        "--tls-key",
        &server_key,
        "--tls-client-ca",
        &client,
    ]);
    let succeeds =
        |flags: &[&str]| service.client(&[&["model"], flags].concat()).output().unwrap().status.success();
    assert!(succeeds(&["--ca-file", &server, "--client-cert", &client, "--client-key", &client_key]));
    assert!(
        !succeeds(&["--ca-file", &server])
            && !succeeds(&[])
            && !succeeds(&["--ca-file", &server, "--client-cert", &server, "--client-key", &server_key])
    );
}
