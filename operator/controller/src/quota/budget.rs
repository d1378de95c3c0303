//! Step 5: which namespaces share which budget, and whether it is contended.

use std::collections::{BTreeMap, HashMap};

use tidemark_cluster::crd::Mode;
use tidemark_cluster::index::Index;
use tidemark_features::{HOUR, MIB, Resource, Slot};
use tidemark_policy::fair_share::{Claim, share, share_cluster};

use super::draft::{Bid, Draft};
use crate::totals::{Totals, add, totals};

/// The last hour's highest allocatable, so that a node pool being replaced cuts no quota.
#[derive(Debug, Default)]
pub struct Capacity(BTreeMap<Slot, Totals>);

impl Capacity {
    /// `None` while no node is known.
    pub fn note(&mut self, index: &Index, now: i64) -> Option<Totals> {
        let slot = Slot::containing(now * 1000);
        self.0.retain(|then, _| (0..=HOUR).contains(&(slot - *then)));
        let highest = |a: Totals, b: Totals| Totals::from_fn(|r| a[r].max(b[r]));
        let mut sum = Totals::default();
        for node in index.nodes().values().filter(|node| node.ready) {
            add(&mut sum, totals(node.allocatable), 1);
        }
        if sum != Totals::default() {
            self.0.entry(slot).and_modify(|most| *most = highest(*most, sum)).or_insert(sum);
        }
        self.0.values().copied().reduce(highest)
    }
}

/// What decides the budget of the namespaces whose policy states none.
#[derive(Clone, Copy, Debug, Default)]
pub struct Cluster {
    pub allocatable: Option<Totals>,
    /// The admitted requests of every Pod that has a node.
    pub scheduled: Totals,
    /// Whether any Pod has long been waiting for a node.
    pub full: bool,
}

/// Sets each bid's share, and what the others leave.
pub fn settle(drafts: &mut [&mut Draft], cluster: Cluster) {
    for resource in Resource::ALL {
        // Observe shows the shares as if everyone were enforced, but takes nothing from those who are.
        if drafts.iter().any(|draft| draft.mode == Mode::Observe) {
            divide(drafts.iter_mut().map(|draft| &mut **draft), resource, cluster);
        }
        let enforced =
            drafts.iter_mut().map(|draft| &mut **draft).filter(|draft| draft.mode == Mode::Enforce);
        divide(enforced, resource, cluster);
    }
}

fn divide<'a>(drafts: impl Iterator<Item = &'a mut Draft>, resource: Resource, cluster: Cluster) {
    let drafts: Vec<_> = drafts.collect();
    let mut stated = HashMap::<String, f64>::new();
    for budget in drafts.iter().filter_map(|draft| draft.budget.as_ref()) {
        if let Some(amount) = budget.amounts[resource].map(|amount| amount.to_f64()) {
            stated.entry(budget.name.clone()).and_modify(|low| *low = low.min(amount)).or_insert(amount);
        }
    }
    let mut groups = HashMap::<Option<&String>, Vec<&mut Bid>>::new();
    for draft in drafts {
        let name = draft.budget.as_ref().and_then(|budget| Some(stated.get_key_value(&budget.name)?.0));
        groups.entry(name).or_default().extend(draft.bids[resource].as_mut());
    }
    for (name, mut bids) in groups {
        let unmanaged = cluster.scheduled[resource] - bids.iter().map(|bid| bid.claim.scheduled).sum::<f64>();
        let default = cluster.allocatable.map(|all| (all[resource] - unmanaged).max(0.0));
        let budget = name.map(|name| stated[name]).or(default);
        // Until Pods have waited long, those that pend are what tells a cluster autoscaler to grow.
        let divide: Option<Divide> =
            if name.is_some() { Some(share) } else { cluster.full.then_some(share_cluster) };
        split(&mut bids, resource, budget, divide);
    }
}

type Divide = fn(f64, &[Claim]) -> Vec<f64>;

/// `divide` is `None` while the budget does not bind.
fn split(bids: &mut [&mut Bid], resource: Resource, budget: Option<f64>, divide: Option<Divide>) {
    for bid in bids.iter_mut() {
        (bid.share, bid.left_by_others) = (None, None);
    }
    let Some(budget) = budget else { return };
    let left = budget - bids.iter().filter_map(|bid| bid.pin).sum::<f64>();
    let claims: Vec<Claim> = bids.iter().filter(|bid| bid.pin.is_none()).map(|bid| bid.claim).collect();
    if let Some(divide) = divide
        && claims.iter().map(|claim| claim.quota).sum::<f64>() > left
    {
        let unpinned = bids.iter_mut().filter(|bid| bid.pin.is_none());
        for (bid, share) in unpinned.zip(divide(left.max(0.0), &claims)) {
            let kept = share.min(bid.claim.scheduled + bid.claim.surge);
            bid.share = (share < bid.claim.quota).then(|| round_down(resource, share).max(kept));
        }
    }
    let granted = |bid: &Bid| bid.share.map_or(bid.paced, |share| share.min(bid.paced));
    let all: f64 = bids.iter().map(|bid| granted(bid)).sum();
    for bid in bids {
        bid.left_by_others = Some(round_down(resource, budget - (all - granted(bid))));
    }
}

fn round_down(resource: Resource, amount: f64) -> f64 {
    match resource {
        Resource::Cpu => (amount * 1000.0 + 1e-6).floor() / 1000.0,
        Resource::Memory => (amount / MIB + 1e-6).floor() * MIB,
    }
}
