//! What happens to a cluster, as a function of the seed and the minute alone.

use std::str::FromStr;

use serde::Serialize;
use tidemark_policy::node::Load;

use crate::setup::{ClusterSetup, Demand};

pub(crate) const DAY_MINUTES: usize = 1440;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Scenario {
    Steady,
    Burst,
    NodeFailure,
    Jitter,
    Runaway,
}

impl Scenario {
    pub const ALL: [Self; 5] = [Self::Steady, Self::Burst, Self::NodeFailure, Self::Jitter, Self::Runaway];

    pub fn name(self) -> &'static str {
        ["steady", "burst", "node-failure", "jitter", "runaway"][self as usize]
    }
}

impl FromStr for Scenario {
    type Err = String;

    fn from_str(name: &str) -> Result<Self, String> {
        let known = Self::ALL.into_iter().find(|scenario| scenario.name() == name);
        known.ok_or_else(|| format!("use one of {}", Self::ALL.map(Self::name).join(", ")))
    }
}

/// What a draw is for, so that no two draws agree by accident.
#[derive(Clone, Copy)]
enum Draw {
    Order,
    Incident,
    Rollout,
    Skew,
    Delay,
    Node,
}

pub(crate) struct Script<'a> {
    setup: &'a ClusterSetup,
    scenario: Scenario,
    seed: u64,
    tenants: usize,
    /// For each workload, its tenant's place in a shuffle. Incidents strike the first.
    places: Vec<usize>,
    /// The minute of the day at which each workload rolls out, on the day that was last asked for.
    rollouts: (usize, Vec<usize>),
}

impl<'a> Script<'a> {
    pub fn new(setup: &'a ClusterSetup, scenario: Scenario, seed: u64) -> Self {
        let tenants = setup.tenants();
        let rollouts = (usize::MAX, Vec::new());
        let mut script = Self { setup, scenario, seed, tenants: tenants.len(), places: Vec::new(), rollouts };
        let mut places: Vec<usize> = (0..tenants.len()).collect();
        script.random(Draw::Order, 0, 0).shuffle(&mut places);
        for (workloads, place) in tenants.into_iter().zip(places) {
            script.places.extend(workloads.map(|_| place));
        }
        script
    }

    fn random(&self, draw: Draw, who: usize, when: usize) -> fastrand::Rng {
        let mix = |state: u64, part: u64| fastrand::Rng::with_seed(state ^ part).u64(..);
        fastrand::Rng::with_seed([self.seed, draw as u64, who as u64, when as u64].into_iter().fold(0, mix))
    }

    /// How many minutes old the incident is, if `scenario` has one of that length going on. They come every
    /// other day, at any hour, and not during the warm-up: the first is a surprise.
    fn incident(&self, scenario: Scenario, minute: usize, length: usize) -> Option<usize> {
        let since = minute.checked_sub(5 * self.setup.warm_up_slots).filter(|_| scenario == self.scenario)?;
        let start = self.random(Draw::Incident, 0, since / (2 * DAY_MINUTES)).usize(..DAY_MINUTES - length);
        (since % (2 * DAY_MINUTES)).checked_sub(start).filter(|age| *age < length)
    }

    /// What the workload at this position needs.
    pub fn demand(&self, at: usize, minute: usize) -> Demand {
        let workload = &self.setup.workloads[at];
        let usual = workload.slots[minute / 5];
        match self.incident(Scenario::Burst, minute, 75) {
            Some(age) if 3 * self.places[at] < self.tenants => {
                let height = ((age + 1) as f64 / 15.0).min(1.0);
                let rise = Load::from_fn(|r| (1.5 * workload.pod[r] - usual.used[r]).max(0.0));
                Demand {
                    replicas: (usual.replicas as f64 * (1.0 + 0.5 * height)).round() as usize,
                    used: Load::from_fn(|r| usual.used[r] + height * rise[r]),
                }
            }
            _ => usual,
        }
    }

    /// The Pods that it asks for beyond its need. They do no work.
    pub fn surplus(&self, at: usize, minute: usize) -> usize {
        let is_first_of_its_tenant = at == 0 || self.places[at - 1] != self.places[at];
        let runs_away = self.places[at] == 0
            && is_first_of_its_tenant
            && self.incident(Scenario::Runaway, minute, 360).is_some();
        if runs_away { 10 * self.setup.nodes } else { 0 }
    }

    /// The first so many nodes are down.
    pub fn failed_nodes(&self, minute: usize) -> usize {
        self.incident(Scenario::NodeFailure, minute, 120).map_or(0, |_| self.setup.nodes.div_ceil(5))
    }

    /// Once a day.
    pub fn rolls_out(&mut self, at: usize, minute: usize) -> bool {
        let day = minute / DAY_MINUTES;
        if self.rollouts.0 != day {
            let starts =
                (0..self.places.len()).map(|at| self.random(Draw::Rollout, at, day).usize(60..DAY_MINUTES));
            self.rollouts = (day, starts.collect());
        }
        minute % DAY_MINUTES == self.rollouts.1[at]
    }

    /// What a workload's Pod of this serial number uses, against its siblings.
    pub fn skew(&self, at: usize, serial: usize) -> f64 {
        0.8 + 0.4 * self.random(Draw::Skew, at, serial).f64()
    }

    /// The minutes until the scheduler sees that Pod.
    pub fn delay(&self, at: usize, serial: usize) -> usize {
        if self.scenario == Scenario::Jitter { self.random(Draw::Delay, at, serial).usize(..=5) } else { 0 }
    }

    /// What is added to a node's score, of which an empty node's is 0 and a full one's 2.
    pub fn noise(&self, node: usize, minute: usize) -> f64 {
        if self.scenario == Scenario::Jitter { self.random(Draw::Node, node, minute).f64() } else { 0.0 }
    }
}
