//! Carries out the guard's plan.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use futures::{FutureExt, StreamExt};
use k8s_openapi::api::core::v1::{Node, Pod};
use kube::api::{Patch, PatchParams};
use kube::{Api, Client};
use serde_json::json;
use tidemark_cluster::crd::NodePolicy;
use tidemark_cluster::events::{Note, Subject};
use tidemark_cluster::names::{TAINT_RELIEVING, TAINTS, TIDEMARK};
use tidemark_cluster::slim::Name;
use tidemark_cluster::{describe, has_code};
use tidemark_policy::node::relief::Spared;
use tidemark_predictor::audit::Record;

use super::guard::Plan;
use super::metrics::Metrics;
use super::relief::Eviction;
use super::taints::taint;
use crate::Context;
use crate::quota::steps::as_tidemark;

const WRITERS: usize = 16;
const TIMEOUT: Duration = Duration::from_secs(10);
/// The least time between two nudges of one node's status, in case the webhook is not being reached.
const NUDGE_PAUSE: Duration = Duration::from_secs(2);

/// Gives a node exactly these of Tidemark's taints, and keeps everyone else's.
pub async fn set_taints(client: &Client, name: &str, keys: &[&str]) -> kube::Result<()> {
    let (api, mut attempts) = (Api::<Node>::all(client.clone()), 0);
    loop {
        let node = api.get(name).await?;
        let mut taints = node.spec.and_then(|spec| spec.taints).unwrap_or_default();
        taints.retain(|taint| !TAINTS.contains(&taint.key.as_str()));
        taints.extend(keys.iter().map(|key| taint(key)));
        let patch = json!({"metadata": {"resourceVersion": node.metadata.resource_version}, "spec": {"taints": taints}});
        attempts += 1;
        match api.patch(name, &as_tidemark(), &Patch::Merge(patch)).await {
            Err(error) if has_code(&error, 409) && attempts < 5 => {}
            result => return result.map(drop),
        }
    }
}

/// Evicts the Pod of this UID through the Eviction API. One that is already gone counts as evicted.
pub async fn evict(client: &Client, namespace: &str, name: &str, uid: &str) -> kube::Result<()> {
    let body = json!({
        "apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": name, "namespace": namespace},
        "deleteOptions": {"preconditions": {"uid": uid}},
    });
    let request = http::Request::post(format!("/api/v1/namespaces/{namespace}/pods/{name}/eviction"))
        .header("content-type", "application/json");
    match client
        .request_text(request.body(body.to_string().into_bytes()).map_err(kube::Error::HttpError)?)
        .await
    {
        Err(error) if !has_code(&error, 404) && !has_code(&error, 409) => Err(error),
        _ => Ok(()),
    }
}

pub struct Hands {
    context: Context,
    term: u64,
    metrics: Metrics,
    nudged: HashMap<Name, Instant>,
}

impl Hands {
    pub fn new(context: Context, term: u64, metrics: Metrics) -> Self {
        Self { context, term, metrics, nudged: HashMap::new() }
    }

    /// `Err(true)` if the API server answered 429.
    async fn write<T>(
        &self,
        what: String,
        request: impl Future<Output = kube::Result<T>>,
    ) -> Result<T, bool> {
        match tokio::time::timeout(TIMEOUT, self.context.leadership.fenced(self.term, request)).await {
            Ok(Ok(Ok(done))) => return Ok(done),
            Ok(Ok(Err(error))) if has_code(&error, 429) => return Err(true),
            Ok(Ok(Err(error))) => tracing::warn!("{what}: {}", describe(&error)),
            Ok(Err(_)) => {}
            Err(_) => tracing::warn!("{what}: no answer in time"),
        }
        Err(false)
    }

    /// Returns the evictions that did not happen.
    pub async fn carry_out(&mut self, plan: Plan) -> Vec<(Eviction, Spared)> {
        plan.notes.into_iter().for_each(|(subject, note)| self.context.events.publish(subject, note));
        self.nudged.retain(|_, at| at.elapsed() < NUDGE_PAUSE);
        let due: Vec<Name> =
            plan.misinflated.into_iter().filter(|name| !self.nudged.contains_key(name)).collect();
        self.nudged.extend(due.iter().map(|name| (name.clone(), Instant::now())));

        let (hands, client) = (&*self, &self.context.client);
        let tainting = futures::stream::iter(plan.taints).map(|(name, keys)| async move {
            hands
                .write(format!("tainting the node {name}"), set_taints(client, &name, &keys))
                .await
                .err()
                .map(|_| name)
        });
        let untainted: Vec<Option<Name>> = tainting.buffer_unordered(WRITERS).boxed().collect().await;
        let mut undone = Vec::new();
        for eviction in plan.evictions {
            // Without its taint, the replacement could land straight back.
            let closed = !untainted.contains(&Some(eviction.node.clone()));
            let result = if closed { hands.evict(&eviction).await } else { Err(Spared::EvictionFailed) };
            undone.extend(result.err().map(|why| (eviction, why)));
        }
        let nudges = futures::stream::iter(due).for_each_concurrent(WRITERS, |name| async move {
            // The webhook does the work. Any write of the status passes through it.
            let (api, nothing, parameters) =
                (Api::<Node>::all(client.clone()), Patch::Merge(json!({})), as_tidemark());
            hands
                .write(format!("overselling the node {name}"), api.patch_status(&name, &parameters, &nothing))
                .await
                .ok();
        });
        nudges.boxed().await;
        let (policies, parameters) =
            (Api::<NodePolicy>::all(client.clone()), PatchParams::apply(TIDEMARK).force());
        for (name, status) in plan.statuses {
            let patch = Patch::Apply(
                json!({"apiVersion": "tidemark.io/v1alpha1", "kind": "NodePolicy", "status": status}),
            );
            hands
                .write(
                    format!("writing the status of the NodePolicy {name}"),
                    policies.patch_status(&name, &parameters, &patch),
                )
                .await
                .ok();
        }
        undone
    }

    async fn evict(&self, eviction: &Eviction) -> Result<(), Spared> {
        let Eviction { namespace, pod, uid, reason, .. } = eviction;
        let result = match eviction.enforced {
            true => {
                self.write(
                    format!("evicting {namespace}/{pod}"),
                    evict(&self.context.client, namespace, pod, uid),
                )
                .await
            }
            false => Ok(()),
        };
        let (outcome, note) = match result {
            Ok(()) if eviction.enforced => ("evicted", Note::warning("Evicted", reason)),
            Ok(()) => {
                ("observed", Note::normal("EvictionProposed", format!("Enforce would evict: {reason}")))
            }
            Err(true) => (
                "blocked",
                Note::normal(
                    "EvictionBlocked",
                    format!("a disruption budget keeps this Pod, although {reason}"),
                ),
            ),
            Err(false) => {
                ("failed", Note::warning("EvictionFailed", format!("the eviction failed: {reason}")))
            }
        };
        self.metrics.evictions.get_or_create(&[("outcome", outcome)]).inc();
        if result.is_ok() {
            self.context.predictor.audit(Record::new(namespace, TIDEMARK, &note.reason, &note.message));
            eviction
                .workload
                .clone()
                .into_iter()
                .for_each(|workload| self.context.events.publish(workload, note.clone()));
        }
        self.context.events.publish(Subject::new::<Pod>(Some(namespace), pod, Some(uid)), note);
        if let Some((namespace, name)) = eviction.yields_to.as_ref().filter(|_| outcome == "evicted") {
            self.write(format!("letting {namespace}/{name} past the hold"), self.let_in(namespace, name))
                .await
                .ok();
        }
        result.map_err(|refused| if refused { Spared::DisruptionBudget } else { Spared::EvictionFailed })
    }

    async fn let_in(&self, namespace: &str, name: &str) -> kube::Result<()> {
        let api = Api::<Pod>::namespaced(self.context.client.clone(), namespace);
        let before = api.get(name).await?.spec.and_then(|spec| spec.tolerations).unwrap_or_default();
        if before.iter().any(|toleration| toleration.key.as_deref() == Some(TAINT_RELIEVING)) {
            return Ok(());
        }
        let pass = json!({"key": TAINT_RELIEVING, "operator": "Exists", "effect": "NoSchedule"});
        let tolerations: Vec<_> = before.iter().map(|toleration| json!(toleration)).chain([pass]).collect();
        api.patch(name, &as_tidemark(), &Patch::Merge(json!({"spec": {"tolerations": tolerations}})))
            .await
            .map(drop)
    }
}
