//! The other ways to share a cluster. Where one needs to know demand, it is told the whole run's mean.

use tidemark_features::{PerResource, Resource};
use tidemark_policy::node::{Load, scaled, sum};
use tidemark_policy::quota::fair_share::{ResourceClaim, share};

use crate::cluster::{Cluster, Manager, fits};
use crate::setup::ClusterSetup;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Split {
    Equal,
    ByDemand,
}

impl Split {
    /// Each tenant's part of 1.
    fn parts(self, setup: &ClusterSetup) -> Vec<Load> {
        let weights: Vec<Load> = match self {
            Self::Equal => vec![Load::from_fn(|_| 1.0); setup.workloads.len()],
            Self::ByDemand => setup.workloads.iter().map(|workload| workload.mean_declared()).collect(),
        };
        let total = sum(weights.iter().copied());
        weights.iter().map(|weight| Load::from_fn(|r| weight[r] / total[r])).collect()
    }
}

pub(crate) struct Static(Vec<Load>);

impl Static {
    pub fn new(setup: &ClusterSetup, split: Split, total: f64) -> Self {
        let all = scaled(setup.capacity(), total);
        // Nobody would set a quota that holds no Pod.
        let quota = |(part, pod): (Load, Load)| Load::from_fn(|r| (part[r] * all[r]).max(pod[r]));
        Self(split.parts(setup).into_iter().zip(setup.workloads.iter().map(|it| it.pod)).map(quota).collect())
    }
}

impl Manager for Static {
    fn plan(&mut self, cluster: &mut Cluster) {
        cluster.tenants.iter_mut().zip(&self.0).for_each(|(tenant, quota)| tenant.quota = Some(*quota));
    }
}

/// As kube-batch's queues: each deserves a weighted share, and what one leaves goes to the others.
pub(crate) struct Queues {
    weights: Vec<Load>,
    /// Whether a queue over its share loses Pods.
    reclaim: bool,
    /// What the shares were made for: the Pods asked for, and the nodes that were up.
    basis: (Vec<usize>, usize),
}

impl Queues {
    pub fn new(setup: &ClusterSetup, weights: Split, reclaim: bool) -> Self {
        Self { weights: weights.parts(setup), reclaim, basis: Default::default() }
    }
}

impl Manager for Queues {
    fn plan(&mut self, cluster: &mut Cluster) {
        let (setup, up) = (cluster.setup, cluster.nodes.iter().filter(|node| !node.down).count());
        let basis = (cluster.tenants.iter().map(|tenant| tenant.replicas).collect(), up);
        if basis == self.basis {
            return;
        }
        self.basis = basis;
        let shares = PerResource::from_fn(|r| {
            let claim = |at: usize| {
                let asked = self.basis.0[at] as f64 * setup.workloads[at].pod[r];
                ResourceClaim { weight: self.weights[at][r], least: 0.0, most: asked }
            };
            share(up as f64 * setup.node[r], &(0..self.weights.len()).map(claim).collect::<Vec<_>>())
        });
        for (at, workload) in setup.workloads.iter().enumerate() {
            // A queue under its share may start one more Pod, even one that takes it over.
            let quota = Load::from_fn(|r| shares[r][at] + workload.pod[r]);
            cluster.tenants[at].quota = Some(quota);
            while self.reclaim
                && let Some(last) = cluster.tenants[at].pods.len().checked_sub(1)
                && !fits(scaled(workload.pod, last as f64), workload.pod, quota)
            {
                cluster.evict(at, last);
            }
        }
    }
}

/// Resizes a quota to what is asked for, with a share to spare, up to the tenant's `max`.
pub(crate) struct Reactive(pub f64);

impl Manager for Reactive {
    fn plan(&mut self, cluster: &mut Cluster) {
        for (tenant, workload) in cluster.tenants.iter_mut().zip(&cluster.setup.workloads) {
            let wanted = scaled(workload.pod, (1.0 + self.0) * tenant.asked() as f64);
            tenant.quota = Some(Load::from_fn(|r| wanted[r].min(workload.max[r])));
        }
    }
}

/// Divides every Pod's requests by the same ratios, and sets no quota.
pub(crate) struct Fixed(pub PerResource<f64>);

impl Manager for Fixed {
    fn admit(&self, cluster: &Cluster, tenant: usize) -> Load {
        Load::from_fn(|resource: Resource| cluster.setup.workloads[tenant].pod[resource] / self.0[resource])
    }
}
