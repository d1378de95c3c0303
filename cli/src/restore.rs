//! `tidemark restore`

use std::time::{Duration, Instant};

use anyhow::{Context, bail};
use k8s_openapi::api::core::v1 as core;
use kube::api::{Patch, PatchParams};
use kube::{Api, Client};
use serde_json::json;
use tidemark_backtest::table::printable;
use tidemark_cluster::crd::Mode;
use tidemark_cluster::index::Index;
use tidemark_cluster::names::{ORIGINAL_REQUESTS, OVERSELL_REASON, TIDE};
use tidemark_cluster::slim::{Name, Phase, Pod};
use tidemark_cluster::write::{PodId, evict, resize};
use tidemark_cluster::{describe, has_code, oversell};
use tidemark_features::Resource;
use tidemark_policy::pod::{PodResources, Role};

use crate::args::{ClusterArgs, duration};
use crate::{cluster, output};

const POLL: Duration = Duration::from_secs(1);

#[derive(clap::Args, Debug)]
pub struct Args {
    /// Only this namespace's Pods
    namespace: Option<String>,
    /// Say what would be done, and do nothing
    #[arg(long)]
    dry_run: bool,
    /// Only resize. Leave a Pod that would have to be replaced
    #[arg(long)]
    no_replace: bool,
    /// How long to wait for each kubelet, disruption budget and replacement
    #[arg(long, value_name = "DURATION", default_value = "2m", value_parser = duration)]
    timeout: Duration,
    #[command(flatten)]
    cluster: ClusterArgs,
}

/// A Pod's declared requests, for the containers that can still use them.
fn declared(pod: &Pod) -> PodResources {
    let mut wanted = (*pod.shape.original).clone();
    for (wanted, present) in
        wanted.containers.iter_mut().zip(&pod.shape.spec.containers).filter(|(it, _)| it.role == Role::Init)
    {
        wanted.clone_from(present);
    }
    wanted
}

pub fn shrunk(index: &Index) -> impl Iterator<Item = (&Name, &Name, &Pod)> {
    let all = index
        .namespaces()
        .iter()
        .flat_map(|(namespace, held)| held.pods.iter().map(move |(name, pod)| (namespace, name, &**pod)));
    all.filter(|(.., pod)| pod.is_active() && declared(pod) != *pod.shape.spec)
}

/// Whether resizing would restart a container.
fn restarts(pod: &core::Pod, before: &PodResources, after: &PodResources) -> bool {
    let containers =
        pod.spec.iter().flat_map(|spec| spec.init_containers.iter().flatten().chain(&spec.containers));
    containers.zip(before.containers.iter().zip(&after.containers)).any(|(container, (old, new))| {
        let changes = |name: &str| {
            Resource::ALL
                .into_iter()
                .any(|r| r.name() == name && old.resources.requests[r] != new.resources.requests[r])
        };
        container
            .resize_policy
            .iter()
            .flatten()
            .any(|it| it.restart_policy != "NotRequired" && changes(&it.resource_name))
    })
}

struct Patient<'a> {
    client: &'a Client,
    namespace: &'a str,
    name: &'a str,
    pod: &'a Pod,
    args: &'a Args,
}

impl Patient<'_> {
    fn id(&self) -> PodId<'_> {
        PodId { namespace: self.namespace, name: self.name, uid: &self.pod.uid }
    }

    fn api(&self) -> Api<core::Pod> {
        Api::namespaced(self.client.clone(), self.namespace)
    }

    /// `Ok(false)` if the kubelet has no room, in which case the Pod is as it was.
    async fn resize(&self, wanted: &PodResources) -> kube::Result<bool> {
        let target = self.id();
        let started = Instant::now();
        resize(self.client, target, &self.pod.shape.spec, wanted).await?;
        loop {
            let live = self.api().get(self.name).await?;
            let (now, status) = (Pod::new(&live, &mut Default::default()), live.status.unwrap_or_default());
            let mut seen = status.container_statuses.iter().chain(&status.init_container_statuses).flatten();
            let applied = seen.all(|seen| {
                let has =
                    seen.resources.as_ref().map(|it| tidemark_cluster::slim::stated(it.requests.as_ref()));
                let asked = wanted.containers.iter().find(|it| it.name == seen.name && it.role != Role::Init);
                has.zip(asked).is_none_or(|(has, asked)| has == asked.resources.requests)
            });
            if applied && now.resize.is_none() || now.phase == Phase::Pending {
                break;
            }
            if now.resize > Some(tidemark_cluster::slim::Resize::InProgress)
                || started.elapsed() > self.args.timeout
            {
                return resize(self.client, target, wanted, &self.pod.shape.spec).await.map(|()| false);
            }
            tokio::time::sleep(POLL / 4).await;
        }
        let cleared = json!({"metadata": {"annotations": {ORIGINAL_REQUESTS: null, OVERSELL_REASON: null, TIDE: null}}});
        self.api().patch(self.name, &PatchParams::default(), &Patch::Merge(cleared)).await.map(|_| true)
    }

    async fn ready_siblings(&self, owner: &str) -> kube::Result<usize> {
        let is_ready = |pod: &&core::Pod| {
            let mut conditions = pod.status.iter().flat_map(|status| status.conditions.iter().flatten());
            pod.metadata.deletion_timestamp.is_none()
                && pod.metadata.owner_references.iter().flatten().any(|it| it.name == owner)
                && conditions.any(|it| it.type_ == "Ready" && it.status == "True")
        };
        Ok(self.api().list(&Default::default()).await?.iter().filter(is_ready).count())
    }

    /// Evicts, and waits for the replacement, so that a workload with no budget loses one Pod at a time.
    async fn replace(&self, owner: &str) -> anyhow::Result<()> {
        let failed = |error| anyhow::anyhow!(describe(&error));
        let (ready, started) = (self.ready_siblings(owner).await.map_err(failed)?, Instant::now());
        while let Err(error) = evict(self.client, self.id()).await {
            if !has_code(&error, 429) || started.elapsed() > self.args.timeout {
                return Err(failed(error));
            }
            tokio::time::sleep(POLL).await;
        }
        let started = Instant::now();
        while self.ready_siblings(owner).await.map_err(failed)? < ready {
            anyhow::ensure!(
                started.elapsed() < self.args.timeout,
                "it was evicted, but its replacement is not ready, so its siblings stay"
            );
            tokio::time::sleep(POLL).await;
        }
        Ok(())
    }

    /// What was done, in a word or two.
    async fn restore(&self, may_replace: bool) -> anyhow::Result<&'static str> {
        let Some(live) = self.api().get_opt(self.name).await.map_err(cluster::failed("reading it"))? else {
            return Ok("gone");
        };
        let wanted = declared(self.pod);
        let why_not = match restarts(&live, &self.pod.shape.spec, &wanted) {
            true => "a resize would restart it".to_owned(),
            false if self.args.dry_run => return Ok("would be resized"),
            false => match self.resize(&wanted).await {
                Ok(true) => return Ok("resized"),
                Ok(false) => "its node has no room".to_owned(),
                // A quota or a LimitRange that refuses this would refuse the replacement too.
                Err(error) if has_code(&error, 403) => bail!(describe(&error)),
                Err(error) => describe(&error),
            },
        };
        let movable = may_replace
            && !self.args.no_replace
            && !self.pod.traits.local_storage
            && !self.pod.traits.placement.do_not_evict;
        let owner = self
            .pod
            .traits
            .owner
            .as_ref()
            .filter(|_| movable)
            .with_context(|| format!("{why_not}, and it is not to be replaced"))?;
        if self.args.dry_run {
            Ok("would be replaced")
        } else {
            self.replace(&owner.name).await.map(|()| "replaced")
        }
    }
}

pub async fn run(args: Args) -> anyhow::Result<()> {
    let client = args.cluster.connect().await?;
    let mut index = cluster::read(&client, &args.cluster.tidemark_namespace).await?;
    cluster::add::<k8s_openapi::api::autoscaling::v2::HorizontalPodAutoscaler>(&client, &mut index).await?;
    if let Some(name) = args.namespace.as_deref().filter(|name| index.namespace(name).is_none()) {
        bail!("the cluster has no namespace {name:?}");
    }
    let (mut count, mut left, mut stalled) = (0, 0, Vec::new());
    for (namespace, name, pod) in shrunk(&index)
        .filter(|(namespace, ..)| args.namespace.as_deref().is_none_or(|it| it == &***namespace))
    {
        let oversold = index
            .policy_for(namespace)
            .is_some_and(|it| it.spec.oversell.enabled && index.mode(it.spec.mode) == Mode::Enforce);
        let shrinks_again = oversold && oversell::exemptions(&index, namespace, name, pod).cpu.is_none();
        let family = (namespace, &pod.traits.owner);
        let result = Patient { client: &client, namespace, name, pod, args: &args }
            .restore(!shrinks_again && !stalled.contains(&family))
            .await;
        let change = |r: Resource| {
            format!("{r} {} -> {}", pod.shape.admitted[r].spell(r), pod.shape.declared[r].spell(r))
        };
        let changes: Vec<_> = Resource::ALL
            .into_iter()
            .filter(|r| pod.shape.admitted[*r] != pod.shape.declared[*r])
            .map(change)
            .collect();
        let said =
            result.as_ref().map_or_else(|error| format!("left shrunk: {error}"), |done| (*done).to_owned());
        let hint = if shrinks_again && result.is_err() {
            ", since its replacement would be shrunk too; run `tidemark pause` first"
        } else {
            ""
        };
        output::print(
            &(printable(&format!("{namespace}/{name} ({}): {said}{hint}", changes.join(", "))) + "\n"),
        )?;
        stalled.extend(result.is_err().then_some(family));
        (count, left) = (count + 1, left + u32::from(result.is_err()));
    }
    match (count, left) {
        (0, _) => output::print("No Pod is shrunk.\n"),
        (_, 1..) if !args.dry_run => bail!("{left} of {count} Pods are still shrunk"),
        _ => Ok(()),
    }
}
