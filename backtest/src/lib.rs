//! What Tidemark would have done with a history: the service's own engine is fed slot by slot, and
//! each forecast is scored once the time that it spoke of has passed.

mod decided;
mod figures;
mod forecasts;
mod options;
mod packing;
pub mod peers;
mod quota_score;
mod replay;
pub mod report;
mod requests;
mod score;
pub mod sizer;
mod summary;
pub mod tenants;
mod tide;
pub mod verdict;
pub mod workloads;

use tidemark_draw::Span;
use tidemark_features::{PerResource, Resource};
use tidemark_history::History;
use tidemark_history::prometheus::WorkloadHistory;

pub use crate::decided::Decided;
pub use crate::figures::{Figures, ModelScore, Namespace, Totals};
pub use crate::forecasts::ForecastWriter;
pub use crate::options::{DEFAULT_NODE_SIZE, Options};
pub use crate::packing::PackingScore;
pub use crate::quota_score::QuotaScore;
use crate::replay::Replay;
pub use crate::requests::RequestWriter;
use crate::score::Rules;
pub use crate::summary::Backtest;
use crate::summary::Replayed;

/// How many rows' decisions pass between the threads at a time.
const BATCH_ROWS: usize = 2048;

/// Replays `history`, showing each decision to `decided` in order. `None` if it is empty.
pub fn run(history: &History, options: Options, decided: impl FnMut(&Decided)) -> Option<Backtest> {
    run_with_workloads(history, &WorkloadHistory::default(), options, decided)
}

/// As [`run`], for a history from Prometheus, whose workloads are read apart from it.
pub fn run_with_workloads(
    history: &History,
    measured: &WorkloadHistory,
    options: Options,
    mut decided: impl FnMut(&Decided),
) -> Option<Backtest> {
    let (first, last) = history.span()?;
    let span = Span::new(first, last, if history.namespaces().len() > 200 { 120 } else { 240 });
    let rules = Rules::new(last - first, options.settings.quantile);
    let start = |resource| Replay::new(history, measured, first, &options, resource);
    let finish = |replay: Replay, resource: Resource| Replayed {
        packing: replay.packer.map(|it| it.finish(last, options.node_size[resource])).unwrap_or_default(),
        workloads: replay.workloads.named(),
        engine: replay.engine,
        scorers: replay.scorers,
    };
    let replayed = std::thread::scope(|scope| {
        let (sender, batches) = std::sync::mpsc::sync_channel(4);
        let other = scope.spawn(|| {
            // Made here, so that the two threads share no cache line.
            let mut memory = start(Resource::Memory);
            let mut decisions = history.rows().map(|row| memory.take(row, &rules, span)).peekable();
            while decisions.peek().is_some()
                && sender.send(decisions.by_ref().take(BATCH_ROWS).collect::<Vec<_>>()).is_ok()
            {}
            drop((decisions, sender));
            finish(memory, Resource::Memory)
        });
        let mut cpu = start(Resource::Cpu);
        for (row, of_memory) in history.rows().zip(batches.into_iter().flatten()) {
            for decision in cpu.take(row, &rules, span).into_iter().chain(of_memory) {
                decided(&decision);
            }
        }
        let cpu = finish(cpu, Resource::Cpu);
        PerResource { cpu, memory: other.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)) }
    });
    let mut backtest = Backtest::new(history, (first, last), span, &rules, &options, replayed);
    backtest.notes.extend(measured.notes.iter().cloned());
    Some(backtest)
}
