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

fn request_totals(cluster: &Cluster, tenant: usize, resource: Resource) -> RequestTotals {
    let mut totals = RequestTotals::default();
    let mut stuck_pods = 0;
    let mut running_pods = 0;
    for (deployment, workload) in cluster.workloads_of(tenant) {
        let declared = |pods: usize| pods as f64 * workload.pod[resource];
        let mut running = 0;
        for pod in &deployment.pods {
            totals.admitted += pod.admitted[resource];
            if pod.node.is_some() {
                running += 1;
                totals.scheduled += pod.admitted[resource];
            } else if is_stuck(pod, cluster.minute) {
                stuck_pods += 1;
                totals.stuck += pod.admitted[resource];
            }
        }
        running_pods += running;
        // A Deployment tries for all its missing Pods within the minute.
        let missing = deployment.asked().saturating_sub(deployment.pods.len());
        if missing > 0 {
            let next_pod = deployment.pods.last().map_or(declared(1), |newest| newest.admitted[resource]);
            let is_first = totals.refused == 0.0;
            totals.smallest_refused_pod =
                if is_first { next_pod } else { totals.smallest_refused_pod.min(next_pod) };
            totals.largest_refused_pod = totals.largest_refused_pod.max(next_pod);
            totals.refused += declared(missing);
        }
        *totals.declared.get_or_insert(0.0) += declared(deployment.pods.len());
        let surge = declared(deployment.surge());
        if deployment.is_rolling() {
            totals.rolling_surge += surge;
        } else {
            totals.surge = totals.surge.max(surge);
        }
        let scheduled_surge = declared(running.min(deployment.replicas).div_ceil(4));
        totals.scheduled_surge = totals.scheduled_surge.max(scheduled_surge);
    }
    totals.stuck_for_room = totals.stuck;
    totals.mostly_stuck = stuck_pods > running_pods.max(1);
    totals.surging = totals.rolling_surge;
    totals
}

/// Whether the scheduler would say of a stuck Pod that some node has too little of the resource.
fn pods_lack_room(cluster: &Cluster, resource: Resource) -> bool {
    let nodes = cluster.nodes.iter().filter(|node| !node.down && !node.closed);
    let fullest = nodes.map(|node| node.requested[resource]).fold(0.0, f64::max);
    let mut pods = cluster.deployments.iter().flat_map(|deployment| &deployment.pods);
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
                    max: Some(cluster.max_quota(at)[resource]),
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
