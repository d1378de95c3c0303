//! Counts each simulated tenant as the operator counts a namespace, and asks the same planner.

use tidemark_features::{PerResource, Resource};
use tidemark_policy::node::Load;
use tidemark_policy::quota::{
    self, ClusterCapacity, ForecastInputs, Inputs, Participant, QuotaLimits, RequestTotals, StatedBudget,
};

use crate::cluster::{Cluster, Pod};

/// The operator's default for `--unschedulable-after`.
const UNSCHEDULABLE_MINUTES: usize = 10;

/// What the QuotaPolicy states beside each tenant's `max`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct QuotaTerms {
    pub min: Load,
    /// One budget for all the tenants.
    pub budget: PerResource<Option<f64>>,
}

impl Default for QuotaTerms {
    fn default() -> Self {
        Self { min: quota::DEFAULT_MIN, budget: PerResource::default() }
    }
}

pub(crate) struct QuotaKeeper {
    terms: QuotaTerms,
    /// Each tenant's newest forecast.
    pub forecasts: Vec<PerResource<ForecastInputs>>,
    states: Vec<PerResource<quota::State>>,
}

fn is_stuck(pod: &Pod, minute: usize) -> bool {
    pod.node.is_none() && pod.since + UNSCHEDULABLE_MINUTES <= minute
}

fn request_totals(cluster: &Cluster, at: usize, resource: Resource) -> RequestTotals {
    let tenant = &cluster.tenants[at];
    let declared = |pods: usize| pods as f64 * cluster.setup.workloads[at].pod[resource];
    let stuck = tenant.pods.iter().filter(|pod| is_stuck(pod, cluster.minute));
    RequestTotals {
        declared: Some(declared(tenant.pods.len())),
        terminating: 0.0,
        // A tenant tries for all its missing Pods within the minute.
        refused: declared(tenant.asked().saturating_sub(tenant.pods.len())),
        admitted: tenant.pods.iter().map(|pod| pod.admitted[resource]).sum(),
        scheduled: tenant.running().map(|pod| pod.admitted[resource]).sum(),
        stuck: declared(stuck.count()),
        surge: if tenant.is_rolling() { 0.0 } else { declared(tenant.surge()) },
        scheduled_surge: declared(tenant.running().count().min(tenant.replicas).div_ceil(4)),
    }
}

impl QuotaKeeper {
    pub fn new(tenants: usize, terms: QuotaTerms) -> Self {
        Self {
            terms,
            forecasts: vec![PerResource::default(); tenants],
            states: vec![PerResource::default(); tenants],
        }
    }

    pub fn plan(&mut self, cluster: &mut Cluster) {
        for resource in Resource::ALL {
            let budget = Some(StatedBudget { name: "all", amount: self.terms.budget[resource] });
            let mut participants = Vec::new();
            for (at, state) in self.states.iter_mut().enumerate() {
                let limits = QuotaLimits {
                    min: Some(self.terms.min[resource]),
                    max: Some(cluster.setup.workloads[at].max[resource]),
                    ..QuotaLimits::default()
                };
                let requests = request_totals(cluster, at, resource);
                let inputs = Inputs { forecast: self.forecasts[at][resource], requests, limits, edit: None };
                participants.push(Participant {
                    inputs,
                    state: &mut state[resource],
                    budget,
                    only_proposed: false,
                });
            }
            let capacity = ClusterCapacity {
                allocatable: Some(cluster.setup.capacity()[resource]),
                scheduled: participants.iter().map(|it| it.inputs.requests.scheduled).sum(),
                full: participants.iter().any(|it| it.inputs.requests.stuck > 0.0),
            };
            let planned = quota::plan(resource, &mut participants, capacity, cluster.now());
            for (tenant, planned) in cluster.tenants.iter_mut().zip(planned) {
                tenant.quota.get_or_insert_default()[resource] = planned.decision.quota;
            }
        }
    }
}
