//! What one decision leaves to the next. It is kept in the QuotaForecast's status, which tenants
//! cannot write, so that a new leader goes on where the last one stopped.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use tidemark_cluster::index::Namespace;
use tidemark_cluster::names::ORIGINAL_HARD;
use tidemark_cluster::slim::{Quota, request_keys};
use tidemark_features::{PerResource, Quantity, Resource};
use tidemark_policy::pod::Stated;
use tidemark_policy::quota::State;

use crate::overrides::Hold;

const VERSION: u32 = 1;

/// A quota's limits on CPU and memory requests, by key, before it was adopted.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Original {
    version: u32,
    pub hard: BTreeMap<String, String>,
}

impl Original {
    /// From the annotation of an earlier adoption.
    pub fn recorded(quota: &Quota) -> Option<Self> {
        let mut original: Self = serde_json::from_str(quota.annotations.get(ORIGINAL_HARD)?).ok()?;
        original.hard.retain(|key, text| {
            Resource::ALL.iter().any(|r| request_keys(*r).contains(&key.as_str()))
                && text.parse::<Quantity>().is_ok()
        });
        (original.version == VERSION).then_some(original)
    }

    pub fn of(quota: &Quota) -> Self {
        let keys = Resource::ALL.into_iter().flat_map(|r| request_keys(r).map(|key| (r, key)));
        let hard = keys.filter_map(|(r, key)| Some((key.to_owned(), quota.hard.get(key)?.spell(r))));
        Self::recorded(quota).unwrap_or_else(|| Self { version: VERSION, hard: hard.collect() })
    }

    pub fn get(&self, key: &str) -> Option<Quantity> {
        self.hard.get(key)?.parse().ok()
    }

    pub fn requests(&self) -> Stated {
        Stated::from_fn(|resource| request_keys(resource).into_iter().filter_map(|key| self.get(key)).min())
    }

    pub fn annotation(&self) -> String {
        serde_json::to_string(self).unwrap_or_default()
    }
}

/// The ResourceQuota that a namespace's decisions are about.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Target {
    pub name: String,
    /// `None` for a quota that Tidemark makes.
    pub original: Option<Original>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Memory {
    version: u32,
    /// The quota that was last enforced. In Observe nothing is held that was not held before.
    pub held: Option<Target>,
    /// The quota that `pacing` is about, and whether it was being enforced.
    pub paced: Option<(String, bool)>,
    pub pacing: PerResource<State>,
    pub holds: PerResource<Option<Hold>>,
    /// When the newest override was issued. An older one is a replay.
    pub override_issued: i64,
    /// The values that Tidemark may have written since the quota last matched the plan.
    #[serde(skip)]
    pub written: Vec<Stated>,
}

impl Memory {
    /// A state in another format is dropped: the quota then starts from its present value.
    pub fn recall(namespace: &Namespace) -> Self {
        let stored = namespace.decided().and_then(|status| status.state.as_deref());
        let stored = stored.and_then(|json| serde_json::from_str::<Self>(json).ok());
        let mut memory = stored.filter(|memory| memory.version == VERSION).unwrap_or_default();
        memory.version = VERSION;
        if matches!(memory.paced, Some((_, true))) {
            memory.written.push(Stated::from_fn(|r| Some(Quantity::covering(r, memory.pacing[r].quota?))));
        }
        memory
    }

    pub fn encode(&self) -> String {
        serde_json::to_string(self).unwrap_or_default()
    }
}
