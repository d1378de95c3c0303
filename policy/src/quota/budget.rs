//! Which namespaces share which budget, and what each gets of it.

use std::collections::BTreeMap;

use tidemark_features::{MIB, Resource};

use super::fair_share::{ResourceClaim, share, share_cluster};
use super::inputs::Inputs;
use super::pacing::UnbudgetedQuota;

/// The budget that a policy states. Those that give the same name share the lowest amount that any states.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct StatedBudget<'a> {
    pub name: &'a str,
    pub amount: Option<f64>,
}

/// What decides the budget of the namespaces whose policy states none.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct ClusterCapacity {
    /// `None` while no node is known.
    pub allocatable: Option<f64>,
    /// The admitted requests of every Pod that has a node.
    pub scheduled: f64,
    /// Whether any Pod has long been waiting for a node.
    pub full: bool,
}

/// One namespace, as a budget sees it.
pub(super) struct Member<'a> {
    pub inputs: &'a Inputs,
    pub budget: Option<StatedBudget<'a>>,
    pub draft: UnbudgetedQuota,
    /// The most that the budget gives it, if that is less than it claims.
    pub share: Option<f64>,
    /// What the other members leave of the budget, if one is known.
    pub left_by_others: Option<f64>,
}

impl Member<'_> {
    fn claim(&self) -> ResourceClaim {
        let Inputs { requests, limits, .. } = self.inputs;
        // The claim is on what is wanted, not on what growth allows yet. Otherwise a light tenant would
        // fill the budget with Pods, which stay, while a heavy one is still doubling its way up.
        let quota = self.draft.want.min(limits.max.unwrap_or(f64::INFINITY)).max(self.draft.quota);
        let guaranteed = limits.min.unwrap_or(0.0).max(self.inputs.floor().unwrap_or(0.0));
        let room = requests.scheduled_surge + requests.terminating;
        ResourceClaim {
            weight: limits.weight,
            quota,
            need: (self.draft.want / requests.ratio()).max(guaranteed).min(quota),
            scheduled: requests.scheduled,
            // Pods that are already being refused would take the room, and no rollout would get it.
            surge: if requests.refused > room + requests.scheduled_surge { 0.0 } else { room },
        }
    }

    fn granted(&self) -> f64 {
        self.share.map_or(self.draft.quota, |share| share.min(self.draft.quota))
    }
}

/// Sets each member's share, and what the others leave it.
pub(super) fn divide(resource: Resource, members: Vec<&mut Member>, cluster: ClusterCapacity) {
    let mut stated = BTreeMap::<&str, f64>::new();
    for budget in members.iter().filter_map(|member| member.budget) {
        if let Some(amount) = budget.amount {
            let lowest = stated.entry(budget.name).or_insert(amount);
            *lowest = lowest.min(amount);
        }
    }
    let mut groups = BTreeMap::<Option<&str>, Vec<&mut Member>>::new();
    for member in members {
        member.share = None;
        member.left_by_others = None;
        let name = member.budget.map(|budget| budget.name).filter(|name| stated.contains_key(name));
        groups.entry(name).or_default().push(member);
    }
    for (name, mut group) in groups {
        if let Some(name) = name {
            cut(resource, &mut group, stated[name], share);
            set_left_by_others(resource, &mut group, stated[name]);
        } else if let Some(allocatable) = cluster.allocatable {
            let managed: f64 = group.iter().map(|member| member.inputs.requests.scheduled).sum();
            let capacity = (allocatable - (cluster.scheduled - managed)).max(0.0);
            // Until Pods have waited long, those that pend are what tells a cluster autoscaler to grow.
            if cluster.full {
                cut(resource, &mut group, capacity, share_cluster);
            }
            set_left_by_others(resource, &mut group, capacity);
        }
    }
}

fn cut(
    resource: Resource,
    group: &mut [&mut Member],
    budget: f64,
    rule: fn(f64, &[ResourceClaim]) -> Vec<f64>,
) {
    let left = budget - group.iter().filter_map(|member| member.inputs.pin()).sum::<f64>();
    let unpinned: Vec<_> = group.iter_mut().filter(|member| member.inputs.pin().is_none()).collect();
    let claims: Vec<_> = unpinned.iter().map(|member| member.claim()).collect();
    if claims.iter().map(|claim| claim.quota).sum::<f64>() <= left {
        return;
    }
    for ((member, claim), share) in unpinned.into_iter().zip(&claims).zip(rule(left.max(0.0), &claims)) {
        if share < claim.quota {
            let kept = share.min(claim.scheduled + claim.surge);
            member.share = Some(round_down(resource, share).max(kept));
        }
    }
}

fn set_left_by_others(resource: Resource, group: &mut [&mut Member], budget: f64) {
    let all: f64 = group.iter().map(|member| member.granted()).sum();
    for member in group {
        member.left_by_others = Some(round_down(resource, budget - (all - member.granted())));
    }
}

fn round_down(resource: Resource, amount: f64) -> f64 {
    match resource {
        Resource::Cpu => (amount * 1000.0 + 1e-6).floor() / 1000.0,
        Resource::Memory => (amount / MIB + 1e-6).floor() * MIB,
    }
}
