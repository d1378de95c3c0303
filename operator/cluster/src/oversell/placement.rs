//! Which nodes a Pod's spec allows.

use k8s_openapi::api::core::v1::{NodeSelectorRequirement, NodeSelectorTerm, PodSpec};

use crate::slim::Labels;

fn meets(requirement: &NodeSelectorRequirement, value: Option<&str>) -> bool {
    let values = requirement.values.as_deref().unwrap_or_default();
    let listed = value.is_some_and(|value| values.iter().any(|listed| listed == value));
    let order = || Some(value?.parse::<i64>().ok()?.cmp(&values.first()?.parse().ok()?));
    match requirement.operator.as_str() {
        "In" => listed,
        "NotIn" => !listed,
        "Exists" => value.is_some(),
        "DoesNotExist" => value.is_none(),
        "Gt" => order().is_some_and(|order| order.is_gt()),
        "Lt" => order().is_some_and(|order| order.is_lt()),
        _ => true,
    }
}

/// Whether a Pod's `nodeName`, `nodeSelector` and required node affinity allow a node.
/// Taints come and go, so they rule out nothing.
pub fn could_land(spec: &PodSpec, node: &str, labels: &Labels) -> bool {
    let allows = |term: &NodeSelectorTerm| {
        term.match_expressions.iter().flatten().all(|it| meets(it, labels.get(&it.key).map(String::as_str)))
            && term.match_fields.iter().flatten().all(|it| meets(it, Some(node)))
    };
    let affinity = spec.affinity.as_ref().and_then(|affinity| affinity.node_affinity.as_ref());
    let required = affinity.and_then(|it| it.required_during_scheduling_ignored_during_execution.as_ref());
    spec.node_name.as_deref().is_none_or(|name| name.is_empty() || name == node)
        && spec.node_selector.iter().flatten().all(|(key, value)| labels.get(key) == Some(value))
        && required.is_none_or(|required| required.node_selector_terms.iter().any(allows))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn terms_are_alternatives_and_everything_else_must_hold() {
        let labels = Labels::from([("pool".into(), "batch".into()), ("cores".into(), "8".into())]);
        let affinity = |terms| {
            json!({"affinity": {"nodeAffinity": {
                "requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": terms}}}})
        };
        let term = |key, operator, value| json!({"matchExpressions": [{"key": key, "operator": operator, "values": [value]}]});
        let field = json!({"matchFields": [{"key": "metadata.name", "operator": "In", "values": ["n2"]}]});
        let cases = [
            (json!({}), true),
            (json!({"nodeName": "n2"}), false),
            (json!({"nodeSelector": {"pool": "batch"}}), true),
            (json!({"nodeSelector": {"pool": "batch", "zone": "a"}}), false),
            (affinity(json!([term("pool", "NotIn", "batch")])), false),
            (affinity(json!([term("pool", "In", "web"), term("cores", "Gt", "4")])), true),
            (affinity(json!([term("cores", "Lt", "8"), field])), false),
        ];
        for (spec, lands) in cases {
            assert_eq!(
                could_land(&serde_json::from_value(spec.clone()).unwrap(), "n1", &labels),
                lands,
                "{spec}"
            );
        }
    }
}
