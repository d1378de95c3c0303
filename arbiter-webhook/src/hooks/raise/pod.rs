//! What a quota sees of a Pod that is being created.

use std::time::Instant;

use k8s_openapi::api::core::v1::Pod;
use tidemark_cluster::slim::{Keyed, Owner, pod_resources};
use tidemark_features::PerResource;

use crate::review::{AdmissionError, Request, typed};

#[derive(Clone, Debug)]
pub struct IncomingPod {
    /// The UID of the admission call.
    pub call: String,
    pub name: String,
    /// What stays the same when its sender tries again: its `generateName`, or else its name.
    pub retry_name: String,
    pub owner: Option<Owner>,
    pub charge: Keyed,
    pub lacks_request: PerResource<bool>,
    pub arrived: Instant,
}

impl IncomingPod {
    pub fn read(request: &Request) -> Result<Self, AdmissionError> {
        let pod: Pod = typed(&request.object)?;
        let resources = pod.spec.as_ref().map(pod_resources).unwrap_or_default();
        let name = pod.metadata.name.clone().unwrap_or_default();
        Ok(Self {
            call: request.uid.clone(),
            retry_name: pod.metadata.generate_name.clone().unwrap_or_else(|| name.clone()),
            name,
            owner: Owner::of(&pod.metadata),
            charge: Keyed::for_pod(resources.requests(), resources.limits()),
            lacks_request: PerResource::from_fn(|resource| resources.lacks_request(resource)),
            arrived: Instant::now(),
        })
    }
}
