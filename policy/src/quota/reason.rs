//! Why a quota is what it is.

use std::fmt;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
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
    Budget,
    Pinned,
    Burst,
}

impl Reason {
    /// A reason that is missing here is not read back from a checkpoint.
    pub const ALL: [Reason; 17] = [
        Reason::UsageBound,
        Reason::DemandBound,
        Reason::WarmingUp,
        Reason::Demand,
        Reason::Rollout,
        Reason::Floor,
        Reason::GrowthLimit,
        Reason::Unschedulable,
        Reason::DeadBand,
        Reason::Falling,
        Reason::StaleUsage,
        Reason::SevereRisk,
        Reason::Min,
        Reason::Max,
        Reason::Budget,
        Reason::Pinned,
        Reason::Burst,
    ];

    /// The reasons that can hold a quota under what is wanted.
    pub const LIMITING: [Reason; 5] =
        [Reason::GrowthLimit, Reason::Unschedulable, Reason::Max, Reason::Budget, Reason::Pinned];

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
                ("GrowthLimit", "more is wanted, but the quota has risen as far as it may within 5 minutes")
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
            Reason::Budget => {
                ("Budget", "this namespace's share, by weight, of a budget that others want too")
            }
            Reason::Burst => ("Burst", "room for the Pods that are being created, and for more like them"),
            Reason::Pinned => ("Pinned", "an admin's break-glass pin, until it expires"),
        }
    }
}

impl fmt::Display for Reason {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.texts().1)
    }
}
