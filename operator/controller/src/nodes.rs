//! Guards the nodes. A [`guard::Guard`] decides for every node, in any mode, without I/O; [`hands`] carry
//! out what is enforced.

mod agents;
mod board;
mod guard;
mod hands;
mod metrics;
mod pools;
mod relief;
mod resize;
mod sightings;
mod survey;
mod taints;
mod throttle;
mod tide;

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use tidemark_cluster::slim::Name;
use tidemark_proto::agent::Orders;
use tidemark_proto::agent::agent_service_server::AgentServiceServer;

pub use self::board::{BoardReader, Steered};
pub use self::hands::{evict, set_taints};
pub use self::resize::resize;
use self::sightings::{Sighting, Sightings};
pub use self::survey::is_fixture;
use crate::{Context, Operator};

const TICK: Duration = Duration::from_secs(1);
const MAX_REPORT_BYTES: usize = 4 << 20;

/// What the parts of the guard share.
#[derive(Default)]
struct Shared {
    sightings: Mutex<Sightings>,
    orders: Mutex<HashMap<Name, Orders>>,
    /// The cores that the tide could not give back on each node.
    owed: Mutex<HashMap<Name, f64>>,
    metrics: metrics::Metrics,
}

/// Adds the guard to an operator, and returns the service that the agents report to. `inflates` says
/// whether this operator serves webhooks, without which no node can be oversold.
pub fn install(operator: &mut Operator, inflates: bool) -> AgentServiceServer<agents::Agents> {
    let (context, shared) = (operator.context().clone(), Arc::<Shared>::default());
    context.predictor.register(Box::new(shared.metrics.clone()));
    let (for_usage, for_samples) = (shared.clone(), shared.clone());
    let mut hooks = context.hooks.write();
    hooks.usage.push(Box::new(move |now| for_usage.sightings.lock().measurement(now)));
    hooks.sample.push(Box::new(move |index, name, _, reading| {
        for_samples.sightings.lock().add_distress(index, name, reading, tidemark_cluster::now());
    }));
    drop(hooks);
    operator.spawn(run(context.clone(), shared.clone(), inflates));
    operator.spawn(poll_metrics_api(context.clone(), shared.clone()));
    operator.spawn(resize::run(context.clone(), shared.clone()));
    AgentServiceServer::new(agents::Agents { context, shared }).max_decoding_message_size(MAX_REPORT_BYTES)
}

async fn run(context: Context, shared: Arc<Shared>, inflates: bool) {
    loop {
        if let Some(term) = context.writable() {
            let mut guard = guard::Guard::recall(&context.predictor.snapshot(), inflates);
            let mut hands = hands::Hands::new(context.clone(), term, shared.metrics.clone());
            while context.leadership.term() == Some(term) {
                let started = Instant::now();
                if context.writable() == Some(term) {
                    round(&context, &shared, &mut guard, &mut hands).await;
                }
                tokio::time::sleep(started.elapsed().clamp(TICK, 5 * TICK)).await;
            }
            shared.orders.lock().clear();
            shared.metrics.show(None);
        }
        tokio::time::sleep(TICK / 10).await;
    }
}

async fn round(context: &Context, shared: &Shared, guard: &mut guard::Guard, hands: &mut hands::Hands) {
    let (snapshot, usage) = (context.predictor.snapshot(), context.usage.borrow().clone());
    let (owed, now) = (shared.owed.lock().clone(), tidemark_cluster::now());
    let mut plan = tokio::task::block_in_place(|| {
        let index = context.index.read();
        let sightings = shared.sightings.lock().of_known_nodes(&index);
        guard.plan(&survey::World {
            index: &index,
            sightings: &sightings,
            usage: usage.as_deref(),
            snapshot: &snapshot,
            owed: &owed,
            now,
        })
    });
    *shared.orders.lock() = std::mem::take(&mut plan.orders);
    shared.metrics.show(Some(std::mem::take(&mut plan.figures)));
    let board = plan.board.attachment();
    for (eviction, spared) in hands.carry_out(plan).await {
        guard.ledger.take_back(&eviction, spared, now);
    }
    let mut attachments = guard.attachments();
    attachments.push(board);
    attachments.retain(|attachment| snapshot.lacks(attachment));
    context.attach(attachments).await;
}

/// Measures the nodes that have no agent.
async fn poll_metrics_api(context: Context, shared: Arc<Shared>) {
    loop {
        if context.writable().is_some() && !context.index.read().node_policies().is_empty() {
            let answer =
                tokio::time::timeout(20 * TICK, tidemark_cluster::usage::of_nodes(&context.client)).await;
            let (index, now) = (context.index.read(), tidemark_cluster::now());
            for (node, at, used) in answer.into_iter().flatten().flatten() {
                shared.sightings.lock().record(
                    &index,
                    &node,
                    Sighting { at: at.min(now), used, ..Sighting::default() },
                );
            }
        }
        tokio::time::sleep(context.settings.sample_interval).await;
    }
}

#[cfg(test)]
mod tests;
