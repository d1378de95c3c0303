//! The product's engine and policies on the simulated cluster, with a QuotaPolicy that oversells and a
//! NodePolicy with steering, relief and cap stepping, all at their defaults.

mod nodes;
pub(crate) mod quotas;

use tidemark_engine::{Engine, Settings};
use tidemark_features::{Aggregator, PerResource, Quantity, Reading, Resource, Signal};
use tidemark_policy::grant::Grant;
use tidemark_policy::node::{Load, load, sum};
use tidemark_policy::peaks::Peaks;
use tidemark_policy::pod::{Container, PodResources, Stated};
use tidemark_policy::shrink;

use self::nodes::NodeKeeper;
use self::quotas::{QuotaKeeper, QuotaTerms};
use crate::cluster::{Cluster, Manager, START};
use crate::setup::ClusterSetup;

/// Of each tenant's one workload, and of its one container.
const APP: &str = "app";

#[derive(Default)]
struct Namespace {
    samples: Aggregator,
    /// The most that one Pod has used in the open slot.
    slot_peak: Load,
    peaks: Peaks,
    grants: PerResource<Grant>,
}

pub(crate) struct Tidemark {
    engine: Engine,
    namespaces: Vec<Namespace>,
    nodes: NodeKeeper,
    pub quotas: QuotaKeeper,
}

impl Tidemark {
    pub fn new(setup: &ClusterSetup, caps: PerResource<f64>, terms: QuotaTerms) -> Self {
        Self {
            engine: Engine::new(Settings { caps, ..Settings::default() }),
            namespaces: setup.workloads.iter().map(|_| Namespace::default()).collect(),
            nodes: NodeKeeper::new(setup.nodes),
            quotas: QuotaKeeper::new(setup.workloads.len(), terms),
        }
    }

    fn learn(&mut self, cluster: &Cluster) {
        let now = cluster.now();
        let saturation = self.nodes.saturation(cluster);
        let ceiling = self.nodes.ratio_ceiling(now);
        for (at, namespace) in self.namespaces.iter_mut().enumerate() {
            let tenant = &cluster.tenants[at];
            let workload = &cluster.setup.workloads[at];
            let running = tenant.running().count() as f64;
            let used = sum(tenant.running().map(|pod| pod.used));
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
                self.quotas.forecasts[at][r] =
                    learned.resource_state(r).last_forecast_inputs(0).unwrap_or_default();
                let ratio =
                    learned.resource_state(r).decided().map_or(1.0, |(_, _, decision)| decision.ratio);
                namespace.grants[r].ratio = ceiling.map_or(ratio, |ceiling| ratio.min(ceiling[r]));
            }
        }
    }
}

impl Manager for Tidemark {
    fn plan(&mut self, cluster: &mut Cluster) {
        self.quotas.plan(cluster);
    }

    fn admit(&self, cluster: &Cluster, tenant: usize) -> Load {
        let namespace = &self.namespaces[tenant];
        let declared = cluster.setup.workloads[tenant].pod;
        let mut container = Container { name: APP.into(), ..Container::default() };
        container.resources.requests = Stated::from_fn(|r| Some(Quantity::covering(r, declared[r])));
        let grants = namespace.grants;
        let peaks = namespace.peaks.of(APP);
        let setting = shrink::ShrinkInputs { grants, peaks, now: cluster.now(), ..Default::default() };
        let pod = PodResources { containers: vec![container], ..PodResources::default() };
        load(shrink::plan(&pod, &shrink::OriginalRequests::default(), &setting).pod.requests())
    }

    fn watch(&mut self, cluster: &mut Cluster) {
        self.nodes.observe(cluster);
        self.learn(cluster);
        self.nodes.act(cluster);
    }
}
