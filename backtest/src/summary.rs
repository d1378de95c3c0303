//! The results of a backtest. Serialised, this is what `--json` prints.

use serde::Serialize;
use tidemark_draw::{Span, Timeline};
use tidemark_engine::{Engine, ForecastOfResource};
use tidemark_features::{DAY, PerResource, Resource, Slot};
use tidemark_history::{Dropped, History};
use tidemark_model::Kind;

use crate::score::{Rules, Scorer, Sums};
use crate::verdict::Verdict;

/// Losses under this share of the peak count as this much, so that two near-perfect forecasts tie.
const LEAST_LOSS: f64 = 1e-4;

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
pub struct ModelScore {
    pub model: Kind,
    pub coverage: f64,
    /// The share of the bound that the peaks left unused.
    pub slack: f64,
    /// Pinball loss, as a multiple of the daily-max rule's.
    pub loss: f64,
}

impl ModelScore {
    /// Coverage and slack over all slots, and the geometric mean of the series' losses.
    fn of(model: Kind, series: &[&Sums]) -> Self {
        let total = |field: &dyn Fn(&Sums) -> f64| series.iter().map(|sums| field(sums)).sum::<f64>();
        let loss =
            |sums: &Sums, model: Kind| (sums.models[model as usize].loss / sums.peak).clamp(LEAST_LOSS, 1e12);
        let relative =
            |sums: &Sums| if sums.peak > 0.0 { loss(sums, model) / loss(sums, Kind::DailyMax) } else { 1.0 };
        let bound = total(&|sums| sums.models[model as usize].bound);
        Self {
            model,
            coverage: 1.0
                - total(&|sums| sums.models[model as usize].missed as f64)
                    / total(&|sums| sums.scored as f64),
            slack: if bound > 0.0 { 1.0 - total(&|sums| sums.peak) / bound } else { 0.0 },
            loss: (total(&|sums| relative(sums).ln()) / series.len() as f64).exp(),
        }
    }

    fn all(series: &[&Sums]) -> Vec<Self> {
        let scored = series.iter().any(|sums| sums.scored > 0);
        Kind::ALL.into_iter().filter(|_| scored).map(|model| Self::of(model, series)).collect()
    }
}

/// One resource of one namespace. Amounts are cores or bytes, as of its last sample.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Figures {
    pub scored_slots: u64,
    pub coverage: Option<f64>,
    pub slack: Option<f64>,
    pub loss: Option<f64>,
    pub bound: Option<f64>,
    pub declared: Option<f64>,
    pub quota: f64,
    pub quota_reason: String,
    pub ratio: f64,
    pub ratio_reason: String,
    /// What the ratio frees once it has reached every Pod.
    pub freed_at_most: f64,
    pub risk: u8,
    pub quota_changes: u64,
    /// Slots in which declared requests rose faster than the quota may.
    pub quota_short_slots: u64,
    pub baselines: Vec<ModelScore>,
    #[serde(skip)]
    pub(crate) timeline: Timeline,
}

impl Figures {
    fn new(scorer: &Scorer, outlook: &ForecastOfResource, slot: Slot) -> Self {
        let (scores, quota, ratio) =
            (ModelScore::all(&[&scorer.sums]), outlook.by_model[0].quota, outlook.ratio(slot));
        Self {
            scored_slots: scorer.sums.scored,
            coverage: scores.first().map(|ours| ours.coverage),
            slack: scores.first().map(|ours| ours.slack),
            loss: scores.first().map(|ours| ours.loss),
            bound: outlook.usage_bound,
            declared: outlook.declared,
            quota: quota.quota,
            quota_reason: quota.reason.to_string(),
            ratio: ratio.ratio,
            ratio_reason: ratio.reason.to_string(),
            freed_at_most: outlook.declared.unwrap_or(0.0) * (1.0 - ratio.ratio.recip()),
            risk: outlook.risk.level(),
            quota_changes: scorer.quota_changes,
            quota_short_slots: scorer.quota_short,
            baselines: scores.into_iter().skip(1).collect(),
            timeline: scorer.timeline.coarsened(scorer.step()),
        }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Namespace {
    pub namespace: String,
    pub last_sample: String,
    /// Whether it has a sample in the history's last day. One that has not frees nothing today.
    pub active: bool,
    #[serde(flatten)]
    pub resources: PerResource<Option<Figures>>,
}

/// One resource, over the namespaces that have enough scored slots.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Totals {
    pub namespaces: usize,
    pub scored_slots: u64,
    pub coverage: Option<f64>,
    pub worst_coverage: Option<f64>,
    pub slack: Option<f64>,
    pub loss: Option<f64>,
    /// Of the bound on the next 24 hours.
    pub day_coverage: Option<f64>,
    /// Declared requests over reserved ones.
    pub gain: Option<f64>,
    /// The share of slots with reserved < usage <= declared.
    pub squeezed: Option<f64>,
    /// The same two for CPU, with running Pods resized in place: a request applies from the next slot on.
    pub resize_gain: Option<f64>,
    pub resize_squeezed: Option<f64>,
    /// These two are over all active namespaces.
    pub declared: Option<f64>,
    pub freed_at_most: f64,
    pub baselines: Vec<ModelScore>,
}

impl Totals {
    fn new(counted: &[&Sums], active: &[&Figures]) -> Self {
        let scores = ModelScore::all(counted);
        let total = |field: fn(&Sums) -> f64| counted.iter().map(|sums| field(sums)).sum::<f64>();
        let share = |part: f64, whole: f64| (whole > 0.0).then(|| part / whole);
        Self {
            namespaces: counted.len(),
            scored_slots: counted.iter().map(|sums| sums.scored).sum(),
            coverage: scores.first().map(|ours| ours.coverage),
            worst_coverage: counted
                .iter()
                .map(|sums| ModelScore::of(Kind::Sgd, &[sums]).coverage)
                .reduce(f64::min),
            slack: scores.first().map(|ours| ours.slack),
            loss: scores.first().map(|ours| ours.loss),
            day_coverage: share(
                total(|s| (s.day_scored - s.day_missed) as f64),
                total(|s| s.day_scored as f64),
            ),
            gain: share(total(|s| s.declared), total(|s| s.reserved)),
            squeezed: share(total(|s| s.squeezed as f64), total(|s| s.with_requests as f64)),
            resize_gain: share(total(|s| s.declared), total(|s| s.resized)),
            resize_squeezed: share(total(|s| s.resize_squeezed as f64), total(|s| s.with_requests as f64))
                .filter(|_| total(|s| s.resized) > 0.0),
            declared: active.iter().filter_map(|figures| figures.declared).reduce(|a, b| a + b),
            freed_at_most: active.iter().fold(0.0, |sum, figures| sum + figures.freed_at_most),
            baselines: scores.into_iter().skip(1).collect(),
        }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Backtest {
    pub verdict: Verdict,
    pub from: String,
    pub to: String,
    pub days: f64,
    pub quantile: f64,
    pub ratio_caps: PerResource<f64>,
    /// Each namespace's first days, which are not scored.
    pub warm_up_days: i64,
    pub samples: usize,
    pub dropped: Dropped,
    /// What was dropped or ignored, in words.
    pub notes: Vec<String>,
    #[serde(flatten)]
    pub totals: PerResource<Option<Totals>>,
    pub namespaces: Vec<Namespace>,
    #[serde(skip)]
    pub(crate) span: Span,
}

impl Backtest {
    pub(crate) fn new(
        history: &History,
        (first, last): (Slot, Slot),
        span: Span,
        rules: &Rules,
        engines: PerResource<&Engine>,
        mut scorers: Vec<PerResource<Option<Scorer>>>,
    ) -> Self {
        let mut namespaces = Vec::new();
        for (name, scorers) in history.namespaces().iter().zip(&mut scorers) {
            let (Some(outlook), Some(of_memory)) =
                (engines.cpu.forecast(name), engines.memory.forecast(name))
            else {
                continue;
            };
            let resources = PerResource::from_fn(|resource| {
                let scorer = scorers[resource].as_mut()?;
                scorer.finish(rules);
                Some(Figures::new(
                    scorer,
                    PerResource { cpu: &outlook, memory: &of_memory }[resource].resources[resource]
                        .as_ref()?,
                    outlook.slot,
                ))
            });
            let (last_sample, active) = (outlook.slot.to_string(), last - outlook.slot <= DAY);
            namespaces.push(Namespace { namespace: name.clone(), last_sample, active, resources });
        }
        let totals = PerResource::from_fn(|resource: Resource| {
            let mut series = scorers.iter().filter_map(|scorers| scorers[resource].as_ref()).peekable();
            series.peek()?;
            let counts =
                |s: &&Scorer| s.sums.scored as i64 * s.step() > rules.least_scored && s.sums.peak > 0.0;
            let counted: Vec<&Sums> = series.filter(counts).map(|scorer| &scorer.sums).collect();
            let active = namespaces.iter().filter(|namespace| namespace.active);
            let active: Vec<&Figures> =
                active.filter_map(|namespace| namespace.resources[resource].as_ref()).collect();
            Some(Totals::new(&counted, &active))
        });
        Self {
            verdict: Verdict::new(&totals, &namespaces, engines.cpu.settings()),
            from: first.to_string(),
            to: last.to_string(),
            days: (last - first + 1) as f64 / DAY as f64,
            quantile: rules.quantile,
            ratio_caps: engines.cpu.settings().caps,
            warm_up_days: rules.warm_up / DAY,
            samples: history.samples(),
            dropped: history.dropped(),
            notes: history.notes(),
            totals,
            namespaces,
            span,
        }
    }

    /// The resources of which the history says anything.
    pub fn resources(&self) -> impl Iterator<Item = (Resource, &Totals)> {
        self.totals.iter().filter_map(|(resource, totals)| Some((resource, totals.as_ref()?)))
    }

    /// What was replayed, in a line.
    pub fn extent(&self) -> String {
        let count = self.namespaces.len();
        let plural = if count == 1 { "" } else { "s" };
        format!("{count} namespace{plural}, {:.1} days, {} to {}", self.days, self.from, self.to)
    }
}

impl Totals {
    /// Our own score and then the baselines'. Empty if nothing was scored.
    pub fn scores(&self) -> impl Iterator<Item = ModelScore> + '_ {
        let ours = || {
            Some(ModelScore {
                model: Kind::Sgd,
                coverage: self.coverage?,
                slack: self.slack?,
                loss: self.loss?,
            })
        };
        ours().into_iter().chain(self.baselines.iter().copied())
    }
}
