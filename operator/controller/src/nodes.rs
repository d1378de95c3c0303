//! Looks after the nodes. In each round a [`NodePlanner`] decides for every node, in any mode and without
//! I/O, and a [`NodeWriter`] carries out what is enforced.

mod agents;
mod measurements;
mod metrics;
mod planner;
mod pools;
mod relief;
mod resize;
mod shared;
mod stored;
mod throttle;
mod tide;
mod view;
mod writer;

use std::sync::Arc;
use std::time::{Duration, Instant};

use tidemark_cluster::usage;
use tidemark_predictor::Attachment;
use tidemark_proto::agent::agent_service_server::AgentServiceServer;

use self::agents::AgentReports;
use self::measurements::NodeMeasurement;
use self::planner::NodePlanner;
use self::shared::SharedNodeState;
pub use self::stored::BoardReader;
use self::view::RoundInputs;
use self::writer::NodeWriter;
use crate::context::Context;
use crate::operator::Operator;

/// The pause after a round is as long as the round took, within these bounds.
const SHORTEST_PAUSE: Duration = Duration::from_secs(1);
const LONGEST_PAUSE: Duration = Duration::from_secs(5);
/// How often a follower looks whether it has become the leader.
const LEADER_POLL: Duration = Duration::from_millis(100);
const METRICS_API_TIMEOUT: Duration = Duration::from_secs(20);
const MAX_REPORT_BYTES: usize = 4 << 20;

/// Adds the tasks for nodes to an operator, and returns the service that the agents report to.
/// `inflates` says whether this operator serves webhooks, without which no node can be oversold.
pub fn install(operator: &mut Operator, inflates: bool) -> AgentServiceServer<AgentReports> {
    let context = operator.context().clone();
    let shared = Arc::<SharedNodeState>::default();
    context.predictor.register(Box::new(shared.metrics.clone()));
    let for_usage = shared.clone();
    let for_samples = shared.clone();
    let mut hooks = context.hooks.write();
    hooks.usage.push(Box::new(move |now| for_usage.measurements.lock().pod_usage(now)));
    hooks.sample.push(Box::new(move |index, name, _, reading| {
        for_samples.measurements.lock().add_distress(index, name, reading, tidemark_cluster::now());
    }));
    drop(hooks);
    operator.spawn(run(context.clone(), shared.clone(), inflates));
    operator.spawn(poll_metrics_api(context.clone(), shared.clone()));
    operator.spawn(resize::run(context.clone(), shared.clone()));
    AgentServiceServer::new(AgentReports { context, shared }).max_decoding_message_size(MAX_REPORT_BYTES)
}

async fn run(context: Context, shared: Arc<SharedNodeState>, inflates: bool) {
    loop {
        if let Some(term) = context.writable() {
            let snapshot = context.predictor.snapshot();
            let evictions = snapshot.attached("", stored::EVICTIONS);
            let learners = snapshot.attached("", stored::LEARNERS);
            drop(snapshot);
            let mut planner = NodePlanner::new(evictions, learners, inflates);
            let mut writer = NodeWriter::new(context.clone(), term, shared.metrics.clone());
            while context.leadership.term() == Some(term) {
                let started = Instant::now();
                if context.writable() == Some(term) {
                    round(&context, &shared, &mut planner, &mut writer).await;
                }
                tokio::time::sleep(started.elapsed().clamp(SHORTEST_PAUSE, LONGEST_PAUSE)).await;
            }
            shared.orders.lock().clear();
            shared.metrics.show(None);
        }
        tokio::time::sleep(LEADER_POLL).await;
    }
}

async fn round(
    context: &Context,
    shared: &SharedNodeState,
    planner: &mut NodePlanner,
    writer: &mut NodeWriter,
) {
    let snapshot = context.predictor.snapshot();
    let usage = context.usage.borrow().clone();
    let owed = shared.owed.lock().clone();
    let now = tidemark_cluster::now();
    let plan = tokio::task::block_in_place(|| {
        let index = context.index.read();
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

    let mut attachments = vec![
        Attachment::new("", stored::EVICTIONS, &planner.ledger.evictions),
        Attachment::new("", stored::LEARNERS, &planner.learners),
        Attachment::new("", stored::HEATS, &plan.heats),
    ];
    attachments.retain(|attachment| snapshot.lacks(attachment));
    context.attach(attachments).await;
}

/// Measures the nodes that have no agent. A failed call leaves them unmeasured, as their status then says.
async fn poll_metrics_api(context: Context, shared: Arc<SharedNodeState>) {
    loop {
        let has_policies = !context.index.read().node_policies().is_empty();
        if has_policies
            && context.writable().is_some()
            && let Ok(Ok(nodes)) =
                tokio::time::timeout(METRICS_API_TIMEOUT, usage::of_nodes(&context.client)).await
        {
            let now = tidemark_cluster::now();
            let index = context.index.read();
            let mut measurements = shared.measurements.lock();
            for (node, at, used) in nodes {
                let measurement = NodeMeasurement { at: at.min(now), used, ..NodeMeasurement::default() };
                measurements.record(&index, &node, measurement);
            }
        }
        tokio::time::sleep(context.settings.sample_interval).await;
    }
}

#[cfg(test)]
mod tests;
