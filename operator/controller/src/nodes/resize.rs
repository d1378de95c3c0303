//! Carries out the tide's changes.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use k8s_openapi::api::core::v1::Pod;
use kube::api::Patch;
use kube::{Api, Client};
use serde_json::json;
use tidemark_cluster::events::{Note, Subject};
use tidemark_cluster::names::{ORIGINAL_REQUESTS, TIDE};
use tidemark_cluster::slim::{pod_resources, stated};
use tidemark_features::Resource;
use tidemark_policy::pod::{PodResources, Role};

use super::Shared;
use super::tide::{self, Change};
use crate::Context;
use crate::quota::steps::as_tidemark;

const LONGEST_INTERVAL: Duration = Duration::from_secs(10);
const MAX_PER_ROUND: usize = 200;
/// How long a Pod is left alone after a resize that failed.
const RETRY_SECONDS: i64 = 300;
const REMEMBERED_SECONDS: i64 = 86_400;

/// Sets the requests of the Pod with this UID that differ between `before` and `after`, in place.
pub async fn resize(
    client: &Client,
    (namespace, name, uid): (&str, &str, &str),
    before: &PodResources,
    after: &PodResources,
) -> kube::Result<()> {
    let of = |role: Role| -> Vec<_> {
        let changed = before
            .containers
            .iter()
            .zip(&after.containers)
            .filter(|(old, new)| old.role == role && old != new);
        let each = changed.map(|(_, new)| {
            let requests: HashMap<_, _> = new
                .resources
                .requests
                .iter()
                .filter_map(|(r, amount)| Some((r.name(), (*amount)?.spell(r))))
                .collect();
            json!({"name": new.name, "resources": {"requests": requests}})
        });
        each.collect()
    };
    let lists = [("containers", of(Role::App)), ("initContainers", of(Role::Sidecar))];
    let spec: HashMap<_, _> = lists.into_iter().filter(|(_, list)| !list.is_empty()).collect();
    if spec.is_empty() {
        return Ok(());
    }
    let patch = Patch::Strategic(json!({"metadata": {"uid": uid}, "spec": spec}));
    Api::<Pod>::namespaced(client.clone(), namespace)
        .patch_subresource("resize", name, &as_tidemark(), &patch)
        .await
        .map(drop)
}

async fn apply(client: &Client, change: &Change) -> kube::Result<()> {
    let (api, target) = (
        Api::<Pod>::namespaced(client.clone(), &change.namespace),
        (&*change.namespace, &*change.pod, &*change.uid),
    );
    if change.infeasible {
        let pod = api.get(&change.pod).await?;
        let (asked, status) = (pod_resources(&pod.spec.unwrap_or_default()), pod.status.unwrap_or_default());
        let mut running = asked.clone();
        for seen in status.container_statuses.iter().chain(&status.init_container_statuses).flatten() {
            let has = seen.resources.as_ref().and_then(|it| stated(it.requests.as_ref()).cpu);
            let container = running.containers.iter_mut().find(|it| it.name == seen.name && has.is_some());
            container.into_iter().for_each(|it| it.resources.requests.cpu = has);
        }
        return resize(client, target, &asked, &running).await;
    }
    let annotations = json!({ORIGINAL_REQUESTS: change.record, TIDE: change.admitted});
    api.patch(
        &change.pod,
        &as_tidemark(),
        &Patch::Merge(json!({"metadata": {"uid": change.uid, "annotations": annotations}})),
    )
    .await?;
    resize(client, target, &change.before, &change.after).await
}

fn outcome(change: &Change, result: Result<(), String>) -> Option<(&'static str, Note)> {
    let [before, after] = [&change.before, &change.after].map(|pod| pod.requests().cpu.spell(Resource::Cpu));
    let resized =
        || Note::normal("Resized", format!("CPU requests went from {before} to {after}: {}", change.why));
    Some(match result {
        Err(error) => ("failed", Note::warning("ResizeFailed", error)),
        Ok(()) if change.infeasible => (
            "failed",
            Note::warning("ResizeFailed", "the kubelet cannot carry out the resize, so it was taken back"),
        ),
        Ok(()) if change.owed > 0.0 => {
            let message = format!(
                "CPU requests are {after} and should be {} more, but the node has no room",
                Resource::Cpu.show(change.owed)
            );
            ("no_room", Note::warning("NoRoomToGrow", message))
        }
        Ok(()) if change.before == change.after => return None,
        Ok(()) => (if change.rises() { "raised" } else { "lowered" }, resized()),
    })
}

pub(super) async fn run(context: Context, shared: Arc<Shared>) {
    let (mut changed, mut failed) = (HashMap::<String, i64>::new(), HashMap::<String, i64>::new());
    loop {
        tokio::time::sleep(context.settings.sample_interval.min(LONGEST_INTERVAL)).await;
        let Some(term) = context.writable() else { continue };
        let (snapshot, usage, now) =
            (context.predictor.snapshot(), context.usage.borrow().clone(), tidemark_cluster::now());
        changed.retain(|_, at| now - *at < REMEMBERED_SECONDS);
        failed.retain(|_, at| now - *at < RETRY_SECONDS);
        let (mut changes, owed) = tokio::task::block_in_place(|| {
            tide::plan(&tide::World {
                index: &context.index.read(),
                snapshot: &snapshot,
                usage: usage.as_deref(),
                changed: &changed,
                now,
            })
        });
        *shared.owed.lock() = owed;
        changes.retain(|change| !failed.contains_key(&change.uid));
        for change in changes.iter().take(MAX_PER_ROUND) {
            let Ok(result) = context.leadership.fenced(term, apply(&context.client, change)).await else {
                break;
            };
            let result = result.map_err(|error| tidemark_cluster::describe(&error));
            let Some((outcome, note)) = outcome(change, result) else { continue };
            if outcome == "failed" { &mut failed } else { &mut changed }.insert(change.uid.clone(), now);
            shared.metrics.resizes.get_or_create(&[("outcome", outcome)]).inc();
            context
                .events
                .publish(Subject::new::<Pod>(Some(&change.namespace), &change.pod, Some(&change.uid)), note);
        }
    }
}
