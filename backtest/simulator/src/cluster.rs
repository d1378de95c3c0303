//! Kubernetes, a minute at a time: Deployments, quota admission, the scheduler and the OOM killer.

use tidemark_features::{Resource, Slot};
use tidemark_policy::node::{Load, scaled, sum};

use crate::scenario::Script;
use crate::setup::{ClusterSetup, Demand};

/// The time of the first minute: midnight on a Monday.
pub(crate) const START: Slot = Slot(1_767_571_200 / 300);
/// The minutes over which a container that has started grows into its memory.
const START_MINUTES: usize = 5;

/// What a strategy may do.
pub(crate) trait Manager {
    /// Sets the quotas, knowing what each tenant asks for. It has the whole minute to react.
    fn plan(&mut self, _cluster: &mut Cluster) {}

    /// The requests that a tenant's new Pod gets.
    fn admit(&self, cluster: &Cluster, tenant: usize) -> Load {
        cluster.setup.workloads[tenant].pod
    }

    /// Sees the minute's usage.
    fn watch(&mut self, _cluster: &mut Cluster) {}
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Pod {
    pub admitted: Load,
    pub node: Option<usize>,
    pub used: Load,
    /// When the scheduler first saw it, or once it has a node, when it last started.
    pub since: usize,
    /// Its number among its tenant's Pods.
    pub serial: usize,
    /// When it was created, in Unix seconds.
    pub created: i64,
    /// A rollout is replacing it.
    pub outdated: bool,
    skew: f64,
}

#[derive(Clone, Debug, Default)]
pub(crate) struct Tenant {
    /// Oldest first.
    pub pods: Vec<Pod>,
    pub quota: Option<Load>,
    /// Its Deployment's replicas.
    pub replicas: usize,
    pub oom_kills: usize,
    demand: Demand,
    serial: usize,
    needed_minutes: usize,
    served_minutes: usize,
}

impl Tenant {
    /// A quarter more, as by default.
    pub fn surge(&self) -> usize {
        self.replicas.div_ceil(4)
    }

    pub fn running(&self) -> impl Iterator<Item = &Pod> {
        self.pods.iter().filter(|pod| pod.node.is_some())
    }

    pub fn is_rolling(&self) -> bool {
        self.pods.first().is_some_and(|pod| pod.outdated)
    }

    /// The Pods that it should have now.
    pub fn asked(&self) -> usize {
        self.replicas + if self.is_rolling() { self.surge() } else { 0 }
    }
}

#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Node {
    pub requested: Load,
    pub used: Load,
    pub down: bool,
    /// As by a NoSchedule taint.
    pub closed: bool,
    /// As by a PreferNoSchedule taint.
    pub avoided: bool,
}

/// One run's figures, from the end of the warm-up.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Outcome {
    /// Usage over the capacity of all nodes.
    pub utilization: Load,
    /// The declared requests of the running Pods that are needed, over capacity; the mean of both resources.
    pub packed: f64,
    pub oom_kills: usize,
    pub evictions: usize,
    /// Of needed Pods that a quota refused.
    pub refused_minutes: usize,
    /// Of needed Pods that had no node.
    pub pending_minutes: usize,
    pub pods_scheduled: usize,
    /// The lowest share of its needed Pod-minutes that any tenant got.
    pub least_served: f64,
    /// At the end, each tenant's Pods, and how many of them run.
    pub pods: Vec<(usize, usize)>,
}

pub(crate) struct Cluster<'a> {
    pub setup: &'a ClusterSetup,
    pub minute: usize,
    pub tenants: Vec<Tenant>,
    pub nodes: Vec<Node>,
    script: Script<'a>,
    outcome: Outcome,
}

pub(crate) fn fits(taken: Load, more: Load, room: Load) -> bool {
    Resource::ALL.into_iter().all(|r| taken[r] + more[r] <= room[r] * (1.0 + 1e-9))
}

impl<'a> Cluster<'a> {
    pub fn new(setup: &'a ClusterSetup, script: Script<'a>) -> Self {
        let (tenants, nodes) =
            (vec![Tenant::default(); setup.workloads.len()], vec![Node::default(); setup.nodes]);
        Self { setup, minute: 0, tenants, nodes, script, outcome: Outcome::default() }
    }

    pub fn run(mut self, manager: &mut dyn Manager) -> Outcome {
        let (start, end) = (5 * self.setup.warm_up_slots, 5 * self.setup.slots());
        for minute in 0..end {
            self.minute = minute;
            if minute == start {
                self.outcome = Outcome::default();
                self.tenants.iter_mut().for_each(|it| (it.needed_minutes, it.served_minutes) = (0, 0));
            }
            self.retire();
            manager.plan(&mut self);
            self.create(manager);
            self.schedule();
            self.consume();
            self.count((end - start) as f64);
            manager.watch(&mut self);
        }
        let served = |it: &Tenant| it.served_minutes as f64 / it.needed_minutes.max(1) as f64;
        Outcome {
            least_served: self.tenants.iter().map(served).fold(1.0, f64::min),
            pods: self.tenants.iter().map(|it| (it.pods.len(), it.running().count())).collect(),
            ..self.outcome
        }
    }

    /// In Unix seconds.
    pub fn now(&self) -> i64 {
        START.unix_seconds() + 60 * self.minute as i64
    }

    fn delete(&mut self, tenant: usize, position: usize) {
        let pod = self.tenants[tenant].pods.remove(position);
        if let Some(node) = pod.node.map(|node| &mut self.nodes[node]) {
            node.requested = sum([node.requested, scaled(pod.admitted, -1.0)]);
            node.used = sum([node.used, scaled(pod.used, -1.0)]);
        }
    }

    pub fn evict(&mut self, tenant: usize, position: usize) {
        self.delete(tenant, position);
        self.outcome.evictions += 1;
    }

    /// Takes away the Pods of failed nodes, a quarter of a rollout's old ones, and those no longer asked for.
    fn retire(&mut self) {
        let (minute, failed) = (self.minute, self.script.failed_nodes(self.minute));
        self.nodes.iter_mut().enumerate().for_each(|(at, node)| node.down = at < failed);
        for at in 0..self.tenants.len() {
            let lost = |pod: &Pod| pod.node.is_some_and(|node| node < failed);
            while failed > 0
                && let Some(position) = self.tenants[at].pods.iter().position(lost)
            {
                self.delete(at, position);
            }
            let tenant = &mut self.tenants[at];
            tenant.demand = self.script.demand(at, minute);
            tenant.replicas = tenant.demand.replicas + self.script.surplus(at, minute);
            let old = tenant.pods.iter().take_while(|pod| pod.outdated).take(tenant.surge()).count();
            (0..old).for_each(|_| self.delete(at, 0));
            if self.script.rolls_out(at, minute) {
                self.tenants[at].pods.iter_mut().for_each(|pod| pod.outdated = true);
            }
            while let pods = &self.tenants[at].pods
                && pods.len() > self.tenants[at].asked()
            {
                self.delete(at, pods.iter().rposition(|pod| pod.node.is_none()).unwrap_or(pods.len() - 1));
            }
        }
    }

    fn create(&mut self, manager: &dyn Manager) {
        let created = self.now();
        for at in 0..self.tenants.len() {
            if self.tenants[at].pods.len() >= self.tenants[at].asked() {
                continue;
            }
            let (admitted, tenant) = (manager.admit(self, at), &mut self.tenants[at]);
            let mut charged = sum(tenant.pods.iter().map(|pod| pod.admitted));
            while tenant.pods.len() < tenant.asked()
                && tenant.quota.is_none_or(|it| fits(charged, admitted, it))
            {
                tenant.pods.push(Pod {
                    admitted,
                    node: None,
                    used: Load::default(),
                    since: self.minute + self.script.delay(at, tenant.serial),
                    serial: tenant.serial,
                    created,
                    outdated: false,
                    skew: self.script.skew(at, tenant.serial),
                });
                (charged, tenant.serial) = (sum([charged, admitted]), tenant.serial + 1);
            }
        }
    }

    /// The Pod that has waited longest goes first, to the least requested node with room.
    fn schedule(&mut self) {
        let (minute, size, mut queue) = (self.minute, self.setup.node, Vec::new());
        let open = |node: &Node, pod: Load| !node.down && !node.closed && fits(node.requested, pod, size);
        for (at, tenant) in self.tenants.iter().enumerate() {
            let waiting =
                tenant.pods.iter().enumerate().filter(|(_, pod)| pod.node.is_none() && pod.since <= minute);
            // Most that wait have a sibling of their size that has just found no room.
            let mut hopeless = None;
            for (turn, (position, pod)) in waiting.enumerate() {
                if hopeless != Some(pod.admitted) && self.nodes.iter().any(|node| open(node, pod.admitted)) {
                    queue.push((pod.since, turn, at, position));
                } else {
                    hopeless = Some(pod.admitted);
                }
            }
        }
        queue.sort_unstable();
        for (_, _, at, position) in queue {
            let pod = &mut self.tenants[at].pods[position];
            let score = |(at, node): &(usize, &mut Node)| {
                let requested = node.requested.cpu / size.cpu + node.requested.memory / size.memory;
                requested + self.script.noise(*at, minute) + 10.0 * f64::from(node.avoided)
            };
            let candidates = self.nodes.iter_mut().enumerate().filter(|(_, node)| open(node, pod.admitted));
            if let Some((chosen, node)) = candidates.min_by(|a, b| score(a).total_cmp(&score(b))) {
                (pod.node, pod.since, node.requested) =
                    (Some(chosen), minute, sum([node.requested, pod.admitted]));
                self.outcome.pods_scheduled += 1;
            }
        }
    }

    /// Sets each Pod's usage. Where a node's memory runs out, the Pod furthest over its request is killed and
    /// starts again in place; where its CPU does, all are slowed alike.
    fn consume(&mut self) {
        let (minute, size) = (self.minute, self.setup.node);
        self.nodes.iter_mut().for_each(|node| node.used = Load::default());
        for Tenant { pods, demand, oom_kills, .. } in &mut self.tenants {
            *oom_kills = 0;
            // Pods beyond the need share its work.
            let each = (demand.replicas as f64 / pods.iter().filter(|pod| pod.node.is_some()).count() as f64)
                .min(1.0);
            for pod in pods {
                let Some(node) = pod.node.map(|node| &mut self.nodes[node]) else { continue };
                pod.used = scaled(demand.used, each * pod.skew);
                if minute - pod.since < START_MINUTES {
                    pod.used.memory *= (minute - pod.since + 1) as f64 / START_MINUTES as f64;
                }
                node.used = sum([node.used, pod.used]);
            }
        }
        for (at, node) in self.nodes.iter_mut().enumerate() {
            while node.used.memory > size.memory {
                let over = |pod: &Pod| pod.used.memory - pod.admitted.memory;
                let all = self.tenants.iter_mut().enumerate();
                let pods = all.flat_map(|(tenant, it)| it.pods.iter_mut().map(move |pod| (tenant, pod)));
                let alive = pods.filter(|(_, pod)| pod.node == Some(at) && pod.used.memory > 0.0);
                let Some((tenant, pod)) = alive.max_by(|a, b| over(a.1).total_cmp(&over(b.1))) else { break };
                node.used = sum([node.used, scaled(pod.used, -1.0)]);
                (pod.used, pod.since) = (Load::default(), minute);
                self.tenants[tenant].oom_kills += 1;
                self.outcome.oom_kills += 1;
            }
            if node.used.cpu > size.cpu {
                let pods = self.tenants.iter_mut().flat_map(|tenant| &mut tenant.pods);
                pods.filter(|pod| pod.node == Some(at))
                    .for_each(|pod| pod.used.cpu *= size.cpu / node.used.cpu);
                node.used.cpu = size.cpu;
            }
        }
    }

    fn count(&mut self, minutes: f64) {
        let (capacity, outcome) = (self.setup.capacity(), &mut self.outcome);
        let used = sum(self.nodes.iter().map(|node| node.used));
        outcome.utilization = Load::from_fn(|r| outcome.utilization[r] + used[r] / capacity[r] / minutes);
        for (tenant, workload) in self.tenants.iter_mut().zip(&self.setup.workloads) {
            let needed = tenant.demand.replicas;
            let (made, served) = (tenant.pods.len().min(needed), tenant.running().count().min(needed));
            outcome.refused_minutes += needed - made;
            outcome.pending_minutes += made - served;
            let share = (workload.pod.cpu / capacity.cpu + workload.pod.memory / capacity.memory) / 2.0;
            outcome.packed += served as f64 * share / minutes;
            tenant.needed_minutes += needed;
            tenant.served_minutes += served;
        }
    }
}
