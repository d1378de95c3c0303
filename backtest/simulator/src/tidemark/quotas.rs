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
    let stuck = || tenant.pods.iter().filter(|pod| is_stuck(pod, cluster.minute));
    let stuck_requests = stuck().map(|pod| pod.admitted[resource]).sum();
    // A tenant tries for all its missing Pods within the minute.
    let missing = tenant.asked().saturating_sub(tenant.pods.len());
    let next_pod = tenant.pods.last().map_or(declared(1), |newest| newest.admitted[resource]);
    let refused_pod = if missing > 0 { next_pod } else { 0.0 };
    let rolling_surge = if tenant.is_rolling() { declared(tenant.surge()) } else { 0.0 };
    RequestTotals {
        declared: Some(declared(tenant.pods.len())),
        terminating: 0.0,
        refused: declared(missing),
        admitted: tenant.pods.iter().map(|pod| pod.admitted[resource]).sum(),
        scheduled: tenant.running().map(|pod| pod.admitted[resource]).sum(),
        stuck: stuck_requests,
        stuck_for_room: stuck_requests,
        mostly_stuck: stuck().count() > tenant.running().count().max(1),
        smallest_refused_pod: refused_pod,
        largest_refused_pod: refused_pod,
        surge: declared(tenant.surge()) - rolling_surge,
        rolling_surge,
        surging: rolling_surge,
        scheduled_surge: declared(tenant.running().count().min(tenant.replicas).div_ceil(4)),
    }
}

/// Whether the scheduler would say of a stuck Pod that some node has too little of the resource.
fn pods_lack_room(cluster: &Cluster, resource: Resource) -> bool {
    let nodes = cluster.nodes.iter().filter(|node| !node.down && !node.closed);
    let fullest = nodes.map(|node| node.requested[resource]).fold(0.0, f64::max);
    let mut pods = cluster.tenants.iter().flat_map(|tenant| &tenant.pods);
    pods.any(|pod| {
        is_stuck(pod, cluster.minute) && fullest + pod.admitted[resource] > cluster.setup.node[resource]
    })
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
                let inputs =
                    Inputs { forecast: self.forecasts[at][resource], requests, limits, ..Inputs::default() };
                participants.push(Participant {
                    inputs,
                    state: &mut state[resource],
                    budget,
                    in_force: None,
                    only_proposed: false,
                });
            }
            let capacity = ClusterCapacity {
                allocatable: Some(cluster.setup.capacity()[resource]),
                scheduled: participants.iter().map(|it| it.inputs.requests.scheduled).sum(),
                pods_lack_room: pods_lack_room(cluster, resource),
            };
            let planned = quota::plan(resource, &mut participants, capacity, cluster.now());
            for (tenant, planned) in cluster.tenants.iter_mut().zip(planned) {
                tenant.quota.get_or_insert_default()[resource] = planned.decision.quota;
            }
        }
    }
}
