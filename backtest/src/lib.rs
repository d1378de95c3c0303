//! What Tidemark would have done with a history: the service's own engine is fed slot by slot, and
//! each forecast is scored once the time that it spoke of has passed.

mod decided;
mod figures;
mod forecasts;
mod quota_score;
pub mod report;
mod score;
mod summary;
pub mod tenants;
mod tide;
pub mod verdict;

use tidemark_draw::Span;
use tidemark_engine::{Change, Engine, Settings};
use tidemark_features::{PerResource, Resource, Signal};
use tidemark_history::{History, Row};
use tidemark_model::{DEFAULT_QUANTILE, Kind, Spec};

pub use crate::decided::Decided;
pub use crate::figures::{Figures, ModelScore, Namespace, Totals};
pub use crate::forecasts::ForecastWriter;
pub use crate::quota_score::QuotaScore;
use crate::score::{Observation, Rules, Scorer};
pub use crate::summary::Backtest;

/// An engine whose registry holds one model of each kind, in the order of [`Kind::ALL`].
fn engine_with_baselines(settings: Settings, names: &[String]) -> Engine {
    let mut engine = Engine::new(Settings { max_namespaces: usize::MAX, ..settings });
    for kind in Kind::ALL.into_iter().skip(engine.registry().infos().len()) {
        let added = engine
            .change(&Change::Add { id: kind.name().to_owned(), spec: Spec::new(kind, DEFAULT_QUANTILE) });
        debug_assert_eq!(added, Ok(()));
    }
    names.iter().for_each(|name| drop(engine.admit(name)));
    engine
}

/// How many rows' decisions pass between the threads at a time.
const BATCH_ROWS: usize = 2048;

/// One resource's part of a replay. Neither resource's models read the other's series, so each can have
/// an engine and a thread to itself.
struct Replay {
    resource: Resource,
    engine: Engine,
    scorers: Vec<Option<Scorer>>,
}

impl Replay {
    fn take<'a>(&mut self, row: Row, names: &'a [String], rules: &Rules, span: Span) -> Option<Decided<'a>> {
        let (resource, slot, namespace, mut reading) =
            (self.resource, row.slot, names[row.namespace].as_str(), row.reading);
        let other = PerResource { cpu: Resource::Memory, memory: Resource::Cpu }[resource];
        [Signal::usage(other), Signal::requests(other)].into_iter().for_each(|signal| reading.clear(signal));
        let cap = self.engine.settings().caps[resource];
        let resource_state = self.engine.step_admitted(namespace, slot, &reading)?.resource_state(resource);
        let (_, quota, ratio) = resource_state.decided().filter(|(at, ..)| *at == slot)?;
        let ours = resource_state.bounds(0);
        let observation = Observation {
            slot,
            usage: reading.get(Signal::usage(resource)),
            declared: reading.get(Signal::requests(resource)),
            bounds: std::array::from_fn(|model| resource_state.bounds(model).unwrap_or_default().hour),
            day_bound: ours.unwrap_or_default().day,
            quota: quota.quota,
            ratio: ratio.ratio,
            tide: (resource == Resource::Cpu)
                .then(|| (resource_state.tide(0).and_then(|it| it.share()), cap)),
        };
        self.scorers[row.namespace].get_or_insert_with(|| Scorer::new(span)).add(rules, &observation);
        Some(Decided {
            slot,
            namespace,
            resource,
            bound: ours.map(|bounds| bounds.hour),
            quota: quota.quota,
            ratio: ratio.ratio,
        })
    }
}

/// Replays `history`, showing each decision to `decided` in order. `None` if it is empty.
pub fn run(history: &History, settings: Settings, mut decided: impl FnMut(Decided)) -> Option<Backtest> {
    let (first, last) = history.span()?;
    let names = history.namespaces();
    let span = Span::new(first, last, if names.len() > 200 { 120 } else { 240 });
    let rules = Rules::new(last - first, settings.quantile);
    let start = |resource| Replay {
        resource,
        engine: engine_with_baselines(settings, names),
        scorers: names.iter().map(|_| None).collect(),
    };
    let mut cpu = start(Resource::Cpu);
    let memory = std::thread::scope(|scope| {
        let (sender, batches) = std::sync::mpsc::sync_channel(4);
        let other = scope.spawn(|| {
            // Made here, so that the two threads share no cache line.
            let (sender, mut memory) = (sender, start(Resource::Memory));
            let mut decisions = history.rows().map(|row| memory.take(row, names, &rules, span)).peekable();
            while decisions.peek().is_some()
                && sender.send(decisions.by_ref().take(BATCH_ROWS).collect::<Vec<_>>()).is_ok()
            {}
            drop(decisions);
            memory
        });
        for (row, of_memory) in history.rows().zip(batches.into_iter().flatten()) {
            cpu.take(row, names, &rules, span).into_iter().chain(of_memory).for_each(&mut decided);
        }
        other.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
    });
    let engines = PerResource { cpu: &cpu.engine, memory: &memory.engine };
    let scorers = cpu
        .scorers
        .into_iter()
        .zip(memory.scorers)
        .map(|(cpu, memory)| PerResource { cpu, memory })
        .collect();
    Some(Backtest::new(history, (first, last), span, &rules, engines, scorers))
}
