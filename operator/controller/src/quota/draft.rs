//! One namespace's quota before the budget: which object it is, and steps 1 to 4 of the decision.

use std::sync::Arc;

use tidemark_cluster::crd::{Mode, QuotaSpec};
use tidemark_cluster::index::Namespace;
use tidemark_cluster::names::{ORIGINAL_HARD, OVERRIDE, TIDEMARK};
use tidemark_cluster::slim::{Budget, Quota, Terms};
use tidemark_features::{PerResource, Quantity, Resource};
use tidemark_policy::fair_share::{Claim, Holding, safe_limit};
use tidemark_policy::pod::Stated;
use tidemark_policy::quota::{self, Inputs, Reason};

use super::memory::{Memory, Original, Target};
use super::planner::Glance;
use super::{Cause, Line};
use crate::overrides::{Override, Signer};
use crate::totals::NamespaceTotals;

/// Why nothing can be decided: a reason in a word, and a sentence.
pub type Problem = (&'static str, String);

/// One resource of a draft.
#[derive(Clone, Debug)]
pub struct Bid {
    inputs: Inputs,
    pub pin: Option<f64>,
    /// The quota if the budget allows.
    pub paced: f64,
    pub claim: Claim,
    /// Set by the budget, under contention.
    pub share: Option<f64>,
    /// Set by the budget, if one is known.
    pub left_by_others: Option<f64>,
}

#[derive(Clone, Debug)]
pub struct Draft {
    pub mode: Mode,
    pub target: Target,
    /// The quota as these decisions saw it. A write goes through only if it is still so.
    pub live: Option<Quota>,
    pub budget: Option<Budget>,
    pub default_requests: Stated,
    pub census: Arc<NamespaceTotals>,
    pub bids: PerResource<Option<Bid>>,
}

pub struct Subject<'a> {
    pub name: &'a str,
    pub uid: &'a str,
    pub namespace: &'a Namespace,
    pub census: &'a Arc<NamespaceTotals>,
    pub glance: &'a Glance,
    pub mode: Mode,
    pub spec: &'a QuotaSpec,
    pub terms: &'a Terms,
}

fn target(namespace: &Namespace, spec: &QuotaSpec, held: Option<&Target>) -> Result<Target, Problem> {
    let held_as = |name: &str| held.filter(|held| held.name == name);
    let name = spec.adopt.as_ref().filter(|adopt| adopt.enabled).and_then(|adopt| match &adopt.name {
        Some(name) => {
            (namespace.quotas.contains_key(name.as_str()) || held_as(name).is_some()).then_some(&**name)
        }
        None => held.filter(|held| held.original.is_some()).map(|held| &*held.name).or_else(|| {
            let candidates = namespace.quotas.iter().filter(|(name, quota)| {
                !quota.scoped
                    && !quota.ours
                    && held_as(name).is_none()
                    && quota.hard.requests() != Stated::default()
            });
            let first = candidates.min_by_key(|(_, quota)| !quota.annotations.contains_key(ORIGINAL_HARD));
            first.map(|(name, _)| &**name)
        }),
    });
    let name = name.unwrap_or(TIDEMARK);
    let live = namespace.quotas.get(name);
    if live.is_some_and(|quota| quota.scoped) {
        let message =
            format!("the ResourceQuota {name} has a scope, so it is left alone; delete or rename it");
        return Err(("QuotaScoped", message));
    }
    let made = |quota: &Quota| quota.ours && name == TIDEMARK;
    let found = || Target { name: name.into(), original: live.filter(|q| !made(q)).map(|q| Original::of(q)) };
    Ok(held_as(name).cloned().unwrap_or_else(found))
}

impl Draft {
    pub fn new(subject: &Subject, memory: &mut Memory, signer: &Signer, now: i64) -> Result<Self, Problem> {
        let Subject { namespace, census, mode, .. } = *subject;
        let target = target(namespace, subject.spec, memory.held.as_ref())?;
        let live = namespace.quotas.get(target.name.as_str()).map(|quota| (**quota).clone());
        let present = live.as_ref().map(|quota| quota.hard.requests()).unwrap_or_default();
        let original = target.original.as_ref().map(Original::requests).unwrap_or_default();
        let limits = subject.terms.limits(subject.name);
        let max = Stated::from_fn(|resource| limits.max[resource].or(original[resource]));

        let adopts = subject.spec.adopt.as_ref().is_some_and(|adopt| adopt.enabled);
        if max == Stated::default() && (adopts || mode == Mode::Enforce) {
            let message =
                "there is no ResourceQuota to adopt, and the policy has no quota.max to make one with";
            return Err(("NoMax", message.into()));
        }
        // What Observe imagined was never written, and a quota may have been edited meanwhile.
        let paced = Some((target.name.clone(), mode == Mode::Enforce));
        if memory.paced != paced {
            (memory.paced, memory.written) = (paced, Vec::new());
            memory.pacing = PerResource::from_fn(|resource| quota::State {
                quota: present[resource].map(Quantity::to_f64),
                ..Default::default()
            });
        }
        if mode == Mode::Enforce {
            memory.held = Some(target.clone());
        }
        let edit = live
            .as_ref()
            .and_then(|quota| Override::verified(quota.annotations.get(OVERRIDE)?, signer, subject.uid));
        let edit = edit.filter(|edit| edit.issued > memory.override_issued);
        memory.override_issued = edit.as_ref().map_or(memory.override_issued, |edit| edit.issued);

        let bids = PerResource::from_fn(|resource| {
            let new_hold = edit.as_ref().and_then(|edit| edit.holds[resource]);
            let hold = new_hold.or(memory.holds[resource]).filter(|hold| now < hold.until);
            memory.holds[resource] = hold;

            // A key that is new to an adopted quota would refuse Pods that it admits today.
            let would_refuse = target.original.is_some()
                && present[resource].is_none()
                && original[resource].is_none()
                && subject.terms.default_requests[resource].is_none()
                && !census.without_requests[resource].is_empty();
            if would_refuse || (max[resource].is_none() && (adopts || mode == Mode::Enforce)) {
                memory.pacing[resource] = quota::State::default();
                return None;
            }
            let inputs = Inputs {
                declared: Some(census.declared[resource]),
                refused: census.refused[resource],
                surge: census.surge[resource] + census.terminating[resource],
                rises_paused: Resource::ALL
                    .iter()
                    .any(|r| census.stuck[*r] > census.surge[*r].min(census.scheduled_surge[*r])),
                floor: hold.filter(|hold| !hold.pin).map(|hold| hold.amount),
                min: Some(limits.min[resource].map_or(quota::DEFAULT_MIN[resource], Quantity::to_f64)),
                max: max[resource].map(Quantity::to_f64),
                ..subject.glance.inputs[resource]
            };
            let state = &mut memory.pacing[resource];
            if let (Some(hold), Some(before)) = (hold.filter(|_| new_hold.is_some()), state.quota) {
                // An admin may lower a quota at once, but what is wanted comes back as fast.
                let wanted = quota::want(resource, &inputs).0;
                *state =
                    quota::State { quota: Some(hold.amount.max(wanted.min(before))), ..Default::default() };
            }
            let decision = quota::decide(resource, &inputs, &mut state.clone(), now);
            let pin = hold.filter(|hold| hold.pin).map(|hold| hold.amount);
            let holding = Holding {
                weight: limits.weight,
                ratio: census.ratio(resource),
                scheduled: census.scheduled[resource],
                surge: census.scheduled_surge[resource],
                terminating: census.terminating[resource],
            };
            let claim = Claim::new(&inputs, &decision, &holding);
            Some(Bid {
                inputs,
                pin,
                paced: pin.unwrap_or(decision.quota),
                claim,
                share: None,
                left_by_others: None,
            })
        });
        Ok(Self {
            mode,
            target,
            live,
            budget: subject.terms.budget.clone(),
            default_requests: subject.terms.default_requests,
            census: census.clone(),
            bids,
        })
    }

    /// The decisions, once the budget has had its say.
    pub fn conclude(&self, memory: &mut Memory, now: i64) -> PerResource<Option<Line>> {
        PerResource::from_fn(|resource| {
            let bid = self.bids[resource].as_ref()?;
            let state = &mut memory.pacing[resource];
            let cut = bid.share.filter(|share| *share < bid.paced);
            let inputs = Inputs { max: cut.or(bid.inputs.max), ..bid.inputs };
            let decision = quota::decide(resource, &inputs, state, now);
            let (amount, cause) = match (bid.pin, decision.reason) {
                (Some(pin), _) => {
                    *state = quota::State { quota: Some(pin), ..Default::default() };
                    (pin, Cause::Pinned)
                }
                (None, Reason::Max) if cut.is_some() => (decision.quota, Cause::Budget),
                (None, reason) => (decision.quota, Cause::Own(reason)),
            };
            let limit = safe_limit(amount, bid.inputs.max.unwrap_or(f64::INFINITY), bid.left_by_others);
            Some(Line {
                quota: Quantity::covering(resource, amount),
                cause,
                want: decision.want,
                wall: decision.wall.max(amount),
                safe_limit: limit.is_finite().then(|| Quantity::covering(resource, limit)),
            })
        })
    }
}
