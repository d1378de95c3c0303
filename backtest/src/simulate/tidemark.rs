//! The product's engine and policies on the simulated cluster, with a QuotaPolicy that oversells and a
//! NodePolicy with steering, relief and cap stepping, all at their defaults.

use tidemark_engine::{Engine, Settings};
use tidemark_features::{Aggregator, PerResource, Quantity, Reading, Resource, Signal};
use tidemark_policy::fair_share::{self, Claim, Holding};
use tidemark_policy::grant::Grant;
use tidemark_policy::node::heat::{self, Gauge, Level, Thermostat, Thresholds};
use tidemark_policy::node::relief::{self, Cause, Haven, Resident, Source, Spared, Verdict};
use tidemark_policy::node::steering::{Door, keep_one_open};
use tidemark_policy::node::{Load, load, pressure, scaled, sum};
use tidemark_policy::peaks::Peaks;
use tidemark_policy::pod::{Container, PodResources, Stated};
use tidemark_policy::{quota, shrink};

use super::cluster::{Cluster, Manager, Pod};
use super::world::World;
use crate::tenants::START;

const UNSCHEDULABLE_MINUTES: usize = 10;
const EVICTIONS_PER_MINUTE: usize = 10;
const EVICTIONS_PER_NODE: usize = 3;
const HOLD_MINUTES: usize = 2;
const COOLDOWN_MINUTES: usize = 30;
const PRESSED_SHARE: f64 = 0.2;
const RECOVERY_SECONDS: i64 = 7200;
/// Of each tenant's one workload, and of its one container.
const APP: &str = "app";

#[derive(Default)]
struct Namespace {
    samples: Aggregator,
    /// The most that one Pod has used in the open slot.
    slot_peak: Load,
    peaks: Peaks,
    forecast: PerResource<quota::Inputs>,
    grants: PerResource<Grant>,
    pacing: PerResource<quota::State>,
}

pub(super) struct Tidemark {
    engine: Engine,
    namespaces: Vec<Namespace>,
    limits: Thresholds,
    thermostats: Vec<Thermostat>,
    /// Until when each node is closed after an eviction.
    holds: Vec<usize>,
    pressed_at: Option<i64>,
}

fn now(cluster: &Cluster) -> i64 {
    START.unix_seconds() + 60 * cluster.minute as i64
}

fn gauge(cluster: &Cluster, node: usize) -> Gauge {
    let (used, capacity) = (cluster.nodes[node].used, cluster.world.node);
    Gauge { used, capacity, available: capacity.memory - used.memory }
}

impl Tidemark {
    pub fn new(world: &World, caps: PerResource<f64>) -> Self {
        Self {
            engine: Engine::new(Settings { caps, ..Settings::default() }),
            namespaces: world.workloads.iter().map(|_| Namespace::default()).collect(),
            limits: Thresholds::default(),
            thermostats: vec![Thermostat::default(); world.nodes],
            holds: vec![0; world.nodes],
            pressed_at: None,
        }
    }

    fn level(&self, cluster: &Cluster, node: usize) -> Level {
        self.thermostats[node].level(now(cluster), &self.limits)
    }

    fn learn(&mut self, cluster: &Cluster) {
        let (now, nodes) = (now(cluster), 0..cluster.nodes.len());
        let saturation: Vec<f64> = nodes
            .map(|node| heat::saturation(&gauge(cluster, node), self.level(cluster, node), &self.limits))
            .collect();
        let ceiling =
            self.pressed_at.map(|at| pressure::ceiling(pressure::PRESSED_CAPS, now - at, RECOVERY_SECONDS));
        for ((namespace, tenant), workload) in
            self.namespaces.iter_mut().zip(&cluster.tenants).zip(&cluster.world.workloads)
        {
            let (running, used) =
                (tenant.running().count() as f64, sum(tenant.running().map(|pod| pod.used)));
            let waited: f64 = tenant.pods.iter().filter_map(|pod| Some(saturation[pod.node?])).sum();
            let mut add = |signal, value| namespace.samples.add(1000 * now, signal, value);
            for r in Resource::ALL {
                add(Signal::usage(r), used[r]);
                add(Signal::requests(r), tenant.pods.len() as f64 * workload.pod[r]);
                add(Signal::shrinkable_requests(r), running * workload.pod[r]);
                add(
                    Signal::refused(r),
                    tenant.replicas.saturating_sub(tenant.pods.len()) as f64 * workload.pod[r],
                );
                namespace.slot_peak[r] =
                    tenant.running().map(|pod| pod.used[r]).fold(namespace.slot_peak[r], f64::max);
            }
            add(Signal::CpuPressure, waited / running.max(1.0));
            add(Signal::OomKills, tenant.oom_kills as f64);
            if cluster.minute % 5 != 4 {
                continue;
            }

            let peak = std::mem::take(&mut namespace.slot_peak);
            if running > 0.0 {
                namespace.peaks.note(APP, APP, peak, now);
            }
            let reading: Reading = std::mem::take(&mut namespace.samples).reading();
            let slot = START + cluster.minute as i64 / 5;
            let Ok(learned) = self.engine.step(&workload.name, slot, &reading) else { continue };
            for r in Resource::ALL {
                namespace.forecast[r] = learned.resource_state(r).last_quota_inputs(0).unwrap_or_default();
                let ratio =
                    learned.resource_state(r).decided().map_or(1.0, |(_, _, decision)| decision.ratio);
                namespace.grants[r].ratio = ceiling.map_or(ratio, |ceiling| ratio.min(ceiling[r]));
            }
        }
    }

    /// Returns whether a Pod was evicted.
    fn relieve(&mut self, cluster: &mut Cluster, node: usize) -> bool {
        let (mut places, mut residents) = (Vec::new(), Vec::new());
        for (tenant, pods) in cluster.tenants.iter().map(|it| &it.pods).enumerate() {
            for (position, pod) in pods.iter().enumerate().filter(|(_, pod)| pod.node == Some(node)) {
                let spared =
                    (pod.moved && cluster.minute - pod.since < COOLDOWN_MINUTES).then_some(Spared::JustMoved);
                places.push((tenant, position));
                residents.push(Resident {
                    used: pod.used,
                    requests: pod.admitted,
                    spared,
                    ..Resident::default()
                });
            }
        }
        let open = |at: &usize| self.level(cluster, *at) == Level::Cool && self.holds[*at] <= cluster.minute;
        let cool: Vec<usize> =
            (0..cluster.nodes.len()).filter(|at| !cluster.nodes[*at].down).filter(open).collect();
        let haven = |at: &usize| Haven {
            gauge: gauge(cluster, *at),
            free: sum([cluster.world.node, scaled(cluster.nodes[*at].requested, -1.0)]),
            limits: self.limits,
        };
        let source = Source { gauge: gauge(cluster, node), limits: self.limits, cause: Cause::Heat };
        let verdict =
            relief::next(&source, &residents, &cool.iter().map(haven).collect::<Vec<_>>(), |_, _| true);
        let Verdict::Evict { pod, to, arriving, .. } = verdict else { return false };
        cluster.evict(places[pod].0, places[pod].1);
        if let Some(to) = to.map(|to| &mut cluster.nodes[cool[to]]) {
            to.used = sum([to.used, arriving]);
        }
        self.holds[node] = cluster.minute + 1 + HOLD_MINUTES;
        true
    }

    fn guard(&mut self, cluster: &mut Cluster) {
        let nodes = 0..cluster.nodes.len();
        let hot: Vec<usize> = nodes.clone().filter(|node| self.level(cluster, *node) >= Level::Hot).collect();
        if pressure::is_pressed(hot.len(), nodes.len(), PRESSED_SHARE) {
            self.pressed_at = Some(now(cluster));
        }
        let mut allowed = EVICTIONS_PER_MINUTE;
        for node in hot {
            allowed -=
                (0..EVICTIONS_PER_NODE.min(allowed)).take_while(|_| self.relieve(cluster, node)).count();
        }
        let door = |node: usize| Door {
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

impl Manager for Tidemark {
    fn plan(&mut self, cluster: &mut Cluster) {
        let (now, minute, world) = (now(cluster), cluster.minute, cluster.world);
        let is_stuck = |pod: &&Pod| pod.node.is_none() && pod.since + UNSCHEDULABLE_MINUTES <= minute;
        let stuck: Vec<usize> =
            cluster.tenants.iter().map(|it| it.pods.iter().filter(is_stuck).count()).collect();
        let mut quotas = vec![Load::default(); stuck.len()];
        for r in Resource::ALL {
            let draft = |at: usize| -> (quota::Inputs, Claim) {
                let (tenant, workload, namespace) =
                    (&cluster.tenants[at], &world.workloads[at], &self.namespaces[at]);
                let (pods, size) = (tenant.pods.len(), workload.pod[r]);
                let scheduled_surge = tenant.running().count().div_ceil(4);
                let inputs = quota::Inputs {
                    declared: Some(pods as f64 * size),
                    refused: tenant.replicas.saturating_sub(pods) as f64 * size,
                    surge: tenant
                        .asked()
                        .max(tenant.replicas + tenant.surge())
                        .saturating_sub(pods.max(tenant.replicas)) as f64
                        * size,
                    rises_paused: stuck[at] > tenant.surge().min(scheduled_surge),
                    min: Some(quota::DEFAULT_MIN[r]),
                    max: Some(workload.max[r]),
                    ..namespace.forecast[r]
                };
                let admitted: f64 = tenant.pods.iter().map(|pod| pod.admitted[r]).sum();
                let holding = Holding {
                    weight: 1.0,
                    ratio: if admitted > 0.0 { pods as f64 * size / admitted } else { 1.0 },
                    scheduled: tenant.running().map(|pod| pod.admitted[r]).sum(),
                    surge: scheduled_surge as f64 * size,
                    terminating: 0.0,
                };
                let decision = quota::decide(r, &inputs, &mut namespace.pacing[r].clone(), now);
                (inputs, Claim::new(&inputs, &decision, &holding))
            };
            let (inputs, claims): (Vec<_>, Vec<_>) = (0..stuck.len()).map(draft).unzip();
            let shares = stuck
                .iter()
                .any(|count| *count > 0)
                .then(|| fair_share::share_cluster(world.capacity()[r], &claims));
            for (at, inputs) in inputs.into_iter().enumerate() {
                let cut = shares.as_ref().map(|shares| shares[at]).filter(|share| *share < claims[at].quota);
                let inputs = quota::Inputs { max: cut.or(inputs.max), ..inputs };
                quotas[at][r] = quota::decide(r, &inputs, &mut self.namespaces[at].pacing[r], now).quota;
            }
        }
        cluster.tenants.iter_mut().zip(quotas).for_each(|(tenant, quota)| tenant.quota = Some(quota));
    }

    fn admit(&self, cluster: &Cluster, tenant: usize) -> Load {
        let (namespace, declared) = (&self.namespaces[tenant], cluster.world.workloads[tenant].pod);
        let mut container = Container { name: APP.into(), ..Container::default() };
        container.resources.requests = Stated::from_fn(|r| Some(Quantity::covering(r, declared[r])));
        let (grants, peaks) = (namespace.grants, namespace.peaks.of(APP));
        let setting = shrink::Setting { grants, peaks, now: now(cluster), ..Default::default() };
        let pod = PodResources { containers: vec![container], ..PodResources::default() };
        load(shrink::plan(&pod, &shrink::Record::default(), &setting).pod.requests())
    }

    fn watch(&mut self, cluster: &mut Cluster) {
        for (node, thermostat) in self.thermostats.iter_mut().enumerate() {
            thermostat.observe(now(cluster), &gauge(cluster, node), &self.limits);
        }
        self.learn(cluster);
        self.guard(cluster);
    }
}
