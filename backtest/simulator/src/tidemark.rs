//! The product's engine and policies on the simulated cluster, with a QuotaPolicy that oversells and a
//! NodePolicy with steering, relief and cap stepping, all at their defaults.

mod nodes;

use tidemark_engine::{Engine, Settings};
use tidemark_features::{Aggregator, PerResource, Quantity, Reading, Resource, Signal};
use tidemark_policy::fair_share::{self, Claim, Holding};
use tidemark_policy::grant::Grant;
use tidemark_policy::node::{Load, load, sum};
use tidemark_policy::peaks::Peaks;
use tidemark_policy::pod::{Container, PodResources, Stated};
use tidemark_policy::{quota, shrink};

use self::nodes::NodeGuard;
use crate::cluster::{Cluster, Manager, Pod, START};
use crate::setup::ClusterSetup;

const UNSCHEDULABLE_MINUTES: usize = 10;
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

pub(crate) struct Tidemark {
    engine: Engine,
    namespaces: Vec<Namespace>,
    nodes: NodeGuard,
}

impl Tidemark {
    pub fn new(setup: &ClusterSetup, caps: PerResource<f64>) -> Self {
        Self {
            engine: Engine::new(Settings { caps, ..Settings::default() }),
            namespaces: setup.workloads.iter().map(|_| Namespace::default()).collect(),
            nodes: NodeGuard::new(setup.nodes),
        }
    }

    fn learn(&mut self, cluster: &Cluster) {
        let now = cluster.now();
        let saturation = self.nodes.saturation(cluster);
        let ceiling = self.nodes.ratio_ceiling(now);
        for ((namespace, tenant), workload) in
            self.namespaces.iter_mut().zip(&cluster.tenants).zip(&cluster.setup.workloads)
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
}

impl Manager for Tidemark {
    fn plan(&mut self, cluster: &mut Cluster) {
        let (now, minute, setup) = (cluster.now(), cluster.minute, cluster.setup);
        let is_stuck = |pod: &&Pod| pod.node.is_none() && pod.since + UNSCHEDULABLE_MINUTES <= minute;
        let stuck: Vec<usize> =
            cluster.tenants.iter().map(|it| it.pods.iter().filter(is_stuck).count()).collect();
        let mut quotas = vec![Load::default(); stuck.len()];
        for r in Resource::ALL {
            let draft = |at: usize| -> (quota::Inputs, Claim) {
                let (tenant, workload, namespace) =
                    (&cluster.tenants[at], &setup.workloads[at], &self.namespaces[at]);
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
                .then(|| fair_share::share_cluster(setup.capacity()[r], &claims));
            for (at, inputs) in inputs.into_iter().enumerate() {
                let cut = shares.as_ref().map(|shares| shares[at]).filter(|share| *share < claims[at].quota);
                let inputs = quota::Inputs { max: cut.or(inputs.max), ..inputs };
                quotas[at][r] = quota::decide(r, &inputs, &mut self.namespaces[at].pacing[r], now).quota;
            }
        }
        cluster.tenants.iter_mut().zip(quotas).for_each(|(tenant, quota)| tenant.quota = Some(quota));
    }

    fn admit(&self, cluster: &Cluster, tenant: usize) -> Load {
        let (namespace, declared) = (&self.namespaces[tenant], cluster.setup.workloads[tenant].pod);
        let mut container = Container { name: APP.into(), ..Container::default() };
        container.resources.requests = Stated::from_fn(|r| Some(Quantity::covering(r, declared[r])));
        let (grants, peaks) = (namespace.grants, namespace.peaks.of(APP));
        let setting = shrink::Setting { grants, peaks, now: cluster.now(), ..Default::default() };
        let pod = PodResources { containers: vec![container], ..PodResources::default() };
        load(shrink::plan(&pod, &shrink::Record::default(), &setting).pod.requests())
    }

    fn watch(&mut self, cluster: &mut Cluster) {
        self.nodes.observe(cluster);
        self.learn(cluster);
        self.nodes.act(cluster);
    }
}
