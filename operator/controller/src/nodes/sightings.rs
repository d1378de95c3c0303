//! The newest measurement of each node, and what those of the agents say of namespaces.

use std::collections::HashMap;
use std::sync::Arc;

use tidemark_cluster::index::Index;
use tidemark_cluster::slim::{Name, Node, Phase};
use tidemark_cluster::usage::PodUsage;
use tidemark_features::{MIB, Reading, Signal};
use tidemark_policy::node::heat::{Gauge, Level, Thermostat, Thresholds, saturation};
use tidemark_policy::node::{Load, load, sum};

use crate::usage::Measurement;

/// For this long after an agent's report, `metrics.k8s.io` is not heard on that node.
const AGENT_SECONDS: i64 = 45;
/// An older report says nothing of a namespace's usage.
const FRESH_SECONDS: i64 = 60;

#[derive(Clone, Debug, Default)]
pub struct PodSighting {
    pub namespace: String,
    pub name: String,
    pub containers: PodUsage,
    pub throttled: Option<f64>,
    pub pressure: Option<f64>,
    /// How often its memory has risen since it last fell.
    pub rises: u8,
}

pub fn total(containers: &PodUsage) -> Load {
    sum(containers.iter().map(|(_, used)| *used))
}

#[derive(Clone, Debug, Default)]
pub struct Sighting {
    /// Unix seconds.
    pub at: i64,
    pub used: Load,
    pub available: Option<f64>,
    pub pressure: Option<f64>,
    pub by_agent: bool,
    /// By UID.
    pub pods: HashMap<String, PodSighting>,
    pub throttle_error: String,
}

#[derive(Clone, Debug, Default)]
pub struct Watched {
    pub sighting: Arc<Sighting>,
    pub gauge: Gauge,
    pub thermostat: Thermostat,
}

#[derive(Clone, Debug, Default)]
pub struct Sightings(pub HashMap<Name, Watched>);

pub fn limits(index: &Index, node: &Node) -> Thresholds {
    index.node_policy_for(&node.labels).map_or_else(Thresholds::default, |rules| rules.limits())
}

impl Watched {
    /// The share of time that its Pods wait for a CPU.
    pub fn pressure(&self, now: i64, limits: &Thresholds) -> Option<f64> {
        let level = Some(self.thermostat.level(now, limits)).filter(|level| *level != Level::Unknown)?;
        Some(self.sighting.pressure.unwrap_or_else(|| saturation(&self.gauge, level, limits)))
    }
}

impl Sightings {
    pub fn record(&mut self, index: &Index, name: &str, mut sighting: Sighting) {
        let Some((name, node)) = index.nodes().get_key_value(name) else { return };
        let watched = self.0.entry(name.clone()).or_default();
        let before = &watched.sighting;
        if sighting.at < before.at + if before.by_agent && !sighting.by_agent { AGENT_SECONDS } else { 0 } {
            return;
        }
        for (uid, pod) in &mut sighting.pods {
            pod.rises = before.pods.get(uid).map_or(0, |old| {
                match total(&pod.containers).memory - total(&old.containers).memory {
                    MIB.. => old.rises.saturating_add(1),
                    0.0.. => old.rises,
                    _ => 0,
                }
            });
        }
        // The kernel kills at either of two walls: the machine's memory, and that of all Pods together.
        let capacity = load(node.real());
        let of_pods = sum(sighting.pods.values().map(|pod| total(&pod.containers))).memory;
        let available = sighting
            .available
            .map_or(capacity.memory - sighting.used.memory, |it| it.min(capacity.memory - of_pods));
        watched.gauge = Gauge { used: sighting.used, capacity, available };
        watched.thermostat.observe(sighting.at, &watched.gauge, &limits(index, node));
        watched.sighting = Arc::new(sighting);
    }

    /// Forgets the nodes that are gone, and returns the rest.
    pub fn of_known_nodes(&mut self, index: &Index) -> Self {
        self.0.retain(|name, _| index.nodes().contains_key(name));
        self.clone()
    }

    /// `None` while no agent reports.
    pub fn measurement(&self, now: i64) -> Option<Measurement> {
        let mut fresh = self
            .0
            .values()
            .map(|it| &it.sighting)
            .filter(|it| it.by_agent && now - it.at <= FRESH_SECONDS)
            .peekable();
        fresh.peek()?;
        let mut measurement = Measurement { at: now, pods: Default::default(), namespaces: HashMap::new() };
        for pod in fresh.flat_map(|sighting| sighting.pods.values()) {
            measurement
                .pods
                .0
                .entry(pod.namespace.clone())
                .or_default()
                .insert(pod.name.clone(), pod.containers.clone());
        }
        Some(measurement)
    }

    /// Adds the throttling and pressure of a namespace's Pods, each weighted by its use of CPU.
    pub fn add_distress(&self, index: &Index, namespace: &str, reading: &mut Reading, now: i64) {
        let mut sums = [(0.0, 0.0); 2];
        let pods = index.namespace(namespace).into_iter().flat_map(|it| it.pods.values());
        for pod in pods.filter(|pod| pod.phase == Phase::Running) {
            let Some((watched, node)) =
                pod.node.as_ref().and_then(|name| self.0.get(name).zip(index.nodes().get(name)))
            else {
                continue;
            };
            let Some(of_node) = watched.pressure(now, &limits(index, node)) else { continue };
            let seen = watched.sighting.pods.get(&*pod.uid);
            let weight =
                seen.map_or(pod.shape.admitted.cpu.to_f64(), |seen| total(&seen.containers).cpu).max(0.001);
            let signs =
                [seen.and_then(|seen| seen.throttled), seen.and_then(|seen| seen.pressure).or(Some(of_node))];
            for ((sum, weights), sign) in sums.iter_mut().zip(signs) {
                (*sum, *weights) =
                    sign.map_or((*sum, *weights), |sign| (*sum + sign * weight, *weights + weight));
            }
        }
        for (signal, (sum, weights)) in [Signal::CpuThrottled, Signal::CpuPressure].into_iter().zip(sums) {
            if weights > 0.0 && reading.get(signal).is_none() {
                reading.set(signal, sum / weights);
            }
        }
    }
}
