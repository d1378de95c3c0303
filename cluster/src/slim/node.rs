//! What a node offers.

use k8s_openapi::api::core::v1 as core;
use tidemark_policy::pod::Amounts;

use super::{Labels, amounts, ours};

#[derive(Clone, Debug, PartialEq)]
pub struct Node {
    pub uid: String,
    pub labels: Labels,
    /// Only those under `tidemark.io/`.
    pub annotations: Labels,
    pub allocatable: Amounts,
    pub capacity: Amounts,
    pub ready: bool,
    pub cordoned: bool,
    pub taints: Vec<core::Taint>,
}

impl From<&core::Node> for Node {
    fn from(node: &core::Node) -> Self {
        let (spec, status) = (node.spec.as_ref(), node.status.as_ref());
        let mut conditions = status.into_iter().flat_map(|status| status.conditions.iter().flatten());
        Self {
            uid: node.metadata.uid.clone().unwrap_or_default(),
            labels: node.metadata.labels.clone().unwrap_or_default(),
            annotations: ours(node.metadata.annotations.as_ref()),
            allocatable: amounts(status.and_then(|status| status.allocatable.as_ref())),
            capacity: amounts(status.and_then(|status| status.capacity.as_ref())),
            ready: conditions.any(|condition| condition.type_ == "Ready" && condition.status == "True"),
            cordoned: spec.and_then(|spec| spec.unschedulable).unwrap_or(false),
            taints: spec.and_then(|spec| spec.taints.clone()).unwrap_or_default(),
        }
    }
}
