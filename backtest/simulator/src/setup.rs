//! The nodes, and a history cut into Pods.

use tidemark_features::{DAY, GIB, MIB, Resource, Signal};
use tidemark_history::History;
use tidemark_policy::node::{Load, scaled, sum};

pub const MAX_TENANTS: usize = 500;
pub const MAX_DAYS: i64 = 100;
/// Every strategy runs this long before anything is counted, as the backtest's does.
const WARM_UP_DAYS: i64 = 3;
/// No Pod asks for more than one part in this many of a node.
const PODS_PER_NODE: f64 = 10.0;
/// So that one absurd sample cannot make millions of Pods.
const MAX_REPLICAS: f64 = 20_000.0;

/// What a tenant needs in one slot.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Demand {
    pub replicas: usize,
    /// By each, on average.
    pub used: Load,
}

/// A tenant, as one Deployment.
#[derive(Clone, Debug, PartialEq)]
pub struct Workload {
    pub name: String,
    /// The declared requests of each Pod.
    pub pod: Load,
    pub slots: Vec<Demand>,
    /// For the strategies that take one.
    pub max: Load,
}

impl Workload {
    pub(crate) fn mean_declared(&self) -> Load {
        let replicas: usize = self.slots.iter().map(|demand| demand.replicas).sum();
        scaled(self.pod, replicas as f64 / self.slots.len().max(1) as f64)
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct ClusterSetup {
    pub nodes: usize,
    /// The allocatable of each.
    pub node: Load,
    /// All have the same number of slots.
    pub workloads: Vec<Workload>,
    pub warm_up_slots: usize,
}

/// For each namespace and slot, a signal's last known value; 0 before the first.
fn held(history: &History, signal: fn(Resource) -> Signal, first: i64, slots: usize) -> Vec<Vec<Load>> {
    let mut all = vec![Vec::<Load>::new(); history.namespaces().len()];
    let extend =
        |series: &mut Vec<Load>, length| series.resize(length, series.last().copied().unwrap_or_default());
    for row in history.rows() {
        let (series, at) = (&mut all[row.namespace], (row.slot.0 - first) as usize);
        extend(series, at + 1);
        series[at] = Load::from_fn(|r| row.reading.get(signal(r)).unwrap_or(series[at][r]));
    }
    all.iter_mut().for_each(|series| extend(series, slots));
    all
}

fn highest(series: &[Load]) -> Load {
    Load::from_fn(|r| series.iter().map(|load| load[r]).fold(0.0, f64::max))
}

fn mean(series: &[Load]) -> Load {
    scaled(sum(series.iter().copied()), (series.len() as f64).recip())
}

impl ClusterSetup {
    /// With nodes of such a size that the mean declared requests are `load` times the cluster.
    pub fn new(history: &History, nodes: usize, load: f64) -> Result<Self, String> {
        let (first, last) = history.span().ok_or("the history holds no sample")?;
        let (slots, tenants) = (last - first + 1, history.namespaces().len());
        if !((WARM_UP_DAYS + 1) * DAY..=MAX_DAYS * DAY).contains(&slots) {
            let (days, least) = (slots as f64 / DAY as f64, WARM_UP_DAYS + 1);
            return Err(format!(
                "the history spans {days:.1} days; a simulation takes {least} to {MAX_DAYS}"
            ));
        }
        if tenants > MAX_TENANTS {
            return Err(format!(
                "the history has {tenants} namespaces; a simulation takes up to {MAX_TENANTS}"
            ));
        }
        let [used, mut declared] =
            [Signal::usage, Signal::requests].map(|signal| held(history, signal, first.0, slots as usize));
        for (used, declared) in used.iter().zip(&mut declared) {
            let (peak, stated) = (highest(used), highest(declared));
            for resource in Resource::ALL.into_iter().filter(|r| stated[*r] == 0.0) {
                declared.iter_mut().for_each(|load| load[resource] = 2.0 * peak[resource]);
            }
        }
        let total = sum(declared.iter().map(|series| mean(series)));
        // A resource that the history lacks must not be what binds.
        let ample = Load { cpu: 64.0, memory: 256.0 * GIB };
        let node = Load::from_fn(|r| if total[r] > 0.0 { total[r] / load / nodes as f64 } else { ample[r] });

        let workload = |((name, used), declared): ((&String, &Vec<Load>), &Vec<Load>)| {
            let usual = mean(declared);
            let pods =
                Resource::ALL.map(|r| PODS_PER_NODE * usual[r] / node[r]).into_iter().fold(2.0, f64::max);
            let grain = Load { cpu: 0.001, memory: MIB };
            let pod = Load::from_fn(|r| (usual[r] / pods.ceil() / grain[r]).ceil().max(1.0) * grain[r]);
            let demand = |(used, declared): (&Load, &Load)| {
                let replicas =
                    Resource::ALL.map(|r| (declared[r] / pod[r]).round()).into_iter().fold(1.0, f64::max);
                Demand {
                    replicas: replicas.min(MAX_REPLICAS) as usize,
                    used: scaled(*used, replicas.recip()),
                }
            };
            let slots: Vec<Demand> = used.iter().zip(declared).map(demand).collect();
            let most = slots.iter().map(|demand| demand.replicas).max().unwrap_or(1);
            Workload { name: name.clone(), pod, max: scaled(pod, 2.0 * most as f64), slots }
        };
        let workloads = history.namespaces().iter().zip(&used).zip(&declared).map(workload).collect();
        Ok(Self { nodes, node, workloads, warm_up_slots: (WARM_UP_DAYS * DAY) as usize })
    }

    pub(crate) fn slots(&self) -> usize {
        self.workloads.first().map_or(0, |workload| workload.slots.len())
    }

    pub(crate) fn capacity(&self) -> Load {
        scaled(self.node, self.nodes as f64)
    }
}
