//! The loop that plans and writes.

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use tidemark_cluster::ClockStepWatch;
use tidemark_cluster::watch::SharedIndex;
use tidemark_plumbing::supervisor::{rest, while_waiting};
use tokio::time::{Instant, timeout};

use super::capacity::RecentAllocatable;
use super::plan::Plan;
use super::planner::{ForecastSummary, PlanInputs, Planner};
use super::writer::Writer;
use crate::context::Context;
use crate::usage::Measurement;

/// Growth windows open and overrides expire with no change to any object.
const TICK: Duration = Duration::from_secs(1);
/// A short wait lets a burst of changes make one write, not many.
const SETTLE: Duration = Duration::from_millis(100);
/// The loop always rests as long as it has worked, and at leisure this many times as long again. It then
/// takes at most a fifth of a core.
const REST_FACTOR: u32 = 3;
/// After a request for a raise, the loop hurries for this long.
const HURRY: Duration = Duration::from_secs(1);
/// In a hurry the loop waits only so long, which lets the requests of all replicas make one write.
const HURRIED_TICK: Duration = Duration::from_millis(15);

/// Plans and writes for as long as this replica leads, and again whenever it does.
pub(crate) async fn run(context: Context) {
    let mut leadership = context.leadership.clone();
    // Followers keep this too, so that a failover does not forget the last hour.
    let mut allocatable = RecentAllocatable::default();
    loop {
        if let Some(term) = context.writable() {
            lead(&context, term, &mut allocatable).await;
            context.plan.send_replace(Arc::default());
        } else {
            allocatable.note(&context.index.read(), tidemark_cluster::now());
            while_waiting(timeout(SETTLE, leadership.changed())).await.ok();
        }
    }
}

async fn lead(context: &Context, term: u64, allocatable: &mut RecentAllocatable) {
    let mut changes = context.index.changes();
    let mut planner = Planner::new(context.signer.clone(), context.settings.unschedulable_after);
    let mut clock = ClockStepWatch::default();
    let mut writer = Writer::new(context.clone(), term);
    while context.leadership.term() == Some(term) {
        let started = Instant::now();
        changes.mark_unchanged();
        if context.writable() == Some(term) {
            // Usage counts as unknown for a moment after a step of the clock. That starts the hour before a
            // fall anew, which the step would otherwise pass for.
            let usage = if clock.has_stepped() { None } else { context.usage.borrow().clone() };
            let plan =
                tokio::task::block_in_place(|| make_plan(context, &mut planner, &writer, allocatable, usage));
            let plan = Arc::new(plan);
            context.plan.send_replace(plan.clone());
            writer.follow(&plan);
        }
        let worked = started.elapsed();
        rest(worked.min(TICK)).await;
        let at_leisure = async {
            rest((REST_FACTOR * worked).min(TICK)).await;
            tokio::select! {
                _ = changes.changed() => rest(SETTLE).await,
                () = writer.progress() => {}
                () = rest(TICK) => {}
            }
        };
        tokio::select! {
            () = at_leisure => {}
            () = pods_are_held(&context.index) => {}
        }
    }
}

/// Returns shortly, for as long as admission may be holding Pods for a raise.
async fn pods_are_held(index: &SharedIndex) {
    let mut changes = index.changes();
    while index.read().raise_requested_at().is_none_or(|at| at.elapsed() > HURRY) {
        if changes.changed().await.is_err() {
            return;
        }
    }
    rest(HURRIED_TICK).await;
}

fn make_plan(
    context: &Context,
    planner: &mut Planner,
    writer: &Writer,
    allocatable: &mut RecentAllocatable,
    usage: Option<Arc<Measurement>>,
) -> Plan {
    let snapshot = context.state.snapshot();
    let now = tidemark_cluster::now();
    let allocatable = allocatable.note(&context.index.read(), now);
    planner.plan(&PlanInputs {
        index: &context.index,
        forecast: &|name| ForecastSummary::new(&snapshot, name, now),
        usage: usage.as_deref(),
        allocatable,
        failures: &writer.failures(),
        webhooks_are_called: !context.settings.serves_webhooks
            || context.quota_hooks_registered.load(Ordering::Relaxed),
        now,
    })
}
