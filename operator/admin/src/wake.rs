//! Wakes the workloads that a quota had blocked, once an admin's command has made room.

use std::collections::BTreeSet;
use std::time::{Duration, Instant};

use k8s_openapi::api::{apps::v1 as apps, batch::v1 as batch, core::v1 as core};
use kube::Client;
use tidemark_cluster::index::Index;
use tidemark_cluster::slim::{Kind, Name, Owner, Quota};
use tidemark_controller::totals::NamespaceTotals;

use crate::read;

/// How long to wait for Kubernetes to put changed quotas in force, and how often to look.
const IN_FORCE_TIMEOUT: Duration = Duration::from_secs(10);
const POLL: Duration = Duration::from_millis(200);

/// A workload that is woken before the change is in force is refused again, and waits longer still.
pub async fn quotas_in_force(client: &Client, namespaces: &BTreeSet<Name>) -> anyhow::Result<()> {
    let started = Instant::now();
    loop {
        let mut is_behind = false;
        read::each::<core::ResourceQuota>(client, |object| {
            let quota = Quota::from(&object);
            let namespace = object.metadata.namespace.unwrap_or_default();
            is_behind |= namespaces.contains(namespace.as_str()) && quota.hard != quota.enforced;
        })
        .await?;
        // The API server's cache of the quotas lags a little too.
        tokio::time::sleep(POLL).await;
        if !is_behind || started.elapsed() > IN_FORCE_TIMEOUT {
            return Ok(());
        }
    }
}

/// The workloads in `namespaces` that lack Pods. `index` must hold the Pods, and gets the workloads.
pub async fn lacking_pods(
    client: &Client,
    index: &mut Index,
    namespaces: &BTreeSet<Name>,
) -> anyhow::Result<Vec<(Name, Owner)>> {
    read::add::<apps::ReplicaSet>(client, index).await?;
    read::add::<apps::StatefulSet>(client, index).await?;
    read::add::<apps::DaemonSet>(client, index).await?;
    read::add::<batch::Job>(client, index).await?;
    read::add::<core::ReplicationController>(client, index).await?;
    let mut workloads = Vec::new();
    for name in namespaces {
        let Some(namespace) = index.namespace(name) else { continue };
        for waiting in NamespaceTotals::of(namespace, tidemark_cluster::now(), i64::MAX).waiting {
            if Kind::named(&waiting.owner.kind).is_some() {
                workloads.push((name.clone(), waiting.owner));
            }
        }
    }
    Ok(workloads)
}
