//! What admission adds to a QuotaPolicy and a QuotaForecast.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{LabelSelector, ResourceAmounts};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct NodePoolSpec {
    /// Applies to a Pod whose nodeName, nodeSelector or required affinity allows only nodes that match.
    pub node_selector: LabelSelector,
    /// Pins the CPU ratio, within the cap.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(range(min = 1, max = 3))]
    pub cpu: Option<f64>,
    /// Pins the memory ratio, within the cap.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(range(min = 1, max = 1.3))]
    pub memory: Option<f64>,
}

/// The last edit of the managed quota that had one outcome.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct EditStatus {
    /// RFC 3339.
    pub time: String,
    pub editor: String,
    pub requested: ResourceAmounts,
    pub kept: ResourceAmounts,
    pub safe_limit: ResourceAmounts,
    pub message: String,
    /// How often in a row this editor has asked for these values, each within an hour of the last.
    pub count: u32,
}

/// How much of a namespace's declared requests may be shrunk. It is the same in every mode.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct Eligibility {
    pub eligible_percent: u32,
    /// The requests that are left alone, by reason.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub exempt: BTreeMap<String, String>,
}
