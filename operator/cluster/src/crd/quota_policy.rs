//! QuotaPolicy: which namespaces Tidemark manages, and within what limits.

use std::collections::BTreeMap;

use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use tidemark_policy::ratio::{DEFAULT_CAPS, HIGHEST_CAPS};

use super::admission::NodePoolSpec;
use super::common::{Condition, LabelSelector, Mode, ResourceAmounts};

#[derive(CustomResource, Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[kube(
    group = "tidemark.io",
    version = "v1alpha1",
    kind = "QuotaPolicy",
    doc = "Selects namespaces, and sets the limits within which Tidemark sizes their quotas and oversells.",
    status = "QuotaPolicyStatus",
    shortname = "qp",
    category = "tidemark",
    printcolumn(name = "Mode", type_ = "string", json_path = ".spec.mode"),
    printcolumn(name = "Priority", type_ = "integer", json_path = ".spec.priority"),
    printcolumn(name = "Namespaces", type_ = "integer", json_path = ".status.namespaces"),
    printcolumn(name = "Max-CPU", type_ = "string", json_path = ".spec.quota.max.cpu"),
    printcolumn(name = "Max-Memory", type_ = "string", json_path = ".spec.quota.max.memory"),
    printcolumn(
        name = "Ready",
        type_ = "string",
        json_path = ".status.conditions[?(@.type==\"Ready\")].status"
    ),
    printcolumn(name = "Age", type_ = "date", json_path = ".metadata.creationTimestamp")
)]
#[serde(rename_all = "camelCase")]
#[schemars(extend("x-kubernetes-validations" = [{
    "rule": "self.mode != 'Enforce' || !has(self.quota) || (has(self.quota.adopt) && self.quota.adopt.enabled) \
        || (has(self.quota.max) && has(self.quota.max.cpu) && has(self.quota.max.memory))",
    "message": "Enforce needs quota.max.cpu and quota.max.memory, unless quota.adopt is enabled",
}]))]
pub struct QuotaPolicySpec {
    /// An empty selector takes every namespace but those of Kubernetes and of Tidemark.
    pub namespace_selector: LabelSelector,
    /// Observe decides and reports. Enforce also writes.
    #[serde(default)]
    pub mode: Mode,
    /// Of the policies that select a namespace, the highest priority wins, and then the first by name.
    #[serde(default)]
    pub priority: i32,
    /// Each namespace's share of a contended budget, relative to the others.
    #[serde(default = "one")]
    #[schemars(range(min = 0.001, max = 1_000_000))]
    pub weight: f64,
    /// Without this, the policy only oversells.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub quota: Option<QuotaSpec>,
    /// Exceptions, by the name of the namespace.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    #[schemars(extend("maxProperties" = 5000))]
    pub per_namespace: BTreeMap<String, NamespaceSpec>,
    /// Divides the requests of new Pods by a ratio.
    #[serde(default)]
    pub oversell: OversellSpec,
}

fn one() -> f64 {
    1.0
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[schemars(extend("x-kubernetes-validations" = [ordered("cpu"), ordered("memory")]))]
pub struct QuotaSpec {
    /// The lowest quota. By default 1 core and 1Gi, or max if that is lower.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub min: Option<ResourceAmounts>,
    /// The highest quota. For an adopted quota, by default its value before adoption.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub max: Option<ResourceAmounts>,
    /// The most that the quotas may add up to.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub budget: Option<BudgetSpec>,
    /// Manages a ResourceQuota that already exists, in place of making one.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub adopt: Option<AdoptSpec>,
    /// Requests for containers that state none, which a quota would refuse. Set through a LimitRange.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub default_requests: Option<ResourceAmounts>,
}

fn ordered(resource: &str) -> serde_json::Value {
    let min = format!("self.min.{resource}");
    let max = format!("self.max.{resource}");
    serde_json::json!({
        "rule": format!(
            "!has(self.min) || !has(self.max) || !has({min}) || !has({max}) \
             || quantity(string({min})).compareTo(quantity(string({max}))) <= 0"
        ),
        "message": format!("min.{resource} is above max.{resource}"),
    })
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct BudgetSpec {
    /// Policies that give the same name share one budget, the lowest that any of them states.
    /// By default the name of the policy.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(min = 1, max = 253))]
    pub name: Option<String>,
    #[serde(flatten)]
    pub amounts: ResourceAmounts,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct AdoptSpec {
    #[serde(default)]
    pub enabled: bool,
    /// By default the first quota by name that has no scope and limits CPU or memory requests.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(min = 1, max = 253))]
    pub name: Option<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct NamespaceSpec {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub min: Option<ResourceAmounts>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub max: Option<ResourceAmounts>,
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(range(min = 0.001, max = 1_000_000))]
    pub weight: Option<f64>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct OversellSpec {
    #[serde(default)]
    pub enabled: bool,
    #[serde(default)]
    #[schemars(transform = capped(DEFAULT_CAPS.cpu, HIGHEST_CAPS.cpu))]
    pub cpu: RatioSpec,
    #[serde(default)]
    #[schemars(transform = capped(DEFAULT_CAPS.memory, HIGHEST_CAPS.memory))]
    pub memory: RatioSpec,
    /// Ratios for Pods that can run in one node pool only. The first that applies wins.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 32))]
    pub node_pools: Vec<NodePoolSpec>,
    /// Shrinks a resource only in Pods where every container that requests it also has a limit on it.
    #[serde(default)]
    pub require_limits: bool,
    /// Shrinks only this percentage of workloads, always the same ones. By default 100.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(range(min = 0, max = 100))]
    pub rollout_percent: Option<u8>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct RatioSpec {
    /// The cap on the ratio, learned or pinned.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub max: Option<f64>,
    /// Pins the ratio, within the cap.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub fixed: Option<f64>,
}

/// Gives a [`RatioSpec`] the range and the default cap of its resource.
pub fn capped(default: f64, highest: f64) -> impl FnMut(&mut schemars::Schema) {
    move |schema| {
        for field in ["max", "fixed"] {
            if let Some(property) = schema.pointer_mut(&format!("/properties/{field}")) {
                property["minimum"] = 1.into();
                property["maximum"] = highest.into();
                if field == "max" {
                    property["default"] = default.into();
                }
            }
        }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct QuotaPolicyStatus {
    /// The namespaces that this policy governs.
    #[serde(default)]
    pub namespaces: i64,
    /// The namespaces that it selects, but another policy governs.
    #[serde(default)]
    pub shadowed: i64,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(extend("x-kubernetes-list-type" = "map", "x-kubernetes-list-map-keys" = ["type"]))]
    pub conditions: Vec<Condition>,
}
