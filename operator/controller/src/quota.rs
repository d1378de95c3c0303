//! The quota controller. A [`Planner`] decides for every namespace, in any mode, without I/O. A
//! writer then carries out the steps of the plan, of which Observe has none.

mod budget;
mod draft;
mod forecast;
mod memory;
mod planner;
mod status;
pub mod steps;
mod wake;
mod writer;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

pub use planner::Planner;
use tidemark_cluster::crd::{Mode, QuotaForecastStatus};
use tidemark_cluster::index::Forecast;
use tidemark_cluster::slim::Name;
use tidemark_features::{PerResource, Quantity};
use tidemark_policy::quota::Reason;
use tokio::time::{Instant, sleep, timeout};

use self::budget::Capacity;
use self::steps::Step;
use self::writer::Writer;
use crate::Context;
use crate::totals::NamespaceTotals;

/// Growth windows open and overrides expire with no change to any object.
const TICK: Duration = Duration::from_secs(1);
/// Lets a burst of changes make one write, not many.
const SETTLE: Duration = Duration::from_millis(100);

/// The codes of the causes that can hold a quota under what is wanted.
pub(crate) const LIMITS: [&str; 5] = ["GrowthLimit", "Unschedulable", "Max", "Budget", "Pinned"];

/// Why a quota is what it is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Cause {
    Own(Reason),
    Budget,
    Pinned,
}

impl Cause {
    /// A stable name, as for an Event.
    pub fn code(self) -> &'static str {
        match self {
            Self::Own(reason) => reason.code(),
            Self::Budget => "Budget",
            Self::Pinned => "Pinned",
        }
    }
}

impl std::fmt::Display for Cause {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Own(reason) => reason.fmt(f),
            Self::Budget => {
                f.write_str("this namespace's share, by weight, of a budget that others want too")
            }
            Self::Pinned => f.write_str("an admin's break-glass pin, until it expires"),
        }
    }
}

/// The decision on one resource.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Line {
    pub quota: Quantity,
    pub cause: Cause,
    /// Before pacing, `min`, `max` and the budget.
    pub want: f64,
    /// The most that growth allows now.
    pub wall: f64,
    /// The highest quota that an admin may set by hand. `None` in Observe without a `max` or budget.
    pub safe_limit: Option<Quantity>,
}

/// One namespace's part of the plan.
#[derive(Clone, Debug)]
pub struct Planned {
    pub uid: String,
    pub mode: Mode,
    /// `None` for a resource whose quota is left alone.
    pub lines: PerResource<Option<Line>>,
    /// What a new Pod's requests may be divided by, and why.
    pub ratios: PerResource<(f64, tidemark_predictor::Reason)>,
    pub census: Arc<NamespaceTotals>,
    /// `None` once no policy selects the namespace.
    pub status: Option<Arc<QuotaForecastStatus>>,
    forecast: Option<Forecast>,
    steps: Vec<Step>,
}

#[derive(Clone, Debug, Default)]
pub struct Plan {
    /// Those that a policy selects, and those that still hold something of Tidemark's.
    pub namespaces: BTreeMap<Name, Planned>,
}

/// Plans and writes for as long as this replica leads, and again whenever it does.
pub(crate) async fn run(context: Context) {
    let (mut changes, mut leadership) = (context.index.changes(), context.leadership.clone());
    // Followers keep this too, so that a failover does not forget the last hour.
    let mut capacity = Capacity::default();
    loop {
        let Some(term) = context.writable() else {
            capacity.note(&context.index.read(), tidemark_cluster::now());
            timeout(SETTLE, leadership.changed()).await.ok();
            continue;
        };
        let patience = context.settings.unschedulable_after;
        let mut planner = Planner::new(context.signer.clone(), patience);
        let mut writer = Writer::new(context.clone(), term);
        while context.leadership.term() == Some(term) {
            let started = Instant::now();
            changes.mark_unchanged();
            if context.writable() == Some(term) {
                let plan = Arc::new(tokio::task::block_in_place(|| {
                    let (snapshot, usage) = (context.predictor.snapshot(), context.usage.borrow().clone());
                    let now = tidemark_cluster::now();
                    let allocatable = capacity.note(&context.index.read(), now);
                    planner.plan(&planner::World {
                        index: &context.index,
                        outlook: &|name| snapshot.forecast(name).map(|outlook| planner::glance(outlook, now)),
                        usage: usage.as_deref(),
                        allocatable,
                        failures: &writer.failures(),
                        hooks: &context.hooks.read().status,
                        now,
                    })
                }));
                context.plan.send_replace(plan.clone());
                writer.follow(&plan);
            }
            // On a large and busy cluster, planning takes at most a fifth of a core.
            sleep((4 * started.elapsed()).min(TICK)).await;
            tokio::select! {
                _ = changes.changed() => sleep(SETTLE).await,
                () = writer.progress() => {}
                () = sleep(TICK) => {}
            }
        }
        context.plan.send_replace(Arc::default());
    }
}

#[cfg(test)]
mod tests;
