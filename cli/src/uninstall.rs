//! `tidemark uninstall`

use std::time::Duration;

use anyhow::bail;
use k8s_openapi::api::admissionregistration::v1::MutatingWebhookConfiguration;
use k8s_openapi::api::apps::v1::{DaemonSet, Deployment, StatefulSet};
use k8s_openapi::api::coordination::v1::Lease;
use k8s_openapi::api::core::v1::{Node, Pod, Secret};
use kube::api::{DeleteParams, ListParams, Patch, PatchParams};
use kube::{Api, Client, ResourceExt};
use serde_json::json;
use tidemark_cluster::crd::{NodePolicy, QuotaPolicy};
use tidemark_cluster::index::Index;
use tidemark_cluster::names::{ALLOCATABLE, REPLICAS, TAINTS, TIDEMARK, WEBHOOK};
use tidemark_cluster::write::set_taints;
use tidemark_controller::quota::steps::{self, Step, deleted};
use tidemark_features::Resource;

use crate::args::ClusterArgs;
use crate::cluster::{self, failed};
use crate::{output, pause, restore};

pub const OPERATOR: &str = "app.kubernetes.io/name=tidemark,app.kubernetes.io/component=operator";
const AGENT: &str = "app.kubernetes.io/name=tidemark,app.kubernetes.io/component=agent";
/// In half seconds.
const PATIENCE: u32 = 120;
const LISTED: usize = 50;

#[derive(clap::Args, Debug)]
pub struct Args {
    /// Go on although some Pods would not fit at their declared requests
    #[arg(long)]
    force: bool,
    /// Say what would be done, and do nothing
    #[arg(long)]
    dry_run: bool,
    #[command(flatten)]
    cluster: ClusterArgs,
}

struct Remover<'a> {
    client: &'a Client,
    namespace: &'a str,
    dry_run: bool,
}

impl Remover<'_> {
    /// Says `what`, unless `action` finds nothing to do.
    async fn act(
        &self,
        what: String,
        action: impl Future<Output = kube::Result<bool>>,
    ) -> anyhow::Result<()> {
        match self.dry_run {
            true => output::print(&format!("would {what}\n")),
            false if action.await.map_err(failed(format!("cannot {what}")))? => {
                output::print(&format!("done: {what}\n"))
            }
            false => Ok(()),
        }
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

    /// A running operator would put back what is removed. An agent lifts its throttles as it stops.
    async fn stop(&self) -> anyhow::Result<()> {
        let [operator, agent] = [OPERATOR, AGENT].map(|selector| ListParams::default().labels(selector));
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
        for _ in (0..PATIENCE).take_while(|_| !self.dry_run) {
            if self
                .own::<Pod>()
                .list(&operator)
                .await
                .map_err(failed("waiting for the operator to stop"))?
                .items
                .is_empty()
            {
                break;
            }
            tokio::time::sleep(Duration::from_millis(500)).await;
        }
        Ok(())
    }

    /// Whether an operator still renews the Lease.
    async fn is_running(&self) -> anyhow::Result<bool> {
        let renewed = async || {
            let lease = self.own::<Lease>().get_opt(TIDEMARK).await.map_err(failed("reading the Lease"))?;
            anyhow::Ok(
                lease
                    .and_then(|it| it.spec)
                    .filter(|it| it.holder_identity.as_ref().is_some_and(|holder| !holder.is_empty())),
            )
        };
        let Some(before) = renewed().await? else { return Ok(false) };
        tokio::time::sleep(
            Duration::from_secs(before.lease_duration_seconds.unwrap_or(15).clamp(3, 60) as u64) / 3,
        )
        .await;
        Ok(renewed().await?.is_some_and(|after| after.renew_time != before.renew_time))
    }

    async fn namespaces(&self, index: &Index) -> anyhow::Result<()> {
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

    async fn nodes(&self, index: &Index) -> anyhow::Result<()> {
        let api = Api::<Node>::all(self.client.clone());
        for (name, node) in index.nodes() {
            if TAINTS.iter().any(|key| node.taint(key).is_some()) {
                self.act(format!("untaint the node {name}"), async {
                    set_taints(self.client, name, &[]).await.map(|()| true)
                })
                .await?;
            }
            if node.annotations.contains_key(ALLOCATABLE) {
                let real: std::collections::HashMap<_, _> =
                    Resource::ALL.map(|r| (r.name(), node.real()[r].spell(r))).into();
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

pub async fn run(args: Args) -> anyhow::Result<()> {
    let (client, namespace) = (args.cluster.connect().await?, args.cluster.tidemark_namespace.as_str());
    let before = cluster::read(&client, namespace).await?;
    if let Some(short) = cluster::shortfall(&before).filter(|_| !args.force) {
        bail!(
            "without Tidemark, {short} would not fit on the nodes, so Pods would stay Pending at their next rollout; add nodes or lower requests, or pass --force"
        );
    }
    let remover = Remover { client: &client, namespace, dry_run: args.dry_run };
    let installed = before.namespace(namespace).is_some() && !args.dry_run;
    if installed {
        pause::annotate(&client, namespace, Some("uninstall".into())).await.map_err(failed("pausing"))?;
    }
    remover.stop().await?;
    let running = installed && remover.is_running().await?;
    remover.delete(Api::<MutatingWebhookConfiguration>::all(client.clone()), WEBHOOK).await?;
    for name in before.policies().keys() {
        remover.delete(Api::<QuotaPolicy>::all(client.clone()), name).await?;
    }
    for name in before.node_policies().keys() {
        remover.delete(Api::<NodePolicy>::all(client.clone()), name).await?;
    }
    let index = cluster::read(&client, namespace).await?;
    remover.namespaces(&index).await?;
    remover.nodes(&index).await?;
    if running {
        output::tell(
            "note: an operator is still running, with no policy to act on. Stop it, and run this again to remove its Leases and Secrets",
        );
    } else {
        for name in [TIDEMARK, REPLICAS] {
            remover.delete(remover.own::<Lease>(), name).await?;
        }
        for name in [WEBHOOK, REPLICAS] {
            remover.delete(remover.own::<Secret>(), name).await?;
        }
    }
    if installed {
        pause::annotate(&client, namespace, None).await.map_err(failed("clearing the pause"))?;
    }
    let shrunk: Vec<_> =
        restore::shrunk(&index).map(|(namespace, name, _)| format!("  {namespace}/{name}\n")).collect();
    let more =
        if shrunk.len() > LISTED { "  and more; `tidemark restore --dry-run` lists them all\n" } else { "" };
    output::print(&match shrunk.len() {
        0 => "No Pod is shrunk.\n".to_owned(),
        count => format!(
            "{count} Pods are still shrunk, until their next rollout or `tidemark restore`:\n{}{more}",
            shrunk[..count.min(LISTED)].concat()
        ),
    })
}
