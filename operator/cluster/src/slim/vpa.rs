//! VerticalPodAutoscalers. Their CRD is not part of Kubernetes, and may come or go at any time.

use std::borrow::Cow;

use k8s_openapi::NamespaceResourceScope;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use serde::Deserialize;
use serde_json::Value;

use super::meta::Owner;

#[derive(Clone, Debug, Deserialize)]
pub struct VerticalPodAutoscaler {
    metadata: ObjectMeta,
    #[serde(default)]
    spec: Value,
}

impl VerticalPodAutoscaler {
    /// The workload whose requests it sets. One that only recommends has none.
    pub fn target(&self) -> Option<Owner> {
        let text = |pointer| self.spec.pointer(pointer).and_then(Value::as_str);
        let target = Owner { kind: text("/targetRef/kind")?.into(), name: text("/targetRef/name")?.into() };
        (text("/updatePolicy/updateMode") != Some("Off")).then_some(target)
    }
}

impl kube::Resource for VerticalPodAutoscaler {
    type DynamicType = ();
    type Scope = NamespaceResourceScope;

    fn kind(_: &()) -> Cow<'_, str> {
        "VerticalPodAutoscaler".into()
    }

    fn group(_: &()) -> Cow<'_, str> {
        "autoscaling.k8s.io".into()
    }

    fn version(_: &()) -> Cow<'_, str> {
        "v1".into()
    }

    fn plural(_: &()) -> Cow<'_, str> {
        "verticalpodautoscalers".into()
    }

    fn meta(&self) -> &ObjectMeta {
        &self.metadata
    }

    fn meta_mut(&mut self) -> &mut ObjectMeta {
        &mut self.metadata
    }
}
