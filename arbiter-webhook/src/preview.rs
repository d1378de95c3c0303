//! What admission would do to the Pods of some manifests, with no cluster.

mod manifest;
mod objects;

use k8s_openapi::api::{apps::v1 as apps, autoscaling::v2 as autoscaling, core::v1 as core};
pub use manifest::{MAX_BYTES, Manifest, read};
use serde_json::{Value, json};
use tidemark_cluster::crd::QuotaPolicy;
use tidemark_cluster::index::{Index, Indexed};
use tidemark_cluster::oversell::{self, PossibleNodes};
use tidemark_cluster::slim::VerticalPodAutoscaler;
use tidemark_features::PerResource;
use tidemark_policy::grant::{Grant, Source};
use tidemark_policy::peaks::Peaks;
use tidemark_policy::pod::PodResources;
use tidemark_policy::ratio::DEFAULT_CAPS;
use tidemark_policy::shrink::ShrinkPlan;

use crate::pod_patch::NewPod;
use crate::review::{AdmissionError, typed};

#[derive(Clone, Debug)]
pub struct Previewed {
    pub namespace: String,
    /// `Deployment/web`.
    pub workload: String,
    /// A DaemonSet counts as one.
    pub replicas: u32,
    pub declared: PodResources,
    pub plan: ShrinkPlan,
    /// The Pod as it would be admitted.
    pub pod: Value,
}

fn add<K: Indexed + serde::de::DeserializeOwned>(
    index: &mut Index,
    object: &Value,
) -> Result<(), AdmissionError> {
    index.apply(&typed::<K>(object)?, 0);
    Ok(())
}

fn index_one(index: &mut Index, manifest: &Manifest) -> Result<(), AdmissionError> {
    let mut object = manifest.object.clone();
    match (manifest.group(), manifest.kind()) {
        ("", "Namespace") => add::<core::Namespace>(index, &objects::namespace(object)),
        ("", "Node") => add::<core::Node>(index, &json!({"metadata": object["metadata"]})),
        ("", "LimitRange") => add::<core::LimitRange>(index, &objects::limit_range(object)?),
        ("apps", "ReplicaSet") => {
            add::<apps::ReplicaSet>(index, &json!({"metadata": object["metadata"], "spec": {}}))
        }
        ("autoscaling", "HorizontalPodAutoscaler") => {
            add::<autoscaling::HorizontalPodAutoscaler>(index, &objects::hpa(&object))
        }
        ("autoscaling.k8s.io", "VerticalPodAutoscaler") => add::<VerticalPodAutoscaler>(index, &object),
        ("tidemark.io", "QuotaPolicy") => {
            object["status"] = Value::Null;
            add::<QuotaPolicy>(index, &object)
        }
        _ => Ok(()),
    }
}

/// A ratio in `ratios` is both pin and cap. Without one, a QuotaPolicy among the manifests decides, and
/// what it would learn is taken to be its cap. Objects with no namespace go to `namespace`, or else to
/// the only one that the others name. An error names the object and the field.
pub fn preview(
    mut manifests: Vec<Manifest>,
    ratios: PerResource<Option<f64>>,
    namespace: Option<&str>,
) -> Result<Vec<Previewed>, String> {
    let mut named: Vec<String> = manifests.iter().filter_map(|it| Some(it.namespace()?.into())).collect();
    named.sort();
    named.dedup();
    let usual = namespace.unwrap_or(if let [only] = &named[..] { only } else { "default" });
    let mut index = Index::new("tidemark-system");
    for name in named.iter().map(String::as_str).chain([usual]) {
        let object = objects::namespace(json!({"metadata": {"name": name}}));
        add::<core::Namespace>(&mut index, &object).map_err(|doubt| doubt.0)?;
    }
    for manifest in &mut manifests {
        if manifest.namespace().is_none() {
            manifest.object["metadata"]["namespace"] = usual.into();
        }
        index_one(&mut index, manifest).map_err(|doubt| manifest.blame(&doubt))?;
    }
    // `kubectl get all` lists a Deployment, its ReplicaSets and their Pods, which are one workload.
    let present: std::collections::HashSet<_> =
        manifests.iter().map(|it| (it.namespace(), it.kind(), it.name())).collect();
    let is_root = |it: &&Manifest| {
        it.controller().is_none_or(|(kind, name)| !present.contains(&(it.namespace(), kind, name)))
    };
    let each = |manifest: &Manifest| {
        one(&index, manifest, ratios).map_err(|doubt| manifest.blame(&doubt)).transpose()
    };
    manifests.iter().filter(is_root).filter_map(each).collect()
}

fn one(
    index: &Index,
    manifest: &Manifest,
    ratios: PerResource<Option<f64>>,
) -> Result<Option<Previewed>, AdmissionError> {
    let name = manifest.namespace().unwrap_or_default();
    let namespace = index.namespace(name);
    let defaults = namespace.map(|namespace| namespace.container_defaults()).unwrap_or_default();
    let Some((object, replicas)) = objects::pod(manifest, &defaults)? else { return Ok(None) };
    let grants = |landing: &PossibleNodes| {
        let by_policy = index.policy_for(name).zip(namespace).map(|(policy, namespace)| {
            oversell::grants(index, 0, policy, namespace, landing, policy.ratio_caps())
        });
        PerResource::from_fn(|resource| match (ratios[resource], by_policy.map(|it| it[resource])) {
            (Some(ratio), _) => Grant { ratio, source: Source::Flag, capped: None },
            (None, Some(pinned)) if pinned.source != Source::Learned => pinned,
            (None, learned) => Grant {
                ratio: learned.map_or(DEFAULT_CAPS[resource], |it| it.ratio),
                source: Source::Assumed,
                capped: None,
            },
        })
    };
    let pod = NewPod::read(name, &object)?;
    let plan = pod.decide(index, grants, &Peaks::default(), 0);
    let mut declared = plan.pod.clone();
    for container in &mut declared.containers {
        for (resource, entry) in plan.record.0.get(&container.name).into_iter().flat_map(PerResource::iter) {
            container.resources.requests[resource] =
                entry.map(|it| it.declared).or(container.resources.requests[resource]);
        }
    }
    let (workload, pod) = (format!("{}/{}", manifest.kind(), manifest.name()), pod.patch(&plan)?.1);
    Ok(Some(Previewed { namespace: name.into(), workload, replicas, declared, plan, pod }))
}
