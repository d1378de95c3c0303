//! The few fields that Tidemark keeps of each kind of object. Whole objects live only until they have
//! been converted.

mod inflation;
mod node;
mod node_policy;
mod placement;
mod pod;
mod policy;
mod pool;
mod quota;
mod refusal;
mod resources;
mod vpa;
mod workload;

use std::collections::BTreeMap;
use std::sync::Arc;

pub use inflation::*;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{ObjectMeta, Time};
pub use node::*;
pub use node_policy::*;
pub use placement::*;
pub use pod::*;
pub use policy::*;
pub use pool::Pool;
pub use quota::*;
pub use refusal::*;
pub use resources::*;
pub use vpa::*;
pub use workload::*;

use crate::names;

pub type Name = Arc<str>;
pub type Labels = BTreeMap<String, String>;

/// An object in the same namespace.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Owner {
    pub kind: String,
    pub name: String,
}

impl Owner {
    /// The object that controls this one.
    pub fn of(meta: &ObjectMeta) -> Option<Self> {
        let owner = meta.owner_references.iter().flatten().find(|owner| owner.controller == Some(true))?;
        Some(Self { kind: owner.kind.clone(), name: owner.name.clone() })
    }
}

impl std::fmt::Display for Owner {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{}/{}", self.kind, self.name)
    }
}

/// The labels or annotations under `tidemark.io/`.
fn ours(all: Option<&Labels>) -> Labels {
    let ours = all.into_iter().flatten().filter(|(key, _)| key.starts_with(names::PREFIX));
    ours.map(|(key, value)| (key.clone(), value.clone())).collect()
}

fn seconds(time: Option<&Time>) -> Option<i64> {
    time.map(|time| time.0.as_second())
}

fn count(number: Option<i32>) -> u32 {
    number.and_then(|number| number.try_into().ok()).unwrap_or(0)
}

/// A namespace's own fields.
#[derive(Clone, Debug, PartialEq)]
pub struct NamespaceMeta {
    pub uid: String,
    pub created: i64,
    pub terminating: bool,
    pub labels: Labels,
    /// Only those under `tidemark.io/`.
    pub annotations: Labels,
}

impl From<&ObjectMeta> for NamespaceMeta {
    fn from(meta: &ObjectMeta) -> Self {
        Self {
            uid: meta.uid.clone().unwrap_or_default(),
            created: seconds(meta.creation_timestamp.as_ref()).unwrap_or(0),
            terminating: meta.deletion_timestamp.is_some(),
            labels: meta.labels.clone().unwrap_or_default(),
            annotations: ours(meta.annotations.as_ref()),
        }
    }
}
