//! Keeps a UsageReport in each namespace that has a QuotaForecast. The forecast owns it, so it goes when
//! that does.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use kube::Api;
use kube::api::{Patch, PatchParams};
use serde_json::json;
use tidemark_cluster::crd::{UsageReport, UsageReportSpec, WorkloadUsage};
use tidemark_cluster::names::TIDEMARK;
use tidemark_cluster::slim::Name;
use tidemark_features::Slot;
use tidemark_plumbing::supervisor::rest;

use crate::context::Context;

/// Sizes come from a week of samples, so a report is renewed seldom.
const RENEW_AFTER: Duration = Duration::from_secs(3600);
/// How often the reports are looked over. That reads every profile, so it is not done for every sample.
const SAMPLES_BETWEEN_LOOKS: u32 = 4;
/// How long to wait after a failed write, as when the CRD is not installed.
const RETRY_AFTER: Duration = Duration::from_secs(300);
/// With the longest names, this many take 1 MiB. etcd holds 1.5 MiB in one object.
const MAX_REPORTED_CONTAINERS: usize = 2000;

/// The report that this replica last wrote in a namespace.
struct WrittenReport {
    at: Instant,
    spec: UsageReportSpec,
}

fn sized_containers(spec: &UsageReportSpec) -> usize {
    let containers = spec.workloads.iter().flat_map(|workload| &workload.containers);
    containers.filter(|container| container.cpu.is_some_and(|cpu| cpu.needed.is_some())).count()
}

/// A container that has just got its first size does not wait for the next renewal.
fn is_due(spec: &UsageReportSpec, written: Option<&WrittenReport>) -> bool {
    let Some(written) = written else { return !spec.workloads.is_empty() };
    let has_news = sized_containers(spec) > sized_containers(&written.spec);
    has_news || (written.at.elapsed() >= RENEW_AFTER && *spec != written.spec)
}

/// Where there are too many, those that were seen last are kept.
fn report_of(mut workloads: Vec<WorkloadUsage>) -> UsageReportSpec {
    let all = workloads.len();
    workloads.sort_by(|a, b| b.known_until.cmp(&a.known_until));
    let mut containers = 0;
    workloads.retain(|workload| {
        containers += workload.containers.len();
        containers <= MAX_REPORTED_CONTAINERS
    });
    workloads.sort_by(|a, b| a.name.cmp(&b.name));
    UsageReportSpec { omitted: (all - workloads.len()) as i64, workloads }
}

/// Each namespace that has a QuotaForecast, with its own UID and the forecast's.
fn namespaces_with_forecast(context: &Context) -> Vec<(Name, String, String)> {
    let index = context.index.read();
    let all = index.namespaces().iter().filter_map(|(name, namespace)| {
        let meta = namespace.meta.as_ref().filter(|meta| !meta.terminating)?;
        Some((name.clone(), meta.uid.clone(), namespace.forecast()?.uid.clone()))
    });
    all.collect()
}

/// `written` is keyed by the UID of the forecast. Returns whether every write succeeded.
async fn write_due(context: &Context, term: u64, written: &mut HashMap<String, WrittenReport>) -> bool {
    let snapshot = context.state.snapshot();
    let now = Slot::containing(tidemark_cluster::now() * 1000);
    let parameters = PatchParams::apply(TIDEMARK).force();
    let mut earlier = std::mem::take(written);
    let mut last_error = None;
    for (name, namespace_uid, forecast_uid) in namespaces_with_forecast(context) {
        let Some(sections) = snapshot.sections(&name, &namespace_uid) else { continue };
        let workloads =
            sections.profiles.0.iter().map(|(name, profile)| WorkloadUsage::new(name, profile, now));
        let spec = report_of(workloads.collect());
        let mut report = earlier.remove(&forecast_uid);
        if is_due(&spec, report.as_ref()) {
            let api_version = "tidemark.io/v1alpha1";
            let owner = json!({"apiVersion": api_version, "kind": "QuotaForecast", "name": TIDEMARK, "uid": forecast_uid});
            let patch = Patch::Apply(json!({
                "apiVersion": api_version,
                "kind": "UsageReport",
                "metadata": {"name": TIDEMARK, "ownerReferences": [owner]},
                "spec": spec,
            }));
            let api = Api::<UsageReport>::namespaced(context.client.clone(), &name);
            match context.leadership.write(term, api.patch(TIDEMARK, &parameters, &patch)).await {
                Ok(Ok(_)) => report = Some(WrittenReport { at: Instant::now(), spec }),
                Ok(Err(error)) => last_error = Some((name, error)),
                // This replica no longer leads.
                Err(_) => return true,
            }
        }
        if let Some(report) = report {
            written.insert(forecast_uid, report);
        }
        tokio::task::yield_now().await;
    }
    if let Some((name, error)) = &last_error {
        let error = tidemark_cluster::describe(error);
        tracing::warn!("writing the UsageReport of {name}: {error}; check that chart/crds is applied");
    }
    last_error.is_none()
}

pub(crate) async fn run(context: Context) {
    let mut written = HashMap::new();
    loop {
        let succeeded = match context.writable() {
            Some(term) => write_due(&context, term, &mut written).await,
            None => true,
        };
        rest(if succeeded { SAMPLES_BETWEEN_LOOKS * context.settings.sample_interval } else { RETRY_AFTER })
            .await;
    }
}

#[cfg(test)]
mod tests {
    use tidemark_cluster::crd::{ContainerUsage, ResourceUsage};

    use super::*;

    fn workload(number: usize, needed: Option<f64>) -> WorkloadUsage {
        let cpu = Some(ResourceUsage { needed, ..Default::default() });
        let container = ContainerUsage { cpu, ..Default::default() };
        WorkloadUsage {
            name: number.to_string(),
            known_until: format!("{number:04}"),
            containers: vec![container],
        }
    }

    #[test]
    fn within_the_hour_only_a_first_size_is_written() {
        let report = |needed| report_of(vec![workload(0, needed)]);
        let written = |needed| WrittenReport { at: Instant::now(), spec: report(needed) };
        assert!(is_due(&report(None), None));
        assert!(is_due(&report(Some(1.0)), Some(&written(None))));
        assert!(!is_due(&report(Some(2.0)), Some(&written(Some(1.0)))));
    }

    #[test]
    fn a_report_that_is_too_large_drops_the_workloads_that_were_seen_longest_ago() {
        let report = report_of((0..MAX_REPORTED_CONTAINERS + 2).map(|n| workload(n, None)).collect());
        assert_eq!(report.omitted, 2);
        assert!(report.workloads.iter().all(|workload| workload.known_until.as_str() >= "0002"));
    }
}
