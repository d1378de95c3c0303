//! How fast a quota moves toward what is wanted, within `min` and `max`.

use tidemark_features::{GIB, Resource};

use super::inputs::Inputs;
use super::reason::Reason;
use super::state::{Lull, Rise, State};
use super::want::{tidy, want};
use crate::risk::Risk;

/// The span within which a quota may at most double.
pub const GROWTH_SECONDS: i64 = 300;
/// A quota falls at most once in this span, and only if it was too large for all of it.
pub const FALL_SECONDS: i64 = 3600;
/// A quota is too large when the want is under this share of it.
const DEAD_BAND: f64 = 0.9;
/// One fall leaves at least this share.
const SLOWEST_FALL: f64 = 0.8;
/// Rises remembered within [`GROWTH_SECONDS`]. Further ones share the last entry.
const MAX_RISES: usize = 8;

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Decision {
    pub quota: f64,
    /// What it would be without pacing, `min` and `max`.
    pub want: f64,
    /// The most that growth allows now. Refused demand is clipped to this before it is learned.
    pub wall: f64,
    pub reason: Reason,
}

/// Double the quota of five minutes ago, or 2 cores or 4Gi more if that is larger.
pub(super) fn wall(resource: Resource, earlier: f64) -> f64 {
    let least_step = match resource {
        Resource::Cpu => 2.0,
        Resource::Memory => 4.0 * GIB,
    };
    earlier + earlier.max(least_step)
}

/// A quota as it would be if no budget had a say.
#[derive(Clone, Copy, Debug)]
pub(super) struct UnbudgetedQuota {
    pub quota: f64,
    pub reason: Reason,
    pub want: f64,
    wall: f64,
    lull: Option<Lull>,
}

/// A rise that is dated in the future means that the clock was stepped back. It must not hold a quota for long.
fn is_recent(rise: &Rise, now: i64) -> bool {
    (now - rise.at).abs() < GROWTH_SECONDS
}

pub(super) fn draft(resource: Resource, inputs: &Inputs, state: &State, now: i64) -> UnbudgetedQuota {
    let (want, reason) = want(resource, inputs);
    let present = state.quota.unwrap_or(want);
    let oldest_rise = state.rises.iter().find(|rise| is_recent(rise, now));
    let wall = wall(resource, oldest_rise.map_or(present, |rise| rise.from));
    let mut draft = UnbudgetedQuota { quota: want, reason, want, wall, lull: None };
    if want > present {
        draft.limit_rise(inputs, present);
    } else if want < present {
        draft.limit_fall(resource, inputs, present, state.lull, now);
    }
    if let Some(min) = inputs.limits.min.filter(|min| *min >= draft.quota && *min > want) {
        draft.set(min, Reason::Min);
        draft.lull = None;
    }
    if let Some(max) =
        inputs.limits.max.filter(|max| *max < draft.quota || (*max == draft.quota && want > *max))
    {
        draft.set(max, Reason::Max);
    }
    if let Some(pin) = inputs.pin() {
        draft.set(pin, Reason::Pinned);
    }
    draft
}

impl UnbudgetedQuota {
    pub fn set(&mut self, quota: f64, reason: Reason) {
        self.quota = quota;
        self.reason = reason;
    }

    fn limit_rise(&mut self, inputs: &Inputs, present: f64) {
        let (allowed, reason) = if inputs.requests.is_stuck() {
            (present, Reason::Unschedulable)
        } else {
            (self.wall.max(present), Reason::GrowthLimit)
        };
        let allowed = allowed.max(inputs.floor().unwrap_or(0.0));
        if self.quota > allowed {
            self.set(allowed, reason);
        }
    }

    fn limit_fall(
        &mut self,
        resource: Resource,
        inputs: &Inputs,
        present: f64,
        lull: Option<Lull>,
        now: i64,
    ) {
        if self.want >= DEAD_BAND * present {
            return self.set(present, Reason::DeadBand);
        }
        if inputs.forecast.stale {
            return self.set(present, Reason::StaleUsage);
        }
        if inputs.forecast.risk == Risk::Severe {
            return self.set(present, Reason::SevereRisk);
        }
        let mut lull =
            lull.filter(|lull| lull.since <= now).unwrap_or(Lull { since: now, highest_want: self.want });
        lull.highest_want = lull.highest_want.max(self.want);
        if now - lull.since < FALL_SECONDS {
            self.lull = Some(lull);
            return self.set(present, Reason::Falling);
        }
        let lowest = lull.highest_want.max(tidy(resource, SLOWEST_FALL * present)).min(present);
        if lowest > self.want {
            self.set(lowest, Reason::Falling);
        }
    }

    /// Makes this the quota, and leaves in `state` what the next draft needs.
    pub fn commit(self, resource: Resource, state: &mut State, now: i64) -> Decision {
        let Self { quota, reason, want, .. } = self;
        let wall = if state.quota.is_some() { self.wall.max(quota) } else { wall(resource, quota) };
        state.rises.retain(|rise| is_recent(rise, now));
        if let Some(before) = state.quota.filter(|before| quota > *before) {
            let full = state.rises.len() >= MAX_RISES;
            match state.rises.last_mut() {
                Some(last) if full => last.at = now,
                _ => state.rises.push(Rise { at: now, from: before }),
            }
        }
        state.quota = Some(quota);
        state.lull = self.lull;
        if reason == Reason::Pinned {
            state.restart_at(Some(quota));
        }
        Decision { quota, want, wall, reason }
    }
}

/// Takes in an admin's new edit of the quota to `amount`. An admin may lower a quota at once, but what
/// is wanted comes back as fast.
pub fn restart_at_edit(resource: Resource, inputs: &Inputs, state: &mut State, amount: f64) {
    if let Some(before) = state.quota {
        let (wanted, _) = want(resource, inputs);
        state.restart_at(Some(amount.max(wanted.min(before))));
    }
}
