//! From a new Pod to its checked patch. The webhook and the preview share this.

use k8s_openapi::api::core::v1 as core;
use serde_json::Value;
use tidemark_cluster::annotations::original_requests;
use tidemark_cluster::index::Index;
use tidemark_cluster::names::{ORIGINAL_REQUESTS, OVERSELL_REASON};
use tidemark_cluster::oversell::{self, PossibleNodes};
use tidemark_cluster::slim::{self, Pool, pod_resources};
use tidemark_features::{PerResource, Resource};
use tidemark_policy::grant::Grant;
use tidemark_policy::peaks::Peaks;
use tidemark_policy::pod::Role;
use tidemark_policy::shrink::{ShrinkInputs, ShrinkPlan, plan};
use tidemark_policy::sizing::Profiles;

use crate::review::{AdmissionError, Changes, typed};

/// A Pod as the API server hands it over, with its defaults applied.
pub struct NewPod<'a> {
    object: &'a Value,
    namespace: &'a str,
    typed: core::Pod,
    slim: slim::Pod,
}

impl<'a> NewPod<'a> {
    pub fn read(namespace: &'a str, object: &'a Value) -> Result<Self, AdmissionError> {
        let typed: core::Pod = typed(object)?;
        Ok(Self { object, namespace, slim: slim::Pod::new(&typed, &mut Pool::default()), typed })
    }

    pub fn traits(&self) -> &slim::Traits {
        &self.slim.traits
    }

    /// Whether this is a second call, after another webhook has changed the Pod.
    pub fn is_judged(&self) -> bool {
        self.slim.traits.annotations.contains_key(OVERSELL_REASON)
    }

    /// `grants` gives the ratios, once it is known where the Pod could land. `now` is in Unix seconds.
    pub fn decide(
        &self,
        index: &Index,
        grants: impl FnOnce(&PossibleNodes) -> PerResource<Grant>,
        peaks: &Peaks,
        profiles: &Profiles,
        now: i64,
    ) -> ShrinkPlan {
        let meta = &self.typed.metadata;
        let no_spec = Default::default();
        let name = meta.name.as_deref().or(meta.generate_name.as_deref()).unwrap_or_default();
        let namespace = index.namespace(self.namespace);
        let traits = &self.slim.traits;
        let landing = PossibleNodes::of(index, self.typed.spec.as_ref().unwrap_or(&no_spec));
        let mut facts = oversell::facts(index, self.namespace, name, traits);
        facts.opted_out |= landing.opts_out();
        let workload = oversell::workload(namespace, name, traits);
        let setting = ShrinkInputs {
            facts,
            grants: grants(&landing),
            floors: namespace.map(oversell::floors).unwrap_or_default(),
            peaks: peaks.of(&workload),
            sizing: oversell::sizing(index, self.namespace, traits, profiles.of(&workload), now),
            now,
        };
        plan(&self.slim.shape.spec, &original_requests::read(meta).unwrap_or_default(), &setting)
    }

    /// The patch that carries out `plan`, and the Pod that applying it gave.
    pub fn patch(&self, plan: &ShrinkPlan) -> Result<(Changes, Value), AdmissionError> {
        let mut changes = Changes::default();
        let before = &self.slim.shape.spec.containers;
        let inits = before.iter().filter(|container| container.role != Role::App).count();
        for (position, (old, new)) in before.iter().zip(&plan.pod.containers).enumerate() {
            let requests = match position.checked_sub(inits) {
                None => format!("/spec/initContainers/{position}/resources/requests"),
                Some(position) => format!("/spec/containers/{position}/resources/requests"),
            };
            for resource in Resource::ALL {
                if let Some(amount) = new.resources.requests[resource]
                    .filter(|it| Some(*it) != old.resources.requests[resource])
                {
                    changes.set(self.object, &requests, resource.name(), Some(amount.spell(resource).into()));
                }
            }
        }
        if !self.slim.traits.newer_format {
            changes.annotate(
                self.object,
                ORIGINAL_REQUESTS,
                original_requests::encode(&plan.record).as_deref(),
            );
        }
        // A mirror Pod is the kubelet's copy of a file, and is not even annotated.
        if !self.slim.traits.mirror {
            changes.annotate(self.object, OVERSELL_REASON, Some(&plan.explain()));
        }
        let patched = changes.applied(self.object)?;
        if pod_resources(&typed(&patched["spec"])?) != plan.pod {
            return Err(AdmissionError("the patch does not give the Pod that was decided on".into()));
        }
        Ok((changes, patched))
    }
}
