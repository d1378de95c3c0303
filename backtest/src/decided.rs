//! One decision of a replay.

use std::sync::Arc;

use tidemark_features::{Resource, Slot};

/// What was decided for one resource of one namespace, having seen `slot` and nothing later.
#[derive(Clone, Debug, PartialEq)]
pub struct Decided<'a> {
    pub slot: Slot,
    pub namespace: &'a str,
    pub resource: Resource,
    /// `None` until some usage is known.
    pub bound: Option<f64>,
    pub quota: f64,
    /// By namespace it is the learned ratio, before any floor. By workload it is the result of the sizes.
    pub ratio: f64,
    /// The workloads whose total requests have changed, each with the new total in cores or bytes.
    pub changed_requests: Vec<(Arc<str>, f64)>,
}
