//! Keeps each QuotaPolicy's status: how many namespaces it governs, and whether it is valid.

use std::collections::HashMap;
use std::time::Duration;

use kube::Api;
use kube::api::{Patch, PatchParams};
use serde_json::json;
use tidemark_cluster::crd::{Condition, Mode, QuotaPolicy, QuotaPolicyStatus};
use tidemark_cluster::names::TIDEMARK;
use tidemark_cluster::slim::{Name, Policy};
use tidemark_cluster::watch::SharedIndex;
use tidemark_plumbing::supervisor::rest;

use crate::context::Context;

const INTERVAL: Duration = Duration::from_secs(1);

fn ready(policy: &Policy, paused: bool, governed: i64, shadowed: i64) -> Condition {
    let (holds, reason, message) = match (&policy.terms, policy.spec.mode) {
        (Err(error), _) => (false, "Invalid", format!("{error}; its namespaces are left as they are")),
        _ if paused => (true, "Paused", "nothing is written until `tidemark resume`".into()),
        _ if governed == 0 && shadowed > 0 => (
            true,
            "Shadowed",
            "a policy of higher priority, or earlier by name, governs all that it selects".into(),
        ),
        _ if governed == 0 => (true, "NoNamespaces", "it selects no namespace".into()),
        (_, Mode::Observe) => (true, "Observing", "deciding, but writing nothing".into()),
        (_, Mode::Enforce) => (true, "Enforcing", "see `kubectl get quotaforecasts -A`".into()),
    };
    Condition { observed_generation: policy.generation, ..Condition::new("Ready", holds, reason, message) }
}

/// The statuses that differ from those of the objects.
fn changes(index: &SharedIndex, now: i64) -> Vec<(String, QuotaPolicyStatus)> {
    let names: Vec<Name> = index.read().namespaces().keys().cloned().collect();
    let mut counts = HashMap::<String, [i64; 2]>::new();
    for name in names {
        let index = index.read();
        let winner = index.policy_for(&name).map(|policy| &policy.name);
        for policy in index.selecting(&name) {
            counts.entry(policy.name.clone()).or_default()[usize::from(Some(&policy.name) != winner)] += 1;
        }
    }
    let index = index.read();
    let change = |policy: &Policy| {
        let [namespaces, shadowed] = counts.get(&policy.name).copied().unwrap_or_default();
        let before = policy.status.as_ref().map_or(&[][..], |status| &status.conditions);
        let conditions = vec![ready(policy, index.is_paused(), namespaces, shadowed).dated(before, now)];
        let status = QuotaPolicyStatus { namespaces, shadowed, conditions };
        (policy.status.as_ref() != Some(&status)).then(|| (policy.name.clone(), status))
    };
    index.policies().values().filter_map(|policy| change(policy)).collect()
}

pub(crate) async fn run(context: Context) {
    let (api, parameters) =
        (Api::<QuotaPolicy>::all(context.client.clone()), PatchParams::apply(TIDEMARK).force());
    loop {
        if let Some(term) = context.writable() {
            for (name, status) in changes(&context.index, tidemark_cluster::now()) {
                let patch = Patch::Apply(
                    json!({"apiVersion": "tidemark.io/v1alpha1", "kind": "QuotaPolicy", "status": status}),
                );
                if let Ok(Err(error)) =
                    context.leadership.write(term, api.patch_status(&name, &parameters, &patch)).await
                {
                    tracing::warn!(
                        "writing the status of the QuotaPolicy {name}: {}",
                        tidemark_cluster::describe(&error)
                    );
                }
            }
        }
        rest(INTERVAL).await;
    }
}
