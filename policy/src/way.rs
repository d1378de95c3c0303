//! The two ways to oversell, and the caps of each.

use tidemark_features::PerResource;

use crate::ratio::{DEFAULT_CAPS, HIGHEST_CAPS};
use crate::sizing::{DEFAULT_WORKLOAD_CAPS, HIGHEST_WORKLOAD_CAPS};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Way {
    /// One ratio for the namespace, and no container below its peak.
    #[default]
    ByNamespace,
    /// Each container by its own history.
    ByWorkload,
}

impl Way {
    pub const ALL: [Self; 2] = [Self::ByNamespace, Self::ByWorkload];

    /// What it goes by, as a flag spells it.
    pub fn name(self) -> &'static str {
        match self {
            Self::ByNamespace => "namespace",
            Self::ByWorkload => "workload",
        }
    }

    pub fn default_caps(self) -> PerResource<f64> {
        match self {
            Self::ByNamespace => DEFAULT_CAPS,
            Self::ByWorkload => DEFAULT_WORKLOAD_CAPS,
        }
    }

    pub fn highest_caps(self) -> PerResource<f64> {
        match self {
            Self::ByNamespace => HIGHEST_CAPS,
            Self::ByWorkload => HIGHEST_WORKLOAD_CAPS,
        }
    }
}
