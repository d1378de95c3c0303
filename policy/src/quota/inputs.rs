//! What is known of one resource of one namespace.

use tidemark_features::{GIB, PerResource};

use crate::risk::Risk;

/// The default `min` lets an empty namespace start its first Pods without a raise.
pub const DEFAULT_MIN: PerResource<f64> = PerResource { cpu: 1.0, memory: GIB };

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Inputs {
    pub forecast: ForecastInputs,
    pub requests: RequestTotals,
    pub limits: QuotaLimits,
    /// An admin's edit that has not expired.
    pub edit: Option<AdminEdit>,
}

/// What the model says. `None` is unknown, never zero.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct ForecastInputs {
    pub usage_bound: Option<f64>,
    pub demand_bound: Option<f64>,
    /// Whether the bounds rest on 24 hours of samples.
    pub warm: bool,
    /// Whether usage is missing or old.
    pub stale: bool,
    pub risk: Risk,
}

/// What the namespace's Pods request. *Declared* requests are those that the owner wrote, and
/// *admitted* ones are what is left of them after overselling.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct RequestTotals {
    /// The declared requests of the Pods that are neither finished nor terminating, if they are known.
    pub declared: Option<f64>,
    /// The declared requests of the terminating Pods that a quota still charges.
    pub terminating: f64,
    /// The declared requests of the Pods that the quota is refusing.
    pub refused: f64,
    /// The admitted requests that a quota charges.
    pub admitted: f64,
    /// The admitted requests of the Pods that have a node.
    pub scheduled: f64,
    /// The declared requests of the Pods that have long been waiting for a node.
    pub stuck: f64,
    /// What the largest rollout would still add.
    pub surge: f64,
    /// The largest rollout's surge, had each workload only the Pods that it has on nodes.
    pub scheduled_surge: f64,
}

impl RequestTotals {
    /// How far the Pods have been shrunk.
    pub fn ratio(&self) -> f64 {
        let declared = self.declared.unwrap_or(0.0) + self.terminating;
        if self.admitted > 0.0 { (declared / self.admitted).max(1.0) } else { 1.0 }
    }

    /// Whether more Pods wait for a node than a rollout would explain.
    pub fn is_stuck(&self) -> bool {
        self.stuck > self.surge.min(self.scheduled_surge)
    }
}

/// What the policy allows.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct QuotaLimits {
    pub min: Option<f64>,
    pub max: Option<f64>,
    /// The namespace's share of a budget, relative to the others. It is above zero.
    pub weight: f64,
}

impl Default for QuotaLimits {
    fn default() -> Self {
        Self { min: None, max: None, weight: 1.0 }
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum AdminEdit {
    /// A floor counts as a want, and is not held to the growth limit.
    Floor(f64),
    /// A pin is the quota, whatever `max` and the budget say.
    Pin(f64),
}

impl Inputs {
    pub fn floor(&self) -> Option<f64> {
        match self.edit {
            Some(AdminEdit::Floor(amount)) => Some(amount),
            _ => None,
        }
    }

    pub fn pin(&self) -> Option<f64> {
        match self.edit {
            Some(AdminEdit::Pin(amount)) => Some(amount),
            _ => None,
        }
    }
}
