//! What was decided for every namespace, and what must be written for it.

use std::collections::BTreeMap;
use std::sync::Arc;

use tidemark_cluster::crd::{Mode, QuotaForecastStatus};
use tidemark_cluster::index::Forecast;
use tidemark_cluster::slim::Name;
use tidemark_features::{PerResource, Quantity, Resource};
use tidemark_policy::quota::{PlannedQuota, Reason};
use tidemark_state::decisions::Explanation;

use super::steps::Step;
use crate::totals::NamespaceTotals;

/// The decision on one resource, in the amounts that are written.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct QuotaDecision {
    pub quota: Quantity,
    pub reason: Reason,
    /// The quota before pacing, `min`, `max` and the budget.
    pub want: f64,
    /// The most that growth allows now.
    pub wall: f64,
    /// The highest quota that an admin may set by hand. `None` in Observe without a `max` or budget.
    pub safe_limit: Option<Quantity>,
}

impl QuotaDecision {
    pub(super) fn new(resource: Resource, planned: PlannedQuota) -> Self {
        let decision = planned.decision;
        Self {
            quota: Quantity::covering(resource, decision.quota),
            reason: decision.reason,
            want: decision.want,
            wall: decision.wall,
            safe_limit: planned.safe_limit.map(|limit| Quantity::covering(resource, limit)),
        }
    }

    /// As in `requests.cpu 4 (the policy's max)`.
    pub(super) fn spell(&self, resource: Resource) -> String {
        format!("requests.{resource} {} ({})", self.quota.spell(resource), self.reason)
    }
}

/// `None` for a resource whose quota is left alone.
pub type Decisions = PerResource<Option<QuotaDecision>>;

/// The resources that have a decision.
pub(super) fn decided(decisions: &Decisions) -> impl Iterator<Item = (Resource, &QuotaDecision)> {
    decisions.iter().filter_map(|(resource, decision)| Some((resource, decision.as_ref()?)))
}

#[derive(Clone, Debug)]
pub struct NamespacePlan {
    pub uid: String,
    pub mode: Mode,
    pub decisions: Decisions,
    /// What a new Pod's requests may be divided by, and why.
    pub ratios: PerResource<(f64, Explanation)>,
    pub totals: Arc<NamespaceTotals>,
    /// `None` once no policy selects the namespace.
    pub status: Option<Arc<QuotaForecastStatus>>,
    /// The QuotaForecast as it is in the cluster.
    pub(super) forecast: Option<Forecast>,
    pub(super) steps: Vec<Step>,
}

impl NamespacePlan {
    /// The status as it is in the cluster.
    pub(super) fn live_status(&self) -> Option<&QuotaForecastStatus> {
        self.forecast.as_ref()?.status.as_deref()
    }
}

#[derive(Clone, Debug, Default)]
pub struct Plan {
    /// The namespaces that a policy selects, and those that still hold something of Tidemark's.
    pub namespaces: BTreeMap<Name, NamespacePlan>,
}
