//! Tidemark's resource types. `chart/crds/` is generated from them by `tidemark crds`.
#![expect(clippy::duplicated_attributes, reason = "every printer column states its type")]

mod admission;
mod common;
mod node_policy;
mod node_policy_status;
mod quota_forecast;
mod quota_policy;

pub use admission::*;
pub use common::*;
use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;
use kube::CustomResourceExt;
pub use node_policy::*;
pub use node_policy_status::*;
pub use quota_forecast::*;
pub use quota_policy::*;

pub fn definitions() -> Vec<CustomResourceDefinition> {
    vec![QuotaPolicy::crd(), QuotaForecast::crd(), NodePolicy::crd()]
}

/// Every definition, as one YAML stream.
pub fn yaml() -> Result<String, impl std::error::Error> {
    definitions()
        .iter()
        .map(|crd| serde_saphyr::to_string(crd).map(|text| format!("---\n{text}")))
        .collect::<Result<String, _>>()
}
