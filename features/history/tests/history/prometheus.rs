//! The client against a real Prometheus.

use std::time::{SystemTime, UNIX_EPOCH};

use tidemark_features::Signal::{self, *};
use tidemark_features::{Reading, Slot};
use tidemark_history::prometheus::{Client, Config, ContainerId};
use tidemark_testkit::{Prometheus, Seed};

const SECONDS: i64 = 26 * 3600;

fn cluster(end: i64) -> Seed {
    let mut seed = Seed::default();
    let times = |step| (end - SECONDS - 600..=end).step_by(step);
    let shop = r#"namespace="shop",pod="a""#;
    let counters = [
        (format!(r#"usage_seconds_total{{{shop},container="app",job="one"}}"#), 2.0, 30),
        (format!(r#"usage_seconds_total{{{shop},container="app",job="two"}}"#), 2.0, 60),
        (format!(r#"usage_seconds_total{{{shop},container="slow"}}"#), 0.5, 90),
        (format!(r#"usage_seconds_total{{{shop},container="POD"}}"#), 9.0, 60),
        (format!("usage_seconds_total{{{shop}}}"), 9.0, 60),
        (format!(r#"cfs_periods_total{{{shop},container="app"}}"#), 10.0, 60),
        (format!(r#"cfs_throttled_periods_total{{{shop},container="app"}}"#), 1.0, 60),
    ];
    for (series, rate, step) in counters {
        let samples = times(step).map(|time| (time, (time - end + 2 * SECONDS) as f64 * rate));
        seed.series(&format!("container_cpu_{series}"), samples);
    }
    let memory = format!(r#"container_memory_working_set_bytes{{{shop},container="app"}}"#);
    seed.series(&memory, times(60).map(|time| (time, time as f64)));
    let ours = "tidemark_declared_requests";
    let pods = "kube_pod_container_resource_requests";
    let renamed = r#"resource="cpu",namespace="tidemark",exported_namespace="shop""#;
    let gauges = [
        (format!(r#"{ours}{{{renamed},workload="a",pod="replica-1"}}"#), 4.0),
        (format!(r#"{ours}{{{renamed},workload="a",pod="replica-2"}}"#), 4.0),
        (format!(r#"{ours}{{{renamed},workload="b",pod="replica-1"}}"#), 1.0),
        (format!(r#"{ours}{{resource="memory",namespace="shop",workload="a"}}"#), 64.0),
        (format!(r#"{pods}{{resource="cpu",{shop},container="app"}}"#), 2.0),
        (format!(r#"{pods}{{resource="cpu",namespace="batch",pod="live",container="c"}}"#), 3.0),
        (format!(r#"{pods}{{resource="cpu",namespace="batch",pod="done",container="c"}}"#), 7.0),
        (r#"kube_pod_status_phase{namespace="batch",pod="done",phase="Succeeded"}"#.into(), 1.0),
        (r#"kube_pod_status_phase{namespace="batch",pod="live",phase="Succeeded"}"#.into(), 0.0),
        (r#"requests_per_second{namespace="shop"}"#.into(), 40.0),
    ];
    for (series, value) in gauges {
        seed.series(&series, times(120).map(|time| (time, value)));
    }
    seed
}

#[track_caller]
fn assert_reads(reading: &Reading, expected: &[(Signal, f64)]) {
    for (signal, value) in expected {
        assert!(
            reading.get(*signal).is_some_and(|got| (got - value).abs() < 1e-6),
            "{signal:?}: {reading:?}"
        );
    }
}

#[tokio::test]
async fn a_real_prometheus_gives_every_slot_once_and_the_present() {
    // The samples run on into the future, so that "now" has some however slow the machine is.
    let end = (SystemTime::now().duration_since(UNIX_EPOCH).unwrap().as_secs() as i64 / 1800 + 2) * 1800;
    let Some(server) = Prometheus::start_with(&cluster(end), "", &["--query.max-samples=3000"]) else {
        return;
    };
    let client = |queries: &[(Signal, &str)]| {
        let queries = queries.iter().map(|(signal, query)| (*signal, query.to_string())).collect();
        Client::new(Config { url: server.url(), queries, ..Config::default() }).unwrap()
    };
    let start = end - SECONDS;
    let day = format!("start={start}&end={}&step=60", start + 86_340);
    let whole = format!("{}/api/v1/query_range?query=container_cpu_usage_seconds_total&{day}", server.url());
    let direct = reqwest::Client::builder().no_proxy().build().unwrap();
    assert_eq!(direct.get(whole).send().await.unwrap().status(), 422, "a whole page must be too much");

    let history =
        client(&[(Qps, "requests_per_second")]).history(start - 59, end + 59, |_| {}).await.unwrap();
    assert_eq!(history.namespaces(), ["batch", "shop"]);
    assert!(
        matches!(&history.notes()[..], [one] if one.contains("usage is unknown in `batch` for 26.0 hours"))
    );
    assert_eq!(history.samples() as i64, 7 * (SECONDS / 300 + 1));
    assert_eq!(history.span(), Some((Slot(start / 300), Slot(end / 300))));
    for row in history.rows() {
        let memory = (row.slot.unix_seconds() + 240).min(end) as f64;
        let shop = [(CpuUsage, 2.5), (MemoryUsage, memory), (CpuRequests, 5.0), (MemoryRequests, 64.0)];
        match row.namespace {
            0 => assert_reads(&row.reading, &[(CpuRequests, 3.0)]),
            _ => assert_reads(&row.reading, &[&shop[..], &[(CpuThrottled, 0.1), (Qps, 40.0)]].concat()),
        }
    }

    let current = client(&[(Qps, "requests_per_second"), (LatencyP95, "sum(")]).current().await.unwrap();
    let app = ContainerId { namespace: "shop".into(), pod: "a".into(), container: "app".into() };
    assert_eq!(current.containers.len(), 2);
    assert_reads(&current.containers[&app], &[(CpuUsage, 2.0)]);
    assert!(current.containers[&app].get(MemoryUsage).is_some());
    assert_reads(&current.namespaces["shop"], &[(CpuThrottled, 0.1), (Qps, 40.0)]);
    assert!(
        matches!(&current.warnings[..], [one] if one.contains("latency_p95") && one.contains("parse error"))
    );

    let unsummed =
        client(&[(CpuUsage, "container_cpu_usage_seconds_total")]).history(start, start + 60, |_| {}).await;
    assert!(unsummed.unwrap_err().message.contains("sum by (namespace)"));
    assert!(client(&[]).history(start - 9000, start - 8000, |_| {}).await.unwrap_err().is_empty_history());
}

/// Four hours in which `shop` always has a Pod, but for an outage of cAdvisor in the third hour and of
/// everything in the fourth. `ci` has a Pod for the first half hour. `blind` has one that is never measured
/// and requests nothing. `unused` never has one, and `later` is created after an hour.
fn cluster_with_empty_namespaces(start: i64) -> Seed {
    let mut seed = Seed::default();
    let mut gauge = |series: String, minutes: std::ops::Range<i64>, value: f64| {
        seed.series(&series, minutes.map(|minute| (start + 60 * minute, value)));
    };
    for (namespace, measured, running) in [("shop", 0..120, 0..180), ("ci", 0..30, 0..30)] {
        let container = format!(r#"namespace="{namespace}",pod="a",container="app""#);
        gauge(format!("container_memory_working_set_bytes{{{container}}}"), measured, 64.0);
        gauge(
            format!(r#"kube_pod_container_resource_requests{{{container},resource="memory"}}"#),
            running,
            128.0,
        );
    }
    gauge(r#"kube_pod_status_phase{namespace="blind",pod="a",phase="Running"}"#.into(), 0..180, 1.0);
    for namespace in ["shop", "blind", "unused"] {
        gauge(
            format!(r#"kube_namespace_status_phase{{namespace="{namespace}",phase="Active"}}"#),
            0..180,
            1.0,
        );
    }
    let renamed = r#"namespace="monitoring",exported_namespace="ci""#;
    gauge(format!(r#"kube_namespace_status_phase{{{renamed},phase="Active"}}"#), 0..180, 1.0);
    gauge(r#"kube_namespace_status_phase{namespace="later",phase="Active"}"#.into(), 60..180, 1.0);
    seed
}

#[tokio::test]
async fn a_namespace_without_pods_is_zero_and_whatever_was_not_measured_is_a_gap() {
    let now = SystemTime::now().duration_since(UNIX_EPOCH).unwrap().as_secs() as i64;
    let start = (now / 3600 - 6) * 3600;
    let Some(server) = Prometheus::start_with(&cluster_with_empty_namespaces(start), "", &[]) else { return };
    let client = Client::new(Config { url: server.url(), ..Config::default() }).unwrap();
    let end = start + 4 * 3600;
    assert_eq!(client.history(start, end, |_| {}).await.unwrap().namespaces(), ["ci", "shop"]);

    let history = client.piece_of_history(start, end).await.unwrap();
    assert_eq!(history.namespaces(), ["ci", "later", "shop", "unused"]);
    for (case, namespace, minute, usage, requests) in [
        ("with a Pod", "ci", 10, Some(64.0), Some(128.0)),
        ("with none", "ci", 60, Some(0.0), Some(0.0)),
        ("with none, and cAdvisor down", "ci", 150, None, Some(0.0)),
        ("with a Pod, and cAdvisor down", "shop", 150, None, Some(128.0)),
        ("with everything down", "ci", 210, None, None),
        ("before it exists", "later", 30, None, None),
        ("once it exists", "later", 90, Some(0.0), Some(0.0)),
    ] {
        let slot = Slot(start / 300 + minute / 5);
        let row =
            history.rows().find(|row| row.slot == slot && history.namespaces()[row.namespace] == namespace);
        let reading = row.map(|row| row.reading).unwrap_or_default();
        assert_eq!((reading.get(MemoryUsage), reading.get(MemoryRequests)), (usage, requests), "{case}");
        assert_eq!(reading.get(CpuUsage), None, "{case}: no namespace has CPU usage");
    }
}
