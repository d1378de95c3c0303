//! What must be written for a namespace to match its decisions, and the writing of it.

use std::collections::BTreeMap;

use k8s_openapi::api::core::v1::{LimitRange, ResourceQuota};
use kube::api::{DeleteParams, Patch, PatchParams, PostParams, Preconditions};
use kube::{Api, Client};
use serde_json::{Value, json};
use tidemark_cluster::crd::{QuotaForecast, ResourceAmounts};
use tidemark_cluster::events::Note;
use tidemark_cluster::has_code;
use tidemark_cluster::index::Namespace;
use tidemark_cluster::names::{MANAGED_BY, ORIGINAL_HARD, OVERRIDE, TIDEMARK};
use tidemark_cluster::slim::{Quota, container_defaults, request_keys};
use tidemark_features::{PerResource, Quantity, Resource};
use tidemark_policy::pod::Stated;

use super::Line;
use super::draft::Draft;
use super::memory::{Memory, Original};
use super::status::spell;

/// Pod churn rewrites a quota's status, so conflicts are routine.
const ATTEMPTS: usize = 6;
/// Unconfirmed writes remembered, to tell them from another editor's.
const REMEMBERED: usize = 8;

#[derive(Clone, Debug, PartialEq)]
pub enum Step {
    /// Sets the default requests, or with none deletes the LimitRange.
    Defaults(Stated),
    /// Makes the quota if none was `seen`. `patch` is a JSON merge patch.
    Write {
        name: String,
        seen: Option<Box<Quota>>,
        patch: Value,
        note: Option<Note>,
    },
    Delete {
        name: String,
        uid: String,
    },
    DropForecast,
}

/// Undoes everything in a namespace but the quota named `except`.
pub fn leave(namespace: &Namespace, except: Option<&str>) -> Vec<Step> {
    let others = namespace.quotas.iter().filter(|(name, _)| Some(&***name) != except);
    let mut steps: Vec<_> = others.filter_map(|(name, quota)| release(name, quota)).collect();
    // After the quota, which would refuse the Pods that have lost their defaults.
    if except.is_none() && namespace.limit_ranges.get(TIDEMARK).is_some_and(|limits| limits.ours) {
        steps.push(Step::Defaults(Stated::default()));
    }
    steps
}

/// Deletes a quota that Tidemark made, and restores one that it adopted.
fn release(name: &str, quota: &Quota) -> Option<Step> {
    let Some(original) = Original::recorded(quota) else {
        return (quota.ours && name == TIDEMARK)
            .then(|| Step::Delete { name: name.into(), uid: quota.uid.clone() });
    };
    let keys = Resource::ALL.into_iter().flat_map(request_keys);
    let hard: BTreeMap<_, _> = keys.map(|key| (key, original.hard.get(key))).collect();
    let patch =
        json!({"metadata": {"annotations": {ORIGINAL_HARD: null, OVERRIDE: null}}, "spec": {"hard": hard}});
    let note = Note::normal(
        "QuotaRestored",
        format!("gave the ResourceQuota {name} its values from before adoption"),
    );
    Some(Step::Write { name: name.into(), seen: Some(Box::new(quota.clone())), patch, note: Some(note) })
}

pub(super) fn enforce(
    namespace: &Namespace,
    draft: &Draft,
    lines: &PerResource<Option<Line>>,
    memory: &mut Memory,
) -> Vec<Step> {
    let mut steps = Vec::from_iter(defaults(namespace, draft.default_requests));
    let Draft { target, live, .. } = draft;
    let held = |key: &str| live.as_ref().and_then(|quota| quota.hard.get(key));
    let original = |key: &str| target.original.as_ref().and_then(|original| original.get(key));

    let mut hard = BTreeMap::new();
    for resource in Resource::ALL {
        let keys = request_keys(resource);
        let spelled = |key: &str| held(key).or(original(key)).is_some();
        for key in keys {
            let wanted = match lines[resource] {
                Some(line) => (spelled(key) || (key == keys[0] && !spelled(keys[1]))).then_some(line.quota),
                None => original(key),
            };
            if wanted != held(key) {
                hard.insert(key, wanted.map(|amount| amount.spell(resource)));
            }
        }
    }
    let (metadata, marked) = match target.original.as_ref().map(Original::annotation) {
        Some(text) => {
            let marked =
                live.as_ref().is_some_and(|quota| quota.annotations.get(ORIGINAL_HARD) == Some(&text));
            (json!({"annotations": {ORIGINAL_HARD: text}}), marked)
        }
        None => {
            let marked = live
                .as_ref()
                .is_some_and(|quota| quota.ours && !quota.annotations.contains_key(ORIGINAL_HARD));
            (json!({"labels": {MANAGED_BY: TIDEMARK}, "annotations": {ORIGINAL_HARD: null}}), marked)
        }
    };
    let decided = Stated::from_fn(|resource| lines[resource].map(|line| line.quota));
    if hard.is_empty() && marked {
        memory.written = vec![decided];
    } else {
        let note = explain(draft, lines, memory, marked);
        let seen = live.clone().map(Box::new);
        let patch = json!({"metadata": metadata, "spec": {"hard": hard}});
        steps.push(Step::Write { name: target.name.clone(), seen, patch, note });
        if !memory.written.is_empty() && !memory.written.contains(&decided) {
            memory.written.truncate(REMEMBERED);
            memory.written.insert(1, decided);
        }
    }
    steps.extend(leave(namespace, Some(&target.name)));
    steps
}

fn defaults(namespace: &Namespace, stated: Stated) -> Option<Step> {
    let ours = namespace.limit_ranges.get(TIDEMARK);
    // With two defaults for one resource, Kubernetes leaves open which applies.
    let others = namespace.limit_ranges.iter().filter(|(name, _)| &***name != TIDEMARK);
    let theirs = container_defaults(others.map(|(_, limits)| &**limits)).requests;
    let wanted = Stated::from_fn(|resource| stated[resource].filter(|_| theirs[resource].is_none()));
    let present = container_defaults(ours.map(|limits| &**limits)).requests;
    (wanted != present && ours.is_none_or(|limits| limits.ours)).then_some(Step::Defaults(wanted))
}

fn explain(draft: &Draft, lines: &PerResource<Option<Line>>, memory: &Memory, marked: bool) -> Option<Note> {
    let present = draft.live.as_ref().map(|quota| quota.hard.requests()).unwrap_or_default();
    let all = lines.iter().filter_map(|(resource, line)| Some((resource, (*line)?)));
    let changed: Vec<_> = all.filter(|(resource, line)| present[*resource] != Some(line.quota)).collect();
    let parts = changed.iter().map(|(resource, line)| match present[*resource] {
        Some(before) => format!("{}, from {}", spell(*resource, line), before.spell(*resource)),
        None => spell(*resource, line),
    });
    let (name, parts) = (&draft.target.name, parts.collect::<Vec<_>>().join("; "));
    let unexplained = |(resource, _): &(Resource, Line)| {
        let accepted = memory.holds[*resource].map(|hold| Quantity::covering(*resource, hold.amount));
        !memory.written.is_empty()
            && memory.written.iter().all(|written| written[*resource] != present[*resource])
            && (accepted.is_none() || accepted != present[*resource])
    };
    Some(match &draft.live {
        None => Note::normal("QuotaCreated", format!("made the ResourceQuota {name} with {parts}")),
        Some(_) if changed.iter().any(unexplained) => Note::warning(
            "QuotaRolledBack",
            format!(
                "the ResourceQuota {name} was edited without Tidemark's consent, and is set back to {parts}"
            ),
        ),
        Some(_) if !marked && draft.target.original.is_some() && memory.written.is_empty() => {
            let message =
                format!("took over the CPU and memory requests of the ResourceQuota {name}. {parts}");
            Note::normal("QuotaAdopted", message.trim_end_matches(['.', ' ']))
        }
        Some(_) if changed.is_empty() => return None,
        Some(_) => {
            let rises = changed.iter().any(|(resource, line)| present[*resource] < Some(line.quota));
            let reason = if rises { "QuotaRaised" } else { "QuotaLowered" };
            Note::normal(reason, format!("set the ResourceQuota {name} to {parts}"))
        }
    })
}

pub fn as_tidemark() -> PatchParams {
    PatchParams { field_manager: Some(TIDEMARK.into()), ..PatchParams::default() }
}

/// Whether a delete did anything.
pub fn deleted<T>(result: kube::Result<T>) -> kube::Result<bool> {
    result.map(|_| true).or_else(|error| if has_code(&error, 404) { Ok(false) } else { Err(error) })
}

impl Step {
    /// `false` if the object is no longer what the plan saw, so that a new plan must decide.
    pub async fn take(&self, client: &Client, namespace: &str) -> kube::Result<bool> {
        let quotas = Api::<ResourceQuota>::namespaced(client.clone(), namespace);
        let limits = Api::<LimitRange>::namespaced(client.clone(), namespace);
        match self {
            Self::Defaults(requests) if *requests == Stated::default() => {
                deleted(limits.delete(TIDEMARK, &DeleteParams::default()).await)
            }
            Self::Defaults(requests) => {
                let object = json!({
                    "apiVersion": "v1", "kind": "LimitRange",
                    "metadata": {"name": TIDEMARK, "labels": {MANAGED_BY: TIDEMARK}},
                    "spec": {"limits": [{"type": "Container", "defaultRequest": ResourceAmounts::new(*requests)}]},
                });
                limits
                    .patch(TIDEMARK, &PatchParams::apply(TIDEMARK).force(), &Patch::Apply(object))
                    .await
                    .map(|_| true)
            }
            Self::Write { name, seen: None, patch, .. } => {
                let mut object = json!({"metadata": {"name": name}});
                json_patch::merge(&mut object, patch);
                let object = serde_json::from_value(object).map_err(kube::Error::SerdeError)?;
                let parameters = PostParams { field_manager: Some(TIDEMARK.into()), ..PostParams::default() };
                match quotas.create(&parameters, &object).await {
                    Err(error) if has_code(&error, 409) => Ok(false),
                    result => result.map(|_| true),
                }
            }
            Self::Write { name, seen: Some(seen), patch, .. } => {
                update(&quotas, name, seen, patch.clone()).await
            }
            Self::Delete { name, uid } => {
                let same = Preconditions { uid: Some(uid.clone()), resource_version: None };
                deleted(quotas.delete(name, &DeleteParams::default().preconditions(same)).await)
            }
            Self::DropForecast => {
                let forecasts = Api::<QuotaForecast>::namespaced(client.clone(), namespace);
                deleted(forecasts.delete(TIDEMARK, &DeleteParams::default()).await)
            }
        }
    }
}

/// An unconditional write could undo an admin's edit that the index has not shown yet.
async fn update(
    quotas: &Api<ResourceQuota>,
    name: &str,
    seen: &Quota,
    mut patch: Value,
) -> kube::Result<bool> {
    patch["metadata"]["resourceVersion"] = seen.resource_version.clone().into();
    for _ in 0..ATTEMPTS {
        match quotas.patch(name, &as_tidemark(), &Patch::Merge(&patch)).await {
            Err(error) if has_code(&error, 409) || has_code(&error, 404) => {}
            result => return result.map(|_| true),
        }
        let Some(now) = quotas.get_opt(name).await?.as_ref().map(Quota::from) else { break };
        if (&now.uid, &now.hard, &now.annotations, now.ours)
            != (&seen.uid, &seen.hard, &seen.annotations, seen.ours)
        {
            break;
        }
        patch["metadata"]["resourceVersion"] = now.resource_version.into();
    }
    Ok(false)
}
