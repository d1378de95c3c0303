//! What is bound to each node, and what the NodePolicies come to for it.

use std::cmp::Reverse;
use std::collections::{BTreeMap, HashMap};
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::sync::Arc;

use tidemark_features::{PerResource, Resource};
use tidemark_policy::node::heat::Thresholds;
use tidemark_policy::node::{Load, inflation, load, steering};
use tidemark_policy::pod::Amounts;
use tidemark_policy::ratio::HIGHEST_CAPS;

use super::Index;
use crate::crd::Mode;
use crate::names;
use crate::slim::{Labels, Name, NodeRules, Phase, Pod, Shape};

#[derive(Debug)]
struct Seat {
    /// A hash of the Pod's namespace and name.
    pod: u64,
    bound_at: i64,
    shape: Arc<Shape>,
}

/// The unfinished Pods of each node, so that a webhook need not look through the whole cluster.
#[derive(Debug, Default)]
pub(super) struct Seats(HashMap<Name, Vec<Seat>>);

impl Seats {
    /// Takes a Pod off the node that it `was` on, and seats it as it is `now`.
    pub(super) fn reseat(&mut self, key: (&str, &str), was: Option<&Name>, now: Option<&Pod>) {
        let pod = BuildHasherDefault::<DefaultHasher>::default().hash_one(key);
        if let Some((node, seats)) = was.and_then(|node| Some((node, self.0.get_mut(node)?))) {
            seats.retain(|seat| seat.pod != pod);
            if seats.is_empty() {
                self.0.remove(node);
            }
        }
        if let Some(Pod {
            node: Some(node), phase: Phase::Pending | Phase::Running, bound_at, shape, ..
        }) = now
        {
            self.0.entry(node.clone()).or_default().push(Seat {
                pod,
                bound_at: *bound_at,
                shape: shape.clone(),
            });
        }
    }
}

/// The sums over a node's unfinished Pods, terminating ones included.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Bound {
    pub pods: usize,
    pub admitted: Amounts,
    pub declared: Amounts,
}

impl Index {
    fn seats(&self, node: &str) -> &[Seat] {
        self.seats.0.get(node).map_or(&[], Vec::as_slice)
    }

    pub fn bound(&self, node: &str) -> Bound {
        self.seats(node).iter().fold(Bound::default(), |sum, Seat { shape, .. }| Bound {
            pods: sum.pods + 1,
            admitted: Amounts::from_fn(|r| sum.admitted[r] + shape.admitted[r]),
            declared: Amounts::from_fn(|r| sum.declared[r] + shape.declared[r]),
        })
    }

    /// The declared requests of the scheduled Pods beyond the nodes' real allocatable: what would not fit
    /// without Tidemark.
    pub fn shortfall(&self) -> Amounts {
        let (mut declared, mut real) = (Amounts::default(), Amounts::default());
        for (name, node) in &self.nodes {
            let (bound, own) = (self.bound(name), node.real());
            for resource in Resource::ALL {
                declared[resource] += bound.declared[resource];
                real[resource] += own[resource];
            }
        }
        Amounts::from_fn(|resource| declared[resource].max(real[resource]) - real[resource])
    }

    /// The load of the node's Pods that a measurement from `measured_at` does not show yet.
    pub fn just_placed(&self, node: &str, measured_at: i64, limits: &Thresholds) -> Load {
        let pods = self.seats(node).iter().map(|seat| (seat.bound_at, load(seat.shape.admitted)));
        steering::just_placed(pods, measured_at, limits)
    }

    pub fn node_policies(&self) -> &BTreeMap<Name, Arc<NodeRules>> {
        &self.node_policies
    }

    /// The policy that governs a node: the highest priority, and of those the first by name.
    pub fn node_policy_for(&self, labels: &Labels) -> Option<&Arc<NodeRules>> {
        let selecting = self.node_policies.values().filter(|rules| rules.spec.node_selector.matches(labels));
        selecting.min_by_key(|rules| Reverse(rules.spec.priority))
    }

    /// Whether a NodePolicy's decisions are carried out. Everything that acts on a node asks here.
    pub fn enforces_on_nodes(&self, rules: &NodeRules) -> bool {
        self.mode(rules.spec.mode) == Mode::Enforce && rules.thresholds.is_ok()
    }

    /// Whether new Pods are steered away from any node's heat.
    pub fn steers(&self) -> bool {
        self.node_policies.values().any(|rules| rules.spec.steering.enabled && self.enforces_on_nodes(rules))
    }

    /// Whether any node is oversold, or is to be.
    pub fn inflates(&self) -> bool {
        self.node_policies.values().any(|rules| rules.spec.oversell.enabled && self.enforces_on_nodes(rules))
            || self.nodes.values().any(|node| node.inflation != Default::default())
    }

    /// `caps` on ratios, stepped down while the cluster is under pressure and until it has recovered.
    pub fn stepped_caps(&self, caps: PerResource<f64>, now: i64) -> PerResource<f64> {
        let enforced = self.node_policies.values().filter(|rules| self.enforces_on_nodes(rules));
        enforced.fold(caps, |caps, rules| {
            let ceiling = rules.ceiling(rules.pressed_at(), now);
            PerResource::from_fn(|resource| caps[resource].min(ceiling[resource]))
        })
    }

    /// The ratio that a node's allocatable should have, once its Pods allow.
    pub fn node_ratio(&self, name: &str, labels: &Labels, now: i64) -> PerResource<f64> {
        let opted_out = labels.get(names::OVERSELL).is_some_and(|value| value == "false");
        let oversells = |rules: &&Arc<NodeRules>| {
            rules.spec.oversell.enabled && self.enforces_on_nodes(rules) && !opted_out
        };
        let Some(rules) = self.node_policy_for(labels).filter(oversells) else {
            return PerResource { cpu: 1.0, memory: 1.0 };
        };
        let (wanted, bound) =
            (self.stepped_caps(PerResource::from_fn(|r| rules.pool_ratio(r)), now), self.bound(name));
        PerResource::from_fn(|r: Resource| {
            inflation::within_total(
                wanted[r],
                HIGHEST_CAPS[r],
                bound.declared[r].to_f64(),
                bound.admitted[r].to_f64(),
            )
        })
    }
}
