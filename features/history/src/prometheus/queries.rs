//! The PromQL for each signal. No outside text is ever placed in it.

use std::collections::BTreeMap;

use tidemark_features::{Resource, Signal};

/// An empty `container` is the Pod's total, and `POD` its sandbox.
pub const CONTAINERS: &str = r#"{container!="",container!="POD",namespace!="",pod!=""}"#;

/// A series for each container. Restarts and double scrapes repeat series, hence `max`.
pub fn container_usage(resource: Resource) -> String {
    let each = |series: String| format!("max by (namespace, pod, container) ({series})");
    let rate = |window| each(format!("rate(container_cpu_usage_seconds_total{CONTAINERS}[{window}])"));
    match resource {
        // One minute holds two samples only when scrapes are 30 s apart or less.
        Resource::Cpu => format!("{} or {}", rate("1m"), rate("3m")),
        Resource::Memory => each(format!("container_memory_working_set_bytes{CONTAINERS}")),
    }
}

/// Gives a total its `namespace` back, where a scrape had renamed the label.
fn renamed(series: &str) -> String {
    let total = format!("sum by (exported_namespace) ({series})");
    format!(r#"sum by (namespace) (label_replace({total}, "namespace", "$1", "exported_namespace", "(.+)"))"#)
}

/// Tidemark's own metric comes first: once Pods are shrunk, kube-state-metrics sees admitted
/// requests, not declared ones. Replicas of either repeat each series, hence `max`.
fn declared_requests(resource: Resource) -> String {
    let name = ["cpu", "memory"][resource as usize];
    let ours = |namespace: &str, matcher: &str| {
        format!(
            r#"max by ({namespace}, workload) (tidemark_declared_requests{{resource="{name}",{matcher}}})"#
        )
    };
    let of_pods = |pod: &str, matcher: &str| {
        let requests = format!(r#"kube_pod_container_resource_requests{{resource="{name}",{matcher}}}"#);
        let finished = r#"kube_pod_status_phase{phase=~"Succeeded|Failed"} == 1"#;
        format!("max by ({pod}, container) ({requests}) unless on ({pod}) ({finished})")
    };
    let plain = r#"exported_namespace="""#;
    let exported = r#"exported_namespace!="""#;
    [
        renamed(&ours("exported_namespace", exported)),
        format!("sum by (namespace) ({})", ours("namespace", plain)),
        format!("sum by (namespace) ({})", of_pods("namespace, pod", plain)),
        renamed(&of_pods("exported_namespace, exported_pod", r#"exported_pod!="""#)),
        renamed(&of_pods("exported_namespace, pod", r#"exported_namespace!="",exported_pod="""#)),
    ]
    .join(" or ")
}

/// A series for each namespace that kube-state-metrics knows, while it knows of no unfinished Pod there.
pub fn empty_namespaces() -> String {
    let by_namespace = |metric: &str, phases: &str| {
        let series = |matcher| format!(r#"{metric}{{phase=~"{phases}",exported_namespace{matcher}""}} == 1"#);
        format!("sum by (namespace) ({}) or {}", series("="), renamed(&series("!=")))
    };
    let existing = by_namespace("kube_namespace_status_phase", "Active");
    let with_pods = by_namespace("kube_pod_status_phase", "Pending|Running|Unknown");
    format!("({existing}) unless on (namespace) ({with_pods})")
}

const THROTTLED_PERIODS: &str = "container_cpu_cfs_throttled_periods_total";
const ALL_PERIODS: &str = "container_cpu_cfs_periods_total";

fn container_rate(metric: &str) -> String {
    format!("max by (namespace, pod, container) (rate({metric}{CONTAINERS}[3m]))")
}

fn throttled_share() -> String {
    let periods = |metric| format!("sum by (namespace) ({})", container_rate(metric));
    format!("{} / ({} > 0)", periods(THROTTLED_PERIODS), periods(ALL_PERIODS))
}

/// The share of CPU periods that were throttled, for each container where any were.
pub fn container_throttled() -> String {
    format!("({} > 0) / {}", container_rate(THROTTLED_PERIODS), container_rate(ALL_PERIODS))
}

/// The signs that a container is short of CPU. Only a kubelet with pressure stall information has the second.
/// Calm containers are left out, which keeps the answers small.
pub fn container_distress() -> [(Signal, String); 2] {
    [
        (Signal::CpuThrottled, container_throttled()),
        (
            Signal::CpuPressure,
            format!("{} > 0.01", container_rate("container_pressure_cpu_waiting_seconds_total")),
        ),
    ]
}

/// A query for each signal, giving a series for each namespace. An empty override turns one off.
pub fn with_overrides(overrides: &BTreeMap<Signal, String>) -> BTreeMap<Signal, String> {
    let mut queries = BTreeMap::from([(Signal::CpuThrottled, throttled_share())]);
    for resource in Resource::ALL {
        queries
            .insert(Signal::usage(resource), format!("sum by (namespace) ({})", container_usage(resource)));
        queries.insert(Signal::requests(resource), declared_requests(resource));
    }
    queries.extend(overrides.clone());
    queries.retain(|_, query| !query.trim().is_empty());
    queries
}
