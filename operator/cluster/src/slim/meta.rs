//! What is kept of any object's metadata.

use std::collections::BTreeMap;
use std::sync::Arc;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::{ObjectMeta, Time};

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
pub(super) fn ours(all: Option<&Labels>) -> Labels {
    let ours = all.into_iter().flatten().filter(|(key, _)| key.starts_with(names::PREFIX));
    ours.map(|(key, value)| (key.clone(), value.clone())).collect()
}

pub(super) fn seconds(time: Option<&Time>) -> Option<i64> {
    time.map(|time| time.0.as_second())
}

pub(super) fn count(number: Option<i32>) -> u32 {
    number.and_then(|number| number.try_into().ok()).unwrap_or(0)
}

/// A namespace's own fields.
#[derive(Clone, Debug, PartialEq)]
pub struct NamespaceMeta {
    pub uid: String,
    pub created: i64,
    pub terminating: bool,
    pub labels: Labels,
    /// The annotations under `tidemark.io/`.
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
