//! The annotation in which an oversold node keeps its true allocatable.

use serde::{Deserialize, Serialize};
use tidemark_features::{PerResource, Resource};
use tidemark_policy::node::inflation::InflationRecord;

use super::Labels;
use crate::names;

const VERSION: u32 = 1;

pub type Inflation = PerResource<Option<InflationRecord>>;

#[derive(Serialize, Deserialize)]
struct Stored {
    version: u32,
    #[serde(skip_serializing_if = "Option::is_none")]
    cpu: Option<Spelled>,
    #[serde(skip_serializing_if = "Option::is_none")]
    memory: Option<Spelled>,
}

#[derive(Serialize, Deserialize)]
struct Spelled {
    real: String,
    inflated: String,
    highest: String,
}

/// An annotation that cannot be read counts as none.
pub fn read_inflation(annotations: Option<&Labels>) -> Inflation {
    let text = annotations.and_then(|all| all.get(names::ALLOCATABLE));
    let stored = text.and_then(|text| serde_json::from_str::<Stored>(text).ok());
    let Some(stored) = stored.filter(|stored| stored.version == VERSION) else { return Inflation::default() };
    let parse = |Spelled { real, inflated, highest }| {
        let record = InflationRecord {
            real: real.parse().ok()?,
            inflated: inflated.parse().ok()?,
            highest: highest.parse().ok()?,
        };
        (record.real.nanos() > 0).then_some(record)
    };
    Inflation { cpu: stored.cpu.and_then(parse), memory: stored.memory.and_then(parse) }
}

/// The annotation's value, or `None` if there should be none.
pub fn spell_inflation(inflation: &Inflation) -> Option<String> {
    let [cpu, memory] = Resource::ALL.map(|r| {
        let InflationRecord { real, inflated, highest } = inflation[r]?;
        Some(Spelled { real: real.spell(r), inflated: inflated.spell(r), highest: highest.spell(r) })
    });
    let stored = (cpu.is_some() || memory.is_some()).then_some(Stored { version: VERSION, cpu, memory })?;
    serde_json::to_string(&stored).ok()
}
