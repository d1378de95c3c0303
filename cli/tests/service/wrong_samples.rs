//! Samples with a wrong time or a wrong size, and `tidemark forget`.

use serde_json::{Value, json};
use tidemark_backtest::tenants::START;
use tidemark_e2e::Scratch;

use crate::common::*;

const DAY: i64 = 288;

/// Sends so many cores for each of these slots after `START`.
fn observe(service: &Service, namespace: &str, slots: std::ops::Range<i64>, usage: f64) {
    let sample = |slot: i64| json!({"namespace": namespace, "timestamp": (START + slot).to_string(), "cpuUsage": usage});
    assert_eq!(service.post("/v1/observe", &json!({"samples": Value::from_iter(slots.map(sample))})).0, 200);
}

fn bound(service: &Service, namespace: &str) -> f64 {
    service.post("/v1/predict", &json!({"namespace": namespace})).1["cpu"]["bound"].as_f64().unwrap()
}

#[test]
fn an_admin_can_forget_a_span_or_a_namespace_and_it_stays_forgotten() {
    let scratch = Scratch::default();
    let data = scratch.path().join("data");
    let serve = || Service::start(&["serve", "--data", data.to_str().unwrap()]);
    let service = serve();
    for namespace in ["shop", "blog"] {
        observe(&service, namespace, 0..2 * DAY, 1.0);
    }
    // This lasts too long to be taken for one wild sample.
    observe(&service, "shop", 2 * DAY..2 * DAY + 6, 1000.0);
    observe(&service, "shop", 2 * DAY + 6..2 * DAY + 8, 1.0);
    assert!(bound(&service, "shop") > 10.0);

    let from = (START + 2 * DAY).to_string();
    let to = (START + 2 * DAY + 5).to_string();
    stdout(&mut service.client(&["forget", "shop", "--from", &from, "--to", &to]));
    assert_has(&stdout(&mut service.client(&["forget", "blog", "--all"])), &["no samples any more"]);
    assert_eq!(said(service.client(&["forget", "nobody", "--all"]).output().unwrap()).0, 1);
    assert_eq!(said(service.client(&["forget", "shop"]).output().unwrap()).0, 2);
    assert_has(&stdout(&mut service.client(&["audit", "shop"])), &["SamplesForgotten"]);
    service.stop();

    let service = serve();
    assert!(bound(&service, "shop") < 1.5);
    service.stop();
    let export = scratch.path().join("history.csv");
    stdout(tidemark(["store", "export"]).arg(&export).arg("--data").arg(&data));
    let history = std::fs::read_to_string(export).unwrap();
    assert!(history.contains("shop") && !history.contains("blog") && !history.contains(",1000"));
}

#[test]
fn a_row_dated_in_the_future_changes_no_backtest_and_is_noted() {
    let scratch = Scratch::default();
    let rows: String = (0..4 * DAY).map(|slot| format!("{},shop,1,4\n", START + slot)).collect();
    let clean = format!("timestamp,namespace,cpu_usage,cpu_requests\n{rows}");
    let backtest = |text: &str| {
        let output =
            tidemark(["backtest", "--json"]).arg(scratch.write("history.csv", text)).output().unwrap();
        let figures: Value = serde_json::from_slice(&output.stdout).unwrap();
        (figures["cpu"].clone(), said(output).1)
    };
    let (figures, notes) = backtest(&format!("{clean}2062-01-05T00:00:00Z,shop,1,4\n"));
    assert_eq!(figures, backtest(&clean).0);
    assert_has(&notes, &["2062"]);
}
