//! Everything that can change the state. Replicas that apply the same commands hold the same state.

use std::sync::Arc;

use serde::{Deserialize, Serialize};
use tidemark_engine::{Change, RegistryError, Settings};
use tidemark_features::{PerResource, Reading, Slot};
use tidemark_policy::{quota, ratio};

use crate::audit::Record;

/// The totals of a namespace at an instant. Each value must have passed [`tidemark_features::usable`].
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Sample {
    pub namespace: Arc<str>,
    pub unix_millis: i64,
    pub reading: Reading,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Identity {
    pub name: Arc<str>,
    /// A namespace that had another starts afresh.
    pub uid: String,
    /// Its ratio caps.
    pub caps: PerResource<f64>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Reason {
    pub code: String,
    pub text: String,
}

impl From<quota::Reason> for Reason {
    fn from(reason: quota::Reason) -> Self {
        Self { code: reason.code().to_owned(), text: reason.to_string() }
    }
}

impl From<ratio::Reason> for Reason {
    fn from(reason: ratio::Reason) -> Self {
        Self { code: reason.code().to_owned(), text: reason.to_string() }
    }
}

/// What a controller decided, knowing the policy and the budget. It replaces the engine's own answer.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Decided {
    pub quota: f64,
    pub quota_reason: Reason,
    pub ratio: f64,
    pub ratio_reason: Reason,
}

/// State of another part, which is saved and replicated with a namespace that the engine knows, or
/// under the namespace "" with the cluster. Empty bytes remove it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Attachment {
    pub namespace: Arc<str>,
    pub key: String,
    pub bytes: Vec<u8>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Observed {
    pub accepted: u32,
    /// Their slot was already closed.
    pub late: u32,
    /// The limit of namespaces was reached.
    pub over_limit: u32,
}

impl std::ops::AddAssign for Observed {
    fn add_assign(&mut self, other: Self) {
        self.accepted = self.accepted.saturating_add(other.accepted);
        self.late = self.late.saturating_add(other.late);
        self.over_limit = self.over_limit.saturating_add(other.over_limit);
    }
}

#[derive(Debug, Serialize, Deserialize)]
pub enum Command {
    Observe(Vec<Sample>),
    /// Whole slots. Nothing is published for a part that is not the `last`.
    Replay {
        rows: Vec<(Arc<str>, Slot, Reading)>,
        last: bool,
    },
    Identify(Vec<Identity>),
    Forget(Vec<Arc<str>>),
    Decide(Vec<(Arc<str>, PerResource<Option<Decided>>)>),
    Attach(Vec<Attachment>),
    Change(Change),
    Configure(Settings),
    Audit(Vec<Arc<Record>>),
    /// A checkpoint, in place of the whole state.
    Install(Vec<u8>),
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Outcome {
    pub observed: Observed,
    pub refused: Option<RegistryError>,
    /// The state's [`super::state::State::sequence`] after the command.
    pub sequence: u64,
}
