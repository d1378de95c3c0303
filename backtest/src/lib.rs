//! What Tidemark would have done with a history: the service's own engine is fed slot by slot, and
//! each forecast is scored once the time that it spoke of has passed.

mod forecasts;
pub mod report;
mod score;
mod summary;
pub mod table;
pub mod tenants;
mod verdict;

use tidemark_draw::Span;
use tidemark_engine::{Change, Engine, Refusal, Settings};
use tidemark_features::{PerResource, Resource, Signal, Slot};
use tidemark_history::History;
use tidemark_model::{DEFAULT_QUANTILE, Kind, Spec};

pub use crate::forecasts::ForecastWriter;
use crate::score::{Observation, Rules, Scorer};
pub use crate::summary::{Backtest, Figures, ModelScore, Namespace, Totals};

/// What was decided for one resource of one namespace, having seen `slot` and nothing later.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Decided<'a> {
    pub slot: Slot,
    pub namespace: &'a str,
    pub resource: Resource,
    /// `None` until some usage is known.
    pub bound: Option<f64>,
    pub quota: f64,
    pub ratio: f64,
}

/// An engine whose registry holds one model of each kind, in the order of [`Kind::ALL`].
fn engine_with_baselines(settings: Settings) -> Engine {
    let mut engine = Engine::new(Settings { max_namespaces: usize::MAX, ..settings });
    for kind in Kind::ALL.into_iter().skip(engine.registry().infos().len()) {
        let added = engine
            .change(&Change::Add { id: kind.name().to_owned(), spec: Spec::new(kind, DEFAULT_QUANTILE) });
        debug_assert_eq!(added, Ok(()));
    }
    engine
}

/// Replays `history`, showing each decision to `decided` as it is made. `None` if it is empty.
pub fn run(history: &History, settings: Settings, mut decided: impl FnMut(Decided)) -> Option<Backtest> {
    let (first, last) = history.span()?;
    let names = history.namespaces();
    let span = Span::new(first, last, if names.len() > 200 { 120 } else { 240 });
    let rules = Rules::new(last - first, settings.quantile);
    let mut engine = engine_with_baselines(settings);
    let mut scorers: Vec<PerResource<Option<Scorer>>> =
        names.iter().map(|_| PerResource::default()).collect();

    for row in history.rows() {
        let (slot, namespace) = (row.slot, names[row.namespace].as_str());
        let tenant = match engine.step(namespace, slot, &row.reading) {
            Ok(tenant) => tenant,
            Err(Refusal::Late | Refusal::Full(_)) => {
                unreachable!("rows come in order, and there is no limit")
            }
        };
        for resource in Resource::ALL {
            let lane = tenant.lane(resource);
            let Some((_, quota, ratio)) = lane.decided().filter(|(at, ..)| *at == slot) else { continue };
            let ours = lane.bounds(0);
            decided(Decided {
                slot,
                namespace,
                resource,
                bound: ours.map(|b| b.hour),
                quota: quota.quota,
                ratio: ratio.ratio,
            });
            scorers[row.namespace][resource].get_or_insert_with(|| Scorer::new(span)).add(
                &rules,
                &Observation {
                    slot,
                    usage: row.reading.get(Signal::usage(resource)),
                    declared: row.reading.get(Signal::requests(resource)),
                    bounds: std::array::from_fn(|model| lane.bounds(model).unwrap_or_default().hour),
                    day_bound: ours.unwrap_or_default().day,
                    quota: quota.quota,
                    ratio: ratio.ratio,
                },
            );
        }
    }
    Some(Backtest::new(history, (first, last), span, &rules, &engine, scorers))
}
