//! The quota planner. The operator, the simulator and the engine all decide through it. Amounts are
//! cores or bytes, and each call is about one resource.
//!
//! [`plan`] decides for many namespaces at once. It drafts each quota from its [`Inputs`], shares the
//! budgets, and leaves in each [`State`] what the next plan needs. [`decide`] is the same for a
//! namespace that shares nothing with another.

mod budget;
pub mod fair_share;
mod inputs;
mod pacing;
mod planner;
mod reason;
mod state;
mod want;

pub use budget::{ClusterCapacity, StatedBudget};
pub use inputs::{AdminEdit, DEFAULT_MIN, ForecastInputs, Inputs, QuotaLimits, RequestTotals};
pub use pacing::{Decision, FALL_SECONDS, GROWTH_SECONDS, restart_at_edit};
pub use planner::{Participant, PlannedQuota, decide, plan};
pub use reason::Reason;
pub use state::{Lull, Rise, State};
pub use want::{HEADROOM, want};

#[cfg(test)]
mod tests;
