//! One decision of a replay.

use tidemark_features::{Resource, Slot};

/// What was decided for one resource of one namespace, having seen `slot` and nothing later.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Decided<'a> {
    pub slot: Slot,
    pub namespace: &'a str,
    pub resource: Resource,
    /// `None` until some usage is known.
    pub bound: Option<f64>,
    pub quota: f64,
    pub ratio: f64,
}
