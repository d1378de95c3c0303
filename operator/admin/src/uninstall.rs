//! Undoes everything that Tidemark has done to a cluster, except to shrunk Pods.

use std::collections::{BTreeSet, HashMap};
use std::time::{Duration, Instant};

use anyhow::bail;
use k8s_openapi::api::admissionregistration::v1::{
    MutatingWebhookConfiguration, ValidatingWebhookConfiguration,
};
use k8s_openapi::api::apps::v1::{DaemonSet, Deployment, StatefulSet};
use k8s_openapi::api::coordination::v1::Lease;
use k8s_openapi::api::core::v1::{Node, Pod, Secret};
use kube::api::{DeleteParams, ListParams, Patch, PatchParams};
use kube::{Api, Client, ResourceExt};
use serde_json::json;
use tidemark_cluster::crd::{NodePolicy, QuotaPolicy};
use tidemark_cluster::index::Index;
use tidemark_cluster::names::{
    AGENT_SELECTOR, ALLOCATABLE, OPERATOR_SELECTOR, REPLICAS, TAINTS, TIDEMARK, WEBHOOK,
};
use tidemark_cluster::write::set_taints;
use tidemark_controller::quota::steps::{self, Step, deleted};
use tidemark_controller::quota::wake::wake;
use tidemark_features::Resource;

use crate::read::{self, failed};
use crate::wake::{lacking_pods, quotas_in_force};
use crate::{pause, restore};

/// How long to wait for the operator's Pods to go, and how often to look.
const STOP_TIMEOUT: Duration = Duration::from_secs(60);
const STOP_POLL: Duration = Duration::from_millis(500);

#[derive(Clone, Copy, Debug)]
pub struct UninstallOptions {
    /// Goes on although some Pods would not fit at their declared requests.
    pub force: bool,
    pub dry_run: bool,
    /// For a read-only install, which has touched nothing else and may not.
    pub own_objects_only: bool,
}

/// What an uninstall could not remove.
#[derive(Debug)]
pub struct Leftovers {
    /// Whether an operator outside the chart still runs. Its Leases and Secrets are then kept.
    pub running_operator: bool,
    /// Each Pod that is still shrunk, as `namespace/name`.
    pub shrunk_pods: Vec<String>,
    /// The nodes that a newer Tidemark has oversold, and that keep its annotation.
    pub newer_nodes: Vec<String>,
}

impl Leftovers {
    fn new(index: &Index, running_operator: bool) -> Self {
        let shrunk = restore::shrunk_pods(index);
        let shrunk_pods = shrunk.iter().map(|pod| format!("{}/{}", pod.namespace, pod.name)).collect();
        let newer = index.nodes().iter().filter(|(_, node)| node.newer_format);
        let newer_nodes = newer.map(|(name, _)| name.to_string()).collect();
        Self { running_operator, shrunk_pods, newer_nodes }
    }
}

struct Uninstaller<'a> {
    client: &'a Client,
    namespace: &'a str,
    dry_run: bool,
    report: &'a dyn Fn(&str) -> anyhow::Result<()>,
}

impl Uninstaller<'_> {
    /// Runs an action, which returns whether there was anything to do, and reports it as `what` if there
    /// was. A dry run only reports it.
    async fn act(
        &self,
        what: String,
        action: impl Future<Output = kube::Result<bool>>,
    ) -> anyhow::Result<()> {
        if self.dry_run || action.await.map_err(failed(format!("cannot {what}")))? {
            (self.report)(&what)?;
        }
        Ok(())
    }

    async fn delete<K>(&self, api: Api<K>, name: &str) -> anyhow::Result<()>
    where
        K: kube::Resource<DynamicType = ()> + Clone + std::fmt::Debug + serde::de::DeserializeOwned,
    {
        self.act(format!("delete the {} {name}", K::kind(&())), async {
            deleted(api.delete(name, &DeleteParams::default()).await)
        })
        .await
    }

    fn own<K: kube::Resource<DynamicType = (), Scope = k8s_openapi::NamespaceResourceScope>>(
        &self,
    ) -> Api<K> {
        Api::namespaced(self.client.clone(), self.namespace)
    }

    /// Stops the operator and the agents. A running operator would put back what is removed. An agent lifts its throttles as it stops.
    async fn stop_workloads(&self) -> anyhow::Result<()> {
        let operator = ListParams::default().labels(OPERATOR_SELECTOR);
        let agent = ListParams::default().labels(AGENT_SELECTOR);
        for deployment in
            self.own::<Deployment>().list(&operator).await.map_err(failed("looking for the operator"))?
        {
            self.delete(self.own::<Deployment>(), &deployment.name_any()).await?;
        }
        for set in
            self.own::<StatefulSet>().list(&operator).await.map_err(failed("looking for the operator"))?
        {
            self.delete(self.own::<StatefulSet>(), &set.name_any()).await?;
        }
        for daemons in self.own::<DaemonSet>().list(&agent).await.map_err(failed("looking for the agent"))? {
            self.delete(self.own::<DaemonSet>(), &daemons.name_any()).await?;
        }
        let started = Instant::now();
        while !self.dry_run && started.elapsed() < STOP_TIMEOUT {
            let pods = self
                .own::<Pod>()
                .list(&operator)
                .await
                .map_err(failed("waiting for the operator to stop"))?;
            if pods.items.is_empty() {
                break;
            }
            tokio::time::sleep(STOP_POLL).await;
        }
        Ok(())
    }

    /// Whether an operator still renews the Lease.
    async fn operator_is_running(&self) -> anyhow::Result<bool> {
        let renewed = async || {
            let lease = self.own::<Lease>().get_opt(TIDEMARK).await.map_err(failed("reading the Lease"))?;
            anyhow::Ok(
                lease
                    .and_then(|it| it.spec)
                    .filter(|it| it.holder_identity.as_ref().is_some_and(|holder| !holder.is_empty())),
            )
        };
        let Some(before) = renewed().await? else { return Ok(false) };
        // A leader renews several times in a third of the Lease's duration.
        let duration = Duration::from_secs(before.lease_duration_seconds.unwrap_or(15).clamp(3, 60) as u64);
        tokio::time::sleep(duration / 3).await;
        Ok(renewed().await?.is_some_and(|after| after.renew_time != before.renew_time))
    }

    async fn delete_policies(&self, index: &Index) -> anyhow::Result<()> {
        for name in index.policies().keys() {
            self.delete(Api::<QuotaPolicy>::all(self.client.clone()), name).await?;
        }
        for name in index.node_policies().keys() {
            self.delete(Api::<NodePolicy>::all(self.client.clone()), name).await?;
        }
        Ok(())
    }

    async fn delete_leases_and_secrets(&self) -> anyhow::Result<()> {
        for name in [TIDEMARK, REPLICAS] {
            self.delete(self.own::<Lease>(), name).await?;
        }
        for name in [WEBHOOK, REPLICAS] {
            self.delete(self.own::<Secret>(), name).await?;
        }
        Ok(())
    }

    async fn remove_own_objects(&self, index: &Index) -> anyhow::Result<Leftovers> {
        self.stop_workloads().await?;
        let running_operator = !self.dry_run && self.operator_is_running().await?;
        self.delete_policies(index).await?;
        for (name, _) in index.namespaces().iter().filter(|(_, namespace)| namespace.forecast().is_some()) {
            let what = format!("delete the QuotaForecast {name}/{TIDEMARK}");
            self.act(what, Step::DropForecast.take(self.client, name)).await?;
        }
        if !running_operator {
            self.delete_leases_and_secrets().await?;
        }
        Ok(Leftovers::new(index, running_operator))
    }

    async fn release_namespaces(&self, index: &Index) -> anyhow::Result<()> {
        for (name, namespace) in index.namespaces() {
            for step in steps::leave(namespace, None)
                .into_iter()
                .chain(namespace.forecast().map(|_| Step::DropForecast))
            {
                let what = match &step {
                    Step::Write { name: quota, .. } => {
                        format!("give the ResourceQuota {name}/{quota} its original values")
                    }
                    Step::Delete { name: quota, .. } => format!("delete the ResourceQuota {name}/{quota}"),
                    Step::Defaults(_) => format!("delete the LimitRange {name}/{TIDEMARK}"),
                    Step::DropForecast => format!("delete the QuotaForecast {name}/{TIDEMARK}"),
                };
                self.act(what, step.take(self.client, name)).await?;
            }
        }
        Ok(())
    }

    /// Wakes the workloads that lack Pods, wherever Tidemark held a quota `before`.
    async fn wake_blocked(&self, before: &Index, index: &mut Index) -> anyhow::Result<()> {
        let held =
            before.namespaces().iter().filter(|(_, namespace)| !steps::leave(namespace, None).is_empty());
        let namespaces: BTreeSet<_> = held.map(|(name, _)| name.clone()).collect();
        if namespaces.is_empty() {
            return Ok(());
        }
        quotas_in_force(self.client, &namespaces).await?;
        for (namespace, workload) in lacking_pods(self.client, index, &namespaces).await? {
            self.act(format!("wake {workload} in {namespace}"), wake(self.client, &namespace, &workload))
                .await?;
        }
        Ok(())
    }

    async fn release_nodes(&self, index: &Index) -> anyhow::Result<()> {
        let api = Api::<Node>::all(self.client.clone());
        for (name, node) in index.nodes() {
            if TAINTS.iter().any(|key| node.taint(key).is_some()) {
                self.act(format!("untaint the node {name}"), async {
                    set_taints(self.client, name, &[]).await.map(|()| true)
                })
                .await?;
            }
            if node.annotations.contains_key(ALLOCATABLE) && !node.newer_format {
                let real: HashMap<_, _> = Resource::ALL.map(|r| (r.name(), node.real()[r].spell(r))).into();
                let patch = Patch::Merge(
                    json!({"metadata": {"annotations": {ALLOCATABLE: null}}, "status": {"allocatable": real}}),
                );
                let restored =
                    async { api.patch_status(name, &PatchParams::default(), &patch).await.map(|_| true) };
                self.act(format!("give the node {name} its true allocatable"), restored).await?;
            }
        }
        Ok(())
    }
}

/// Passes each step to `report` once it is done, in words such as "delete the Lease tidemark".
/// `namespace` is Tidemark's own.
pub async fn uninstall(
    client: &Client,
    namespace: &str,
    options: UninstallOptions,
    report: &dyn Fn(&str) -> anyhow::Result<()>,
) -> anyhow::Result<Leftovers> {
    let before = read::index(client, namespace).await?;
    let uninstaller = Uninstaller { client, namespace, dry_run: options.dry_run, report };
    if options.own_objects_only {
        return uninstaller.remove_own_objects(&before).await;
    }
    if let Some(short) = read::shortfall(&before)
        && !options.force
    {
        bail!(
            "without Tidemark, {short} would not fit on the nodes, so Pods would stay Pending at their next \
             rollout; add nodes or lower requests, or pass --force"
        );
    }
    let pauses = before.namespace(namespace).is_some() && !options.dry_run;
    if pauses {
        pause::pause(client, namespace, "uninstall").await.map_err(failed("pausing"))?;
    }
    uninstaller.stop_workloads().await?;
    let running_operator = pauses && uninstaller.operator_is_running().await?;
    uninstaller.delete(Api::<MutatingWebhookConfiguration>::all(client.clone()), WEBHOOK).await?;
    uninstaller.delete(Api::<ValidatingWebhookConfiguration>::all(client.clone()), WEBHOOK).await?;
    uninstaller.delete_policies(&before).await?;

    let mut index = read::index(client, namespace).await?;
    uninstaller.release_namespaces(&index).await?;
    uninstaller.release_nodes(&index).await?;
    uninstaller.wake_blocked(&before, &mut index).await?;
    if !running_operator {
        uninstaller.delete_leases_and_secrets().await?;
    }
    if pauses {
        pause::remove_annotations(client, namespace).await.map_err(failed("clearing the pause"))?;
    }
    Ok(Leftovers::new(&index, running_operator))
}
