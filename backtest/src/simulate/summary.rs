//! Runs summed up over their seeds, and as text.

use std::fmt;

use serde::Serialize;
use tidemark_features::{DAY, PerResource, Resource};
use tidemark_policy::node::Load;

use super::{Outcome, Scenario, Split, Strategy, World};
use crate::table::columns;

/// Over the seeds.
#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
pub struct Spread {
    pub mean: f64,
    /// The sample standard deviation; 0 for one seed.
    pub deviation: f64,
}

impl Spread {
    fn show(self, factor: f64, decimals: usize) -> String {
        format!("{:.decimals$} ±{:.decimals$}", factor * self.mean, factor * self.deviation)
    }
}

/// One strategy in one scenario. [`Outcome`] explains the figures.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Entry {
    pub strategy: &'static str,
    pub settings: String,
    pub cpu_utilization: Spread,
    pub memory_utilization: Spread,
    pub packed: Spread,
    pub oom_kills: Spread,
    pub evictions: Spread,
    pub refused_pod_minutes: Spread,
    pub pending_pod_minutes: Spread,
    /// From need to a scheduled Pod: all the minutes waited, for each Pod that was scheduled.
    pub wait_minutes: Spread,
    pub least_served: Spread,
}

fn describe(strategy: Strategy) -> (&'static str, String) {
    let by = |split| if split == Split::Equal { "equal" } else { "by demand" };
    match strategy {
        Strategy::Static(split, total) => ("static split", format!("{}, {total} × capacity", by(split))),
        Strategy::LimitRange => ("LimitRange", "no quota".into()),
        Strategy::Queues { weights, reclaim } => {
            ("weighted queues", format!("{}{}", by(weights), if reclaim { ", reclaiming" } else { "" }))
        }
        Strategy::Reactive(spare) => ("reactive scaler", format!("{}% spare", 100.0 * spare)),
        Strategy::Fixed(ratios) => ("fixed ratio", format!("{:.2} and {:.2}", ratios.cpu, ratios.memory)),
        Strategy::Tidemark { caps } => ("Tidemark", format!("caps {} and {}", caps.cpu, caps.memory)),
    }
}

impl Entry {
    pub(super) fn new(strategy: Strategy, runs: &[Outcome]) -> Self {
        let spread = |figure: fn(&Outcome) -> f64| {
            let mean = runs.iter().map(figure).sum::<f64>() / runs.len() as f64;
            let squares: f64 = runs.iter().map(|run| (figure(run) - mean).powi(2)).sum();
            Spread { mean, deviation: (squares / (runs.len().max(2) - 1) as f64).sqrt() }
        };
        let (strategy, settings) = describe(strategy);
        Self {
            strategy,
            settings,
            cpu_utilization: spread(|run| run.utilization.cpu),
            memory_utilization: spread(|run| run.utilization.memory),
            packed: spread(|run| run.packed),
            oom_kills: spread(|run| run.oom_kills as f64),
            evictions: spread(|run| run.evictions as f64),
            refused_pod_minutes: spread(|run| run.refused_minutes as f64),
            pending_pod_minutes: spread(|run| run.pending_minutes as f64),
            wait_minutes: spread(|run| {
                (run.refused_minutes + run.pending_minutes) as f64 / run.pods_scheduled.max(1) as f64
            }),
            least_served: spread(|run| run.least_served),
        }
    }

    fn row(&self) -> Vec<String> {
        vec![
            self.strategy.into(),
            self.settings.clone(),
            self.cpu_utilization.show(100.0, 1),
            self.memory_utilization.show(100.0, 1),
            self.packed.show(100.0, 0),
            self.oom_kills.show(1.0, 0),
            self.evictions.show(1.0, 0),
            self.refused_pod_minutes.show(0.001, 0),
            self.wait_minutes.show(1.0, 1),
            self.least_served.show(100.0, 0),
        ]
    }
}

/// One scenario. A change is relative, and absent where the rival's figure is 0.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Standings {
    pub scenario: Scenario,
    /// The static split comes first, and Tidemark last.
    pub strategies: Vec<Entry>,
    pub utilization_against_static: PerResource<Option<f64>>,
    pub oom_kills_against_fixed: Option<f64>,
}

impl Standings {
    pub(super) fn new(scenario: Scenario, mut strategies: Vec<Entry>, fixed: Entry, ours: Entry) -> Self {
        let change =
            |ours: Spread, theirs: Spread| (theirs.mean > 0.0).then(|| ours.mean / theirs.mean - 1.0);
        let utilization_against_static = PerResource {
            cpu: change(ours.cpu_utilization, strategies[0].cpu_utilization),
            memory: change(ours.memory_utilization, strategies[0].memory_utilization),
        };
        let oom_kills_against_fixed = change(ours.oom_kills, fixed.oom_kills);
        strategies.extend([fixed, ours]);
        Self { scenario, strategies, utilization_against_static, oom_kills_against_fixed }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Comparison {
    pub tenants: usize,
    pub nodes: usize,
    pub node_size: Load,
    /// After the warm-up.
    pub days: f64,
    pub seeds: u64,
    pub caps: PerResource<f64>,
    pub scenarios: Vec<Standings>,
}

impl Comparison {
    pub(super) fn new(world: &World, seeds: u64, caps: PerResource<f64>, scenarios: Vec<Standings>) -> Self {
        let days = (world.slots() - world.warm_up_slots) as f64 / DAY as f64;
        Self {
            tenants: world.workloads.len(),
            nodes: world.nodes,
            node_size: world.node,
            days,
            seeds,
            caps,
            scenarios,
        }
    }
}

impl fmt::Display for Comparison {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        const HEADER: [&str; 10] = [
            "strategy",
            "best settings",
            "CPU %",
            "memory %",
            "packed %",
            "OOM kills",
            "evictions",
            "refused",
            "wait",
            "least %",
        ];
        let Self { tenants, nodes, days, seeds, .. } = self;
        let [cpu, memory] = Resource::ALL.map(|r| r.show(self.node_size[r]));
        writeln!(
            f,
            "{tenants} tenants on {nodes} nodes of {cpu} cores and {memory}, for {days:.0} days. Mean ± deviation over {seeds} seeds."
        )?;
        let percent = |change: f64| format!("{:+.1}%", (1000.0 * change).round() / 10.0 + 0.0);
        for standings in &self.scenarios {
            let table = columns(&HEADER, 2, standings.strategies.iter().map(Entry::row));
            let [cpu, memory] = Resource::ALL
                .map(|r| standings.utilization_against_static[r].map_or("unknown".into(), percent));
            let kills = standings
                .oom_kills_against_fixed
                .map_or("The fixed ratio has no OOM kills to reduce".into(), |change| {
                    format!("Against the fixed ratio: OOM kills {}", percent(change))
                });
            let name = standings.scenario.name();
            writeln!(f, "\n{name}\n{table}\nAgainst the static split: CPU {cpu}, memory {memory}. {kills}.")?;
        }
        f.write_str(
            "\npacked: declared requests that run, over capacity. refused: thousands of Pod-minutes.\n\
             wait: minutes from need to a scheduled Pod. least: of its need, what the worst-served tenant got.\n",
        )
    }
}
