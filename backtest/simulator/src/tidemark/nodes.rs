//! A NodePolicy with steering, relief and cap stepping, all at their defaults.

use tidemark_features::PerResource;
use tidemark_policy::node::heat::{self, Gauge, HeatTracker, Level, Thresholds};
use tidemark_policy::node::relief::{
    self, EvictionCandidate, ReliefCause, ReliefVerdict, SourceNode, SpareReason, TargetNode,
};
use tidemark_policy::node::steering::{NodeGate, keep_one_open};
use tidemark_policy::node::{pressure, scaled, sum};

use crate::cluster::Cluster;

const EVICTIONS_PER_MINUTE: usize = 10;
const EVICTIONS_PER_NODE: usize = 3;
const HOLD_MINUTES: usize = 2;
const COOLDOWN_MINUTES: usize = 30;
const PRESSED_SHARE: f64 = 0.2;
const RECOVERY_SECONDS: i64 = 7200;

pub(crate) struct NodeGuard {
    limits: Thresholds,
    thermostats: Vec<HeatTracker>,
    /// Until when each node is closed after an eviction.
    holds: Vec<usize>,
    pressed_at: Option<i64>,
}

fn gauge(cluster: &Cluster, node: usize) -> Gauge {
    let used = cluster.nodes[node].used;
    let capacity = cluster.setup.node;
    Gauge { used, capacity, available: capacity.memory - used.memory }
}

impl NodeGuard {
    pub fn new(nodes: usize) -> Self {
        Self {
            limits: Thresholds::default(),
            thermostats: vec![HeatTracker::default(); nodes],
            holds: vec![0; nodes],
            pressed_at: None,
        }
    }

    /// Takes in the minute's usage.
    pub fn observe(&mut self, cluster: &Cluster) {
        for (node, thermostat) in self.thermostats.iter_mut().enumerate() {
            thermostat.observe(cluster.now(), &gauge(cluster, node), &self.limits);
        }
    }

    /// The CPU pressure that the Pods on each node feel.
    pub fn saturation(&self, cluster: &Cluster) -> Vec<f64> {
        let of = |node| heat::saturation(&gauge(cluster, node), self.level(cluster, node), &self.limits);
        (0..cluster.nodes.len()).map(of).collect()
    }

    /// The highest ratios that new Pods may get after the cluster was under pressure.
    pub fn ratio_ceiling(&self, now: i64) -> Option<PerResource<f64>> {
        self.pressed_at.map(|at| pressure::ceiling(pressure::PRESSED_CAPS, now - at, RECOVERY_SECONDS))
    }

    fn level(&self, cluster: &Cluster, node: usize) -> Level {
        self.thermostats[node].level(cluster.now(), &self.limits)
    }

    /// Returns whether a Pod was evicted.
    fn relieve(&mut self, cluster: &mut Cluster, node: usize) -> bool {
        let (mut places, mut residents) = (Vec::new(), Vec::new());
        for (tenant, pods) in cluster.tenants.iter().map(|it| &it.pods).enumerate() {
            for (position, pod) in pods.iter().enumerate().filter(|(_, pod)| pod.node == Some(node)) {
                let spared = (pod.moved && cluster.minute - pod.since < COOLDOWN_MINUTES)
                    .then_some(SpareReason::JustMoved);
                places.push((tenant, position));
                residents.push(EvictionCandidate {
                    used: pod.used,
                    requests: pod.admitted,
                    spared,
                    ..EvictionCandidate::default()
                });
            }
        }
        let open = |at: &usize| self.level(cluster, *at) == Level::Cool && self.holds[*at] <= cluster.minute;
        let cool: Vec<usize> =
            (0..cluster.nodes.len()).filter(|at| !cluster.nodes[*at].down).filter(open).collect();
        let haven = |at: &usize| TargetNode {
            gauge: gauge(cluster, *at),
            free: sum([cluster.setup.node, scaled(cluster.nodes[*at].requested, -1.0)]),
            thresholds: self.limits,
        };
        let source =
            SourceNode { gauge: gauge(cluster, node), thresholds: self.limits, cause: ReliefCause::Heat };
        let verdict =
            relief::next(&source, &residents, &cool.iter().map(haven).collect::<Vec<_>>(), |_, _| true);
        let ReliefVerdict::Evict { pod, to, arriving, .. } = verdict else { return false };
        cluster.evict(places[pod].0, places[pod].1);
        if let Some(to) = to.map(|to| &mut cluster.nodes[cool[to]]) {
            to.used = sum([to.used, arriving]);
        }
        self.holds[node] = cluster.minute + 1 + HOLD_MINUTES;
        true
    }

    /// Evicts from hot nodes, and sets the taints.
    pub fn act(&mut self, cluster: &mut Cluster) {
        let nodes = 0..cluster.nodes.len();
        let hot: Vec<usize> = nodes.clone().filter(|node| self.level(cluster, *node) >= Level::Hot).collect();
        if pressure::is_pressed(hot.len(), nodes.len(), PRESSED_SHARE) {
            self.pressed_at = Some(cluster.now());
        }
        let mut allowed = EVICTIONS_PER_MINUTE;
        for node in hot {
            allowed -=
                (0..EVICTIONS_PER_NODE.min(allowed)).take_while(|_| self.relieve(cluster, node)).count();
        }
        let door = |node: usize| NodeGate {
            groups: vec![()],
            close: self.level(cluster, node) == Level::Critical || self.holds[node] > cluster.minute + 1,
            heat: gauge(cluster, node).heat(),
        };
        let mut doors: Vec<_> = nodes.map(door).collect();
        if doors.iter().all(|door| door.close) {
            keep_one_open(&mut doors);
        }
        for (node, door) in doors.iter().enumerate() {
            let avoided = self.level(cluster, node) >= Level::Hot;
            (cluster.nodes[node].closed, cluster.nodes[node].avoided) = (door.close, avoided);
        }
    }
}
