//! Stops and starts all of Tidemark's writes, by an annotation on Tidemark's own namespace.

use std::collections::BTreeSet;
use std::time::{Duration, Instant};

use k8s_openapi::api::core::v1::Namespace;
use kube::api::{Patch, PatchParams};
use kube::{Api, Client};
use serde_json::json;
use tidemark_cluster::crd::{Mode, QuotaForecast};
use tidemark_cluster::names::{ADMIN_ACTIONS, PAUSED};
use tidemark_controller::quota::steps::{self, Step};
use tidemark_controller::quota::wake::wake;

use crate::read::{self, failed};
use crate::wake::{lacking_pods, quotas_in_force};

/// How long to wait for a leader to show that it has paused, and how often to look. There may be no leader.
const PAUSE_TIMEOUT: Duration = Duration::from_secs(5);
const POLL: Duration = Duration::from_millis(200);

async fn annotate(client: &Client, namespace: &str, value: Option<&str>) -> kube::Result<()> {
    let patch = Patch::Merge(json!({"metadata": {"annotations": {PAUSED: value}}}));
    Api::<Namespace>::all(client.clone()).patch(namespace, &PatchParams::default(), &patch).await?;
    Ok(())
}

/// Makes every policy act as Observe. `note` is the annotation's value, which only people read.
pub async fn pause(client: &Client, namespace: &str, note: &str) -> kube::Result<()> {
    annotate(client, namespace, Some(note)).await
}

pub async fn resume(client: &Client, namespace: &str) -> kube::Result<()> {
    annotate(client, namespace, None).await
}

/// Takes the pause, and the record of what admins have done, off Tidemark's namespace.
pub(crate) async fn remove_annotations(client: &Client, namespace: &str) -> kube::Result<()> {
    let patch = Patch::Merge(json!({"metadata": {"annotations": {PAUSED: null, ADMIN_ACTIONS: null}}}));
    Api::<Namespace>::all(client.clone()).patch(namespace, &PatchParams::default(), &patch).await?;
    Ok(())
}

/// Until the operator has seen the pause, it would refuse or undo an edit of a quota.
async fn pause_is_seen(client: &Client) -> anyhow::Result<()> {
    let started = Instant::now();
    loop {
        let mut enforcing = false;
        read::each::<QuotaForecast>(client, |forecast| {
            enforcing |= forecast.status.is_some_and(|status| status.mode == Mode::Enforce);
        })
        .await?;
        if !enforcing || started.elapsed() > PAUSE_TIMEOUT {
            return Ok(());
        }
        tokio::time::sleep(POLL).await;
    }
}

#[derive(Debug, Default)]
pub struct Released {
    pub quotas: usize,
    pub workloads: usize,
    /// What could not be done. The rest was done all the same.
    pub failures: Vec<anyhow::Error>,
}

/// After a pause, opens each managed quota to its `max` or its value before adoption, and wakes the workloads
/// that lack Pods. Passes each step to `report` once it is done.
pub async fn release(
    client: &Client,
    own_namespace: &str,
    report: &dyn Fn(&str) -> anyhow::Result<()>,
) -> anyhow::Result<Released> {
    pause_is_seen(client).await?;
    let mut index = read::index(client, own_namespace).await?;
    let mut released = Released::default();
    let mut managed = BTreeSet::new();
    for (name, namespace) in index.namespaces() {
        let terms = index.policy_for(name).and_then(|policy| policy.terms.as_ref().ok());
        let stated_max = terms.map(|terms| terms.limits(name).max).unwrap_or_default();
        for step in steps::open(namespace, stated_max) {
            let Step::Write { name: quota, change: Some(change), .. } = &step else { continue };
            let what = format!("open the ResourceQuota {name}/{quota} to {}", change.message);
            match step.take(client, name).await {
                Ok(true) => {
                    report(&what)?;
                    released.quotas += 1;
                    managed.insert(name.clone());
                }
                Ok(false) => released
                    .failures
                    .push(anyhow::anyhow!("cannot {what}: it has just been changed; run this again")),
                Err(error) => released.failures.push(failed(format!("cannot {what}"))(error)),
            }
        }
    }
    quotas_in_force(client, &managed).await?;
    for (namespace, workload) in lacking_pods(client, &mut index, &managed).await? {
        let what = format!("wake {workload} in {namespace}");
        match wake(client, &namespace, &workload).await {
            Ok(true) => {
                report(&what)?;
                released.workloads += 1;
            }
            Ok(false) => {}
            Err(error) => released.failures.push(failed(format!("cannot {what}"))(error)),
        }
    }
    Ok(released)
}
