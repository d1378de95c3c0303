//! The operator: it samples the cluster into the predictor, and writes quotas and status from the
//! forecasts. Only a leader with a complete index writes, and only a change.

pub mod access;
mod backfill;
pub mod context;
pub mod edits;
mod eligibility;
#[cfg(test)]
mod fixtures;
mod metrics;
pub mod nodes;
mod operator;
pub mod overrides;
pub mod peaks;
mod policies;
pub mod quota;
mod replicas;
mod sampler;
mod savings;
pub mod totals;
pub mod usage;

pub use context::{Context, Settings};
pub use operator::{Operator, StartError};
pub use overrides::Managed;
pub use replicas::Shared;
