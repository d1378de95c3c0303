//! Looks after the nodes. In each round a [`NodePlanner`] decides for every node, in any mode and without
//! I/O, and a [`NodeWriter`] carries out what is enforced.

mod agents;
mod give_back;
mod measurements;
mod metrics;
mod planner;
mod pools;
mod relief;
pub mod resize;
mod shared;
mod throttle;
mod tide;
mod view;
mod writer;

use std::sync::Arc;
use std::time::{Duration, Instant};

use tidemark_cluster::usage;
use tidemark_features::CLOCK_SKEW_SECONDS;
use tidemark_plumbing::supervisor::{rest, while_waiting};
use tidemark_proto::agent::agent_service_server::AgentServiceServer;
use tidemark_state::Snapshot;
use tidemark_state::nodes::PoolLearners;
use tidemark_state::sections::{ClusterSection, SectionUpdate};

pub use self::agents::AgentReports;
use self::measurements::NodeMeasurement;
pub use self::measurements::NodeMeasurements;
use self::planner::NodePlanner;
pub use self::shared::SharedNodeState;
use self::view::RoundInputs;
use self::writer::NodeWriter;
use crate::context::Context;

/// The pause after a round is as long as the round took, within these bounds.
const SHORTEST_PAUSE: Duration = Duration::from_secs(1);
const LONGEST_PAUSE: Duration = Duration::from_secs(5);
/// How often a follower looks whether it has become the leader.
const LEADER_POLL: Duration = Duration::from_millis(100);
const METRICS_API_TIMEOUT: Duration = Duration::from_secs(20);
const MAX_REPORT_BYTES: usize = 4 << 20;

/// The service that the agents report to.
pub fn agent_service(context: Context, shared: Arc<SharedNodeState>) -> AgentServiceServer<AgentReports> {
    AgentServiceServer::new(AgentReports { context, shared }).max_decoding_message_size(MAX_REPORT_BYTES)
}

/// Plans and writes for as long as this replica leads, and again whenever it does.
pub async fn run(context: Context, shared: Arc<SharedNodeState>) {
    loop {
        if let Some(term) = context.writable() {
            let snapshot = context.state.snapshot();
            let evictions = Vec::clone(&snapshot.cluster.evictions);
            let learners = PoolLearners::clone(&snapshot.cluster.pool_learners);
            let replacements = snapshot.replacements;
            drop(snapshot);
            let mut planner = NodePlanner::new(evictions, learners, context.settings.serves_webhooks);
            let mut writer = NodeWriter::new(context.clone(), term, shared.metrics.clone());
            while context.leadership.term() == Some(term) {
                let started = Instant::now();
                let snapshot = context.state.snapshot();
                if snapshot.replacements != replacements {
                    break;
                }
                if context.writable() == Some(term) {
                    round(&context, &shared, snapshot, &mut planner, &mut writer).await;
                }
                rest(started.elapsed().clamp(SHORTEST_PAUSE, LONGEST_PAUSE)).await;
            }
            shared.orders.lock().clear();
            shared.metrics.show(None);
        }
        rest(LEADER_POLL).await;
    }
}

async fn round(
    context: &Context,
    shared: &SharedNodeState,
    snapshot: Arc<Snapshot>,
    planner: &mut NodePlanner,
    writer: &mut NodeWriter,
) {
    let usage = context.usage.borrow().clone();
    let owed = shared.owed.lock().clone();
    let now = tidemark_cluster::now();
    let plan = tokio::task::block_in_place(|| {
        let index = context.index.copy();
        let measurements = shared.measurements.lock().of_known_nodes(&index);
        planner.plan(&RoundInputs {
            index: &index,
            measurements: &measurements,
            usage: usage.as_deref(),
            snapshot: &snapshot,
            owed: &owed,
            now,
        })
    });
    *shared.orders.lock() = plan.orders;
    shared.metrics.show(Some(plan.figures));
    for (eviction, reason) in writer.carry_out(plan.writes).await {
        planner.ledger.take_back(&eviction.uid, reason, now);
    }

    let sections = [
        ClusterSection::Evictions(Arc::new(planner.ledger.evictions.clone())),
        ClusterSection::PoolLearners(Arc::new(planner.learners.clone())),
        ClusterSection::NodeHeat(Arc::new(plan.heats)),
    ];
    context.set_sections(&snapshot, sections.map(SectionUpdate::Cluster).into()).await;
}

/// Measures the nodes that have no agent. A failed call leaves them unmeasured, as their status then says.
pub async fn poll_metrics_api(context: Context, shared: Arc<SharedNodeState>) {
    loop {
        let has_policies = !context.index.read().node_policies().is_empty();
        if has_policies
            && context.writable().is_some()
            && let Ok(Ok(nodes)) =
                while_waiting(tokio::time::timeout(METRICS_API_TIMEOUT, usage::of_nodes(&context.client)))
                    .await
        {
            let now = tidemark_cluster::now();
            let index = context.index.copy();
            let mut measurements = shared.measurements.lock();
            // A time in the future says nothing of how old a measurement is.
            for (node, at, used) in nodes.into_iter().filter(|(_, at, _)| *at <= now + CLOCK_SKEW_SECONDS) {
                let measurement = NodeMeasurement { at: at.min(now), used, ..NodeMeasurement::default() };
                measurements.record(&index, &node, measurement);
            }
        }
        rest(context.settings.sample_interval).await;
    }
}

#[cfg(test)]
mod tests;
