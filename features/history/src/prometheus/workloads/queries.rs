//! The PromQL for the workloads' history. No outside text is ever placed in it.

use tidemark_features::Resource;

use crate::prometheus::queries::{CONTAINERS, container_usage};

/// A scrape that brings labels of its own renames those of kube-state-metrics.
const NAMESPACE: &str = "namespace, exported_namespace";
const POD: &str = "namespace, exported_namespace, pod, exported_pod";
const CONTAINER: &str = "namespace, exported_namespace, pod, exported_pod, container, exported_container";

/// Every series that any of the `selectors` had in the last `seconds`, with only these labels.
fn seen(labels: &str, selectors: &[&str], seconds: i64) -> String {
    let each = selectors.iter().map(|it| format!("max by ({labels}) (max_over_time({it}[{seconds}s]))"));
    each.collect::<Vec<_>>().join(" or ")
}

/// Each container's highest usage in the last five minutes.
pub fn most_used(resource: Resource) -> String {
    match resource {
        Resource::Cpu => format!("max_over_time(({})[5m:1m])", container_usage(resource)),
        Resource::Memory => seen(
            "namespace, pod, container",
            &[&format!("container_memory_working_set_bytes{CONTAINERS}")],
            300,
        ),
    }
}

pub fn declared_by_tidemark() -> String {
    seen(&format!("{NAMESPACE}, workload, resource"), &["tidemark_declared_requests"], 300)
}

/// The controllers of Pods, ReplicaSets and Jobs. The labels of a series tell which it is about.
pub fn owners(seconds: i64) -> String {
    let of = |labels: &str, metric: &str| {
        let selector = format!(r#"{metric}{{owner_is_controller!="false"}}"#);
        seen(&format!("{labels}, owner_kind, owner_name"), &[&selector], seconds)
    };
    [
        of(POD, "kube_pod_owner"),
        of(&format!("{NAMESPACE}, replicaset"), "kube_replicaset_owner"),
        of(&format!("{NAMESPACE}, job_name"), "kube_job_owner"),
    ]
    .join(" or ")
}

/// `which` is `requests` or `limits`. Native sidecars are listed with the init containers.
pub fn amounts(which: &'static str, seconds: i64) -> String {
    let selector = |kind: &str| format!(r#"kube_pod_{kind}_resource_{which}{{resource=~"cpu|memory"}}"#);
    seen(&format!("{CONTAINER}, resource"), &[&selector("container"), &selector("init_container")], seconds)
}

pub fn images(seconds: i64) -> String {
    let metrics = ["kube_pod_container_info", "kube_pod_init_container_info"];
    seen(&format!("{CONTAINER}, image_spec"), &metrics, seconds)
}

/// When each container last started, in Unix seconds.
pub fn starts(seconds: i64) -> String {
    seen("namespace, pod, container", &[&format!("container_start_time_seconds{CONTAINERS}")], seconds)
}

/// The Pods and namespaces with the label `tidemark.io/oversell`.
pub fn oversell_labels(seconds: i64) -> String {
    let of = |labels: &str, metric: &str| {
        let selector = format!(r#"{metric}{{label_tidemark_io_oversell!=""}}"#);
        seen(&format!("{labels}, label_tidemark_io_oversell"), &[&selector], seconds)
    };
    format!("{} or {}", of(POD, "kube_pod_labels"), of(NAMESPACE, "kube_namespace_labels"))
}

/// Each HPA's target workload, and each of its targets of utilization.
pub fn autoscalers(seconds: i64) -> String {
    let hpa = format!("{NAMESPACE}, horizontalpodautoscaler");
    let scaled = seen(
        &format!("{hpa}, scaletargetref_kind, scaletargetref_name"),
        &["kube_horizontalpodautoscaler_info"],
        seconds,
    );
    let targets = seen(
        &format!("{hpa}, metric_name"),
        &[r#"kube_horizontalpodautoscaler_spec_target_metric{metric_target_type="utilization"}"#],
        seconds,
    );
    format!("{scaled} or {targets}")
}
