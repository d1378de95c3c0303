//! The whole decision: draft each quota, share the budgets, and commit.

use tidemark_features::Resource;

use super::budget::{self, ClusterCapacity, Member, StatedBudget};
use super::fair_share::safe_limit;
use super::inputs::Inputs;
use super::pacing::{self, Decision};
use super::reason::Reason;
use super::state::State;

/// One namespace in a plan.
#[derive(Debug)]
pub struct Participant<'a> {
    pub inputs: Inputs,
    pub state: &'a mut State,
    pub budget: Option<StatedBudget<'a>>,
    /// A quota that is only proposed is shown the share that it would get, but takes nothing from the others.
    pub only_proposed: bool,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct PlannedQuota {
    pub decision: Decision,
    /// The highest quota that an admin may set by hand. `None` with neither a `max` nor a budget.
    pub safe_limit: Option<f64>,
}

/// Decides each participant's quota at `now` (Unix seconds), in their order.
pub fn plan(
    resource: Resource,
    participants: &mut [Participant],
    cluster: ClusterCapacity,
    now: i64,
) -> Vec<PlannedQuota> {
    let mut members = Vec::new();
    let mut states = Vec::new();
    let mut only_proposed = Vec::new();
    for participant in participants {
        let inputs = &participant.inputs;
        let draft = pacing::draft(resource, inputs, participant.state, now);
        members.push(Member { inputs, budget: participant.budget, draft, share: None, left_by_others: None });
        states.push(&mut *participant.state);
        only_proposed.push(participant.only_proposed);
    }
    if only_proposed.contains(&true) {
        budget::divide(resource, members.iter_mut().collect(), cluster);
    }
    let binding = members.iter_mut().zip(only_proposed).filter(|(_, only_proposed)| !only_proposed);
    budget::divide(resource, binding.map(|(member, _)| member).collect(), cluster);

    let mut planned = Vec::new();
    for (mut member, state) in members.into_iter().zip(states) {
        if let Some(share) = member.share.filter(|share| *share < member.draft.quota) {
            member.draft.set(share, Reason::Budget);
        }
        let decision = member.draft.commit(resource, state, now);
        let max = member.inputs.limits.max.unwrap_or(f64::INFINITY);
        let limit = safe_limit(decision.quota, max, member.left_by_others);
        planned.push(PlannedQuota { decision, safe_limit: Some(limit).filter(|limit| limit.is_finite()) });
    }
    planned
}

/// What [`plan`] decides for a namespace with no budget, on a cluster of which nothing is known.
pub fn decide(resource: Resource, inputs: &Inputs, state: &mut State, now: i64) -> Decision {
    pacing::draft(resource, inputs, state, now).commit(resource, state, now)
}
