//! The nodes' metrics, which only the leader has.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;

use parking_lot::Mutex;
use prometheus_client::collector::Collector;
use prometheus_client::encoding::{DescriptorEncoder, EncodeMetric};
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use tidemark_cluster::slim::Name;
use tidemark_features::{PerResource, Resource};
use tidemark_policy::node::heat::{Gauge, Level};
use tidemark_predictor::metrics::gauges;

use super::view::NodeView;

#[derive(Debug)]
struct NodeRow {
    name: Name,
    gauge: Option<Gauge>,
    ratio: PerResource<f64>,
    throttled: usize,
}

#[derive(Debug, Default)]
pub struct NodeFigures {
    rows: Vec<NodeRow>,
    /// The number of nodes, by policy and then by level.
    levels: BTreeMap<String, [u32; Level::ALL.len()]>,
    pub ceiling: PerResource<f64>,
}

impl NodeFigures {
    pub fn add(&mut self, node: &NodeView, throttled: usize) {
        if node.rules.is_none() && node.measured.is_none() {
            return;
        }
        let policy = node.rules.map(|rules| rules.name.clone()).unwrap_or_default();
        self.levels.entry(policy).or_default()[node.facts.level as usize] += 1;
        self.rows.push(NodeRow {
            name: node.facts.name.clone(),
            gauge: node.measured.map(|measured| measured.gauge),
            ratio: PerResource::from_fn(|resource| node.object.ratio(resource)),
            throttled,
        });
    }
}

type Outcomes = Family<[(&'static str, &'static str); 1], Counter>;

#[derive(Clone, Debug)]
pub struct NodeMetrics {
    figures: Arc<Mutex<Option<NodeFigures>>>,
    pub evictions: Outcomes,
    pub resizes: Outcomes,
}

impl Default for NodeMetrics {
    fn default() -> Self {
        let zeroed = |outcomes: [&'static str; 4]| {
            let family = Outcomes::default();
            for outcome in outcomes {
                family.get_or_create(&[("outcome", outcome)]).inc_by(0);
            }
            family
        };
        Self {
            figures: Arc::default(),
            evictions: zeroed(["evicted", "observed", "blocked", "failed"]),
            resizes: zeroed(["lowered", "raised", "no_room", "failed"]),
        }
    }
}

impl NodeMetrics {
    pub fn show(&self, figures: Option<NodeFigures>) {
        *self.figures.lock() = figures;
    }
}

impl Collector for NodeMetrics {
    fn encode(&self, mut encoder: DescriptorEncoder) -> fmt::Result {
        for (name, help, family) in [
            (
                "tidemark_evictions",
                "Evictions by outcome: evicted, observed, blocked by a budget, or failed.",
                &self.evictions,
            ),
            ("tidemark_resizes", "Resizes by the tide: lowered, raised, no_room or failed.", &self.resizes),
        ] {
            family.encode(encoder.encode_descriptor(name, help, None, family.metric_type())?)?;
        }
        let encoder = &mut encoder;
        let figures = self.figures.lock();
        let Some(NodeFigures { rows, levels, ceiling }) = &*figures else { return Ok(()) };
        let counts = levels.iter().flat_map(|(policy, counts)| {
            Level::ALL.map(|level| ([policy.as_str(), level.name()], counts[level as usize].into()))
        });
        gauges(
            encoder,
            "tidemark_nodes",
            "Nodes that are unknown, cool, hot or critical.",
            ["policy", "level"],
            counts,
        )?;
        let by_resource = |value: fn(&NodeRow, Resource) -> Option<f64>| {
            rows.iter().flat_map(move |row| {
                Resource::ALL.into_iter().filter_map(move |r| Some(([&*row.name, r.name()], value(row, r)?)))
            })
        };
        gauges(
            encoder,
            "tidemark_node_utilization_ratio",
            "Use over real allocatable.",
            ["node", "resource"],
            by_resource(|row, r| Some(row.gauge?.share(r))),
        )?;
        gauges(
            encoder,
            "tidemark_node_oversell_ratio",
            "Allocatable over real allocatable.",
            ["node", "resource"],
            by_resource(|row, r| Some(row.ratio[r])),
        )?;
        let available = rows.iter().filter_map(|row| Some(([&*row.name], row.gauge?.available)));
        gauges(
            encoder,
            "tidemark_node_memory_available_bytes",
            "Memory that the node can still give to Pods.",
            ["node"],
            available,
        )?;
        gauges(
            encoder,
            "tidemark_node_throttled_pods",
            "Pods that the agent is told to cap.",
            ["node"],
            rows.iter().map(|row| ([&*row.name], row.throttled as f64)),
        )?;
        gauges(
            encoder,
            "tidemark_ratio_ceiling",
            "The highest cap that cap stepping allows.",
            ["resource"],
            ceiling.iter().map(|(r, cap)| ([r.name()], *cap)),
        )
    }
}
