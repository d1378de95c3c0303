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
use tidemark_cluster::write::{self, PodId, as_tidemark};
use tidemark_features::{Resource, is_recent};
use tidemark_plumbing::supervisor::rest;

use super::shared::SharedNodeState;
use super::tide::{self, PodResize, TideInputs, TidePlan};
use crate::context::Context;

const LONGEST_INTERVAL: Duration = Duration::from_secs(10);
const MAX_PER_ROUND: usize = 200;
/// How long a Pod is left alone after a resize that failed.
const RETRY_SECONDS: i64 = 300;
/// How long the time of a resize is remembered. No `fallAfterSeconds` is longer.
const REMEMBERED_SECONDS: i64 = 86_400;

#[derive(Clone, Copy, PartialEq, Eq)]
enum ResizeOutcome {
    Lowered,
    Raised,
    NoRoom,
    Failed,
}

impl ResizeOutcome {
    fn label(self) -> &'static str {
        match self {
            Self::Lowered => "lowered",
            Self::Raised => "raised",
            Self::NoRoom => "no_room",
            Self::Failed => "failed",
        }
    }
}

/// Sets a Pod's CPU requests back to those that its containers really run with.
async fn take_back(client: &Client, id: PodId<'_>) -> kube::Result<()> {
    let pod = Api::<Pod>::namespaced(client.clone(), id.namespace).get(id.name).await?;
    let asked = pod_resources(&pod.spec.unwrap_or_default());
    let status = pod.status.unwrap_or_default();
    let mut running = asked.clone();
    for seen in status.container_statuses.iter().chain(&status.init_container_statuses).flatten() {
        if let Some(request) = seen.resources.as_ref().and_then(|it| stated(it.requests.as_ref()).cpu)
            && let Some(container) = running.containers.iter_mut().find(|it| it.name == seen.name)
        {
            container.resources.requests.cpu = Some(request);
        }
    }
    write::resize(client, id, &asked, &running).await
}

async fn apply(client: &Client, resize: &PodResize) -> kube::Result<()> {
    let id = PodId { namespace: &resize.namespace, name: &resize.pod, uid: &resize.uid };
    if resize.infeasible {
        return take_back(client, id).await;
    }
    let annotations = json!({ORIGINAL_REQUESTS: resize.original_requests, TIDE: resize.admitted_requests});
    let patch = Patch::Merge(json!({"metadata": {"uid": id.uid, "annotations": annotations}}));
    Api::<Pod>::namespaced(client.clone(), id.namespace).patch(id.name, &as_tidemark(), &patch).await?;
    write::resize(client, id, &resize.before, &resize.after).await
}

/// What came of a resize, with its Event. `None` if only annotations were written.
fn outcome(resize: &PodResize, result: kube::Result<()>) -> Option<(ResizeOutcome, Note)> {
    if let Err(error) = result {
        return Some((
            ResizeOutcome::Failed,
            Note::warning("ResizeFailed", tidemark_cluster::describe(&error)),
        ));
    }
    if resize.infeasible {
        let message = "the kubelet cannot carry out the resize, so it was taken back";
        return Some((ResizeOutcome::Failed, Note::warning("ResizeFailed", message)));
    }
    let before = resize.before.requests().cpu.spell(Resource::Cpu);
    let after = resize.after.requests().cpu.spell(Resource::Cpu);
    if resize.owed > 0.0 {
        let owed = Resource::Cpu.show(resize.owed);
        let message = format!("CPU requests are {after} and should be {owed} more, but the node has no room");
        return Some((ResizeOutcome::NoRoom, Note::warning("NoRoomToGrow", message)));
    }
    if resize.before == resize.after {
        return None;
    }
    let outcome = if resize.rises() { ResizeOutcome::Raised } else { ResizeOutcome::Lowered };
    let message = format!("CPU requests went from {before} to {after}: {}", resize.why);
    Some((outcome, Note::normal("Resized", message)))
}

pub async fn run(context: Context, shared: Arc<SharedNodeState>) {
    // Both maps are keyed by the Pod's UID.
    let mut resized_at = HashMap::<String, i64>::new();
    let mut failed_at = HashMap::<String, i64>::new();
    loop {
        rest(context.settings.sample_interval.min(LONGEST_INTERVAL)).await;
        let Some(term) = context.writable() else { continue };
        let snapshot = context.state.snapshot();
        let usage = context.usage.borrow().clone();
        let now = tidemark_cluster::now();
        resized_at.retain(|_, at| is_recent(*at, now, REMEMBERED_SECONDS));
        failed_at.retain(|_, at| is_recent(*at, now, RETRY_SECONDS));
        let TidePlan { mut resizes, owed } = tokio::task::block_in_place(|| {
            let index = context.index.copy();
            tide::plan(&TideInputs {
                index: &index,
                snapshot: &snapshot,
                usage: usage.as_deref(),
                resized_at: &resized_at,
                now,
            })
        });
        *shared.owed.lock() = owed;
        resizes.retain(|resize| !failed_at.contains_key(&resize.uid));
        for resize in resizes.iter().take(MAX_PER_ROUND) {
            let Ok(result) = context.leadership.write(term, apply(&context.client, resize)).await else {
                break;
            };
            let Some((outcome, note)) = outcome(resize, result) else { continue };
            if outcome == ResizeOutcome::Failed {
                failed_at.insert(resize.uid.clone(), now);
            } else {
                resized_at.insert(resize.uid.clone(), now);
            }
            shared.metrics.resizes.get_or_create(&[("outcome", outcome.label())]).inc();
            let pod = Subject::new::<Pod>(Some(&resize.namespace), &resize.pod, Some(&resize.uid));
            context.events.publish(pod, note);
        }
    }
}
