//! One namespace's quota for one resource: what it wants, how fast it may get there, and its limits.
//! Amounts are cores or bytes. Sharing a budget among namespaces comes after this.

use std::fmt;

use serde::{Deserialize, Serialize};
use tidemark_features::{GIB, MIB, PerResource, Resource};

use crate::risk::Risk;

/// So that an empty namespace can start its first Pods without waiting for a raise.
pub const DEFAULT_MIN: PerResource<f64> = PerResource { cpu: 1.0, memory: GIB };
/// The room left above a bound.
pub const HEADROOM: f64 = 1.15;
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

/// What is known of a namespace. `None` is unknown, never zero.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Inputs {
    pub usage_bound: Option<f64>,
    pub demand_bound: Option<f64>,
    /// Whether the bounds rest on 24 hours of samples.
    pub warm: bool,
    /// Whether usage is missing or old.
    pub stale: bool,
    pub risk: Risk,
    /// The declared requests of the Pods that exist.
    pub declared: Option<f64>,
    /// The declared requests of the Pods that the quota is refusing.
    pub refused: f64,
    /// The largest rollout's surge, plus terminating Pods that `declared` does not count.
    pub surge: f64,
    /// Whether more than a surge of Pods has been unschedulable for 10 minutes.
    pub rises_paused: bool,
    /// An admin's unexpired edit. It counts as a want, and is not held to the growth limit.
    pub floor: Option<f64>,
    pub min: Option<f64>,
    pub max: Option<f64>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Reason {
    #[default]
    UsageBound,
    DemandBound,
    WarmingUp,
    Demand,
    Rollout,
    Floor,
    GrowthLimit,
    Unschedulable,
    DeadBand,
    Falling,
    StaleUsage,
    SevereRisk,
    Min,
    Max,
}

impl Reason {
    /// A stable name, as for an Event.
    pub fn code(self) -> &'static str {
        self.texts().0
    }

    fn texts(self) -> (&'static str, &'static str) {
        match self {
            Reason::UsageBound => ("UsageBound", "1.15 times the bound on usage"),
            Reason::DemandBound => ("DemandBound", "1.15 times the bound on declared requests"),
            Reason::WarmingUp => {
                ("WarmingUp", "under 24 hours of samples, so sized from present demand alone")
            }
            Reason::Demand => ("Demand", "1.15 times present demand, refused Pods included"),
            Reason::Rollout => ("Rollout", "declared requests plus room for the largest rollout"),
            Reason::Floor => ("Floor", "an admin's edit, until it expires"),
            Reason::GrowthLimit => {
                ("GrowthLimit", "more is wanted, but a quota at most doubles in 5 minutes")
            }
            Reason::Unschedulable => ("Unschedulable", "more is wanted, but Pods already wait for a node"),
            Reason::DeadBand => ("DeadBand", "kept: within 10% of what is wanted"),
            Reason::Falling => ("Falling", "less is wanted, and a quota falls by at most 20% an hour"),
            Reason::StaleUsage => ("StaleUsage", "kept: usage is missing or old, so the quota does not fall"),
            Reason::SevereRisk => {
                ("SevereRisk", "kept: the bound missed in 20% of the last day, so the quota does not fall")
            }
            Reason::Min => ("Min", "the policy's min"),
            Reason::Max => ("Max", "the policy's max"),
        }
    }
}

impl fmt::Display for Reason {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.texts().1)
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Decision {
    pub quota: f64,
    /// What it would be without pacing, `min` and `max`.
    pub want: f64,
    /// The most that growth allows now. Refused demand is clipped to this before it is learned.
    pub wall: f64,
    pub reason: Reason,
}

/// The quota as it stood just before a rise.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Rise {
    /// Unix seconds.
    pub at: i64,
    pub from: f64,
}

/// A run of time in which the quota has been too large.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Lull {
    /// Unix seconds.
    pub since: i64,
    pub highest_want: f64,
}

/// What one decision leaves to the next. It stays the same while the namespace does.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct State {
    /// `None` before the first decision. Set it to adopt an existing quota.
    pub quota: Option<f64>,
    /// The rises of the last five minutes, oldest first.
    pub rises: Vec<Rise>,
    pub lull: Option<Lull>,
}

/// Rounds up to two significant digits, so that a creeping want does not write each time.
fn tidy(resource: Resource, amount: f64) -> f64 {
    let (size, parts) = match resource {
        Resource::Cpu => (1.0, 1000.0),
        Resource::Memory if amount >= 10.0 * GIB => (GIB, 1.0),
        Resource::Memory => (MIB, 1.0),
    };
    let units = amount / size * parts;
    let mut step = 1.0;
    while units >= 100.0 * step && step < 1e30 {
        step *= 10.0;
    }
    (units / step - 1e-9).ceil().max(0.0).abs() * step * size / parts
}

/// Double the quota of five minutes ago, or 2 cores or 4Gi more if that is larger.
pub fn wall(resource: Resource, earlier: f64) -> f64 {
    let least_step = match resource {
        Resource::Cpu => 2.0,
        Resource::Memory => 4.0 * GIB,
    };
    earlier + earlier.max(least_step)
}

/// What the namespace wants, and why.
pub fn want(resource: Resource, inputs: &Inputs) -> (f64, Reason) {
    let demand = inputs.declared.map(|declared| declared + inputs.refused);
    let with_headroom = |amount: Option<f64>| amount.map(|amount| HEADROOM * amount);
    let wants = if inputs.warm {
        [
            (with_headroom(inputs.usage_bound), Reason::UsageBound),
            (with_headroom(inputs.demand_bound), Reason::DemandBound),
            (with_headroom(demand), Reason::Demand),
        ]
    } else {
        // Where requests are unknown, the wide bound on usage is all that is known of demand.
        [(with_headroom(demand.or(inputs.usage_bound)), Reason::WarmingUp); 3]
    };
    let (want, reason) = wants
        .into_iter()
        .chain([(demand.map(|demand| demand + inputs.surge), Reason::Rollout)])
        .filter_map(|(amount, reason)| Some((amount?, reason)))
        .reduce(|best, next| if next.0 > best.0 { next } else { best })
        .unwrap_or((0.0, Reason::WarmingUp));
    let want = tidy(resource, want);
    inputs.floor.filter(|floor| *floor >= want).map_or((want, reason), |floor| (floor, Reason::Floor))
}

/// Decides the quota at `now` (Unix seconds), and leaves in `state` what the next decision needs.
pub fn decide(resource: Resource, inputs: &Inputs, state: &mut State, now: i64) -> Decision {
    let (want, wanted_for) = want(resource, inputs);
    // A time in the future means that the clock was stepped back; it must not hold a quota for long.
    state.rises.retain(|rise| (now - rise.at).abs() < GROWTH_SECONDS);
    let present = state.quota.unwrap_or(want);
    let wall = wall(resource, state.rises.first().map_or(present, |rise| rise.from));
    let lull = state.lull.take();

    let (mut quota, mut reason) = if want > present {
        let allowed = if inputs.rises_paused { present } else { wall.max(present) };
        let held_by = if inputs.rises_paused { Reason::Unschedulable } else { Reason::GrowthLimit };
        let allowed = allowed.max(inputs.floor.unwrap_or(0.0));
        if want <= allowed { (want, wanted_for) } else { (allowed, held_by) }
    } else if want == present {
        (want, wanted_for)
    } else if want >= DEAD_BAND * present {
        (present, Reason::DeadBand)
    } else if inputs.stale {
        (present, Reason::StaleUsage)
    } else if inputs.risk == Risk::Severe {
        (present, Reason::SevereRisk)
    } else {
        let mut lull =
            lull.filter(|lull| lull.since <= now).unwrap_or(Lull { since: now, highest_want: want });
        lull.highest_want = lull.highest_want.max(want);
        if now - lull.since < FALL_SECONDS {
            state.lull = Some(lull);
            (present, Reason::Falling)
        } else {
            let quota = lull.highest_want.max(tidy(resource, SLOWEST_FALL * present)).min(present);
            (quota, if quota > want { Reason::Falling } else { wanted_for })
        }
    };
    if let Some(min) = inputs.min.filter(|min| *min >= quota && *min > want) {
        (quota, reason, state.lull) = (min, Reason::Min, None);
    }
    if let Some(max) = inputs.max.filter(|max| *max < quota || (*max == quota && want > *max)) {
        (quota, reason) = (max, Reason::Max);
    }

    if state.quota.is_some_and(|before| quota > before) {
        let full = state.rises.len() >= MAX_RISES;
        match state.rises.last_mut() {
            Some(last) if full => last.at = now,
            _ => state.rises.push(Rise { at: now, from: present }),
        }
    }
    let wall = if state.quota.is_some() { wall.max(quota) } else { self::wall(resource, quota) };
    state.quota = Some(quota);
    Decision { quota, want, wall, reason }
}

#[cfg(test)]
mod tests;
