//! The quota and ratio that the controller decided, which Predict gives in place of the engine's own.

use tidemark_features::PerResource;
use tidemark_policy::{quota, ratio};

/// A reason as a stable code, and in words.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Explanation {
    pub code: String,
    pub text: String,
}

impl From<quota::Reason> for Explanation {
    fn from(reason: quota::Reason) -> Self {
        Self { code: reason.code().to_owned(), text: reason.to_string() }
    }
}

impl From<ratio::Reason> for Explanation {
    fn from(reason: ratio::Reason) -> Self {
        Self { code: reason.code().to_owned(), text: reason.to_string() }
    }
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct PublishedDecision {
    pub quota: f64,
    pub quota_reason: Explanation,
    pub ratio: f64,
    pub ratio_reason: Explanation,
}

/// `None` leaves a resource to the engine.
pub type Decisions = PerResource<Option<PublishedDecision>>;
