//! The stored form of a shrunk Pod's original requests: the annotation [`ORIGINAL_REQUESTS`].

use std::collections::BTreeMap;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use serde::{Deserialize, Serialize};
use tidemark_features::{PerResource, Quantity, Resource};
use tidemark_policy::shrink::{Entry, Record};

use crate::names::ORIGINAL_REQUESTS;

const VERSION: u32 = 1;

#[derive(Serialize, Deserialize)]
struct Stored {
    version: u32,
    containers: BTreeMap<String, BTreeMap<Resource, StoredEntry>>,
}

#[derive(Serialize, Deserialize)]
struct StoredEntry {
    declared: String,
    admitted: String,
}

pub fn write(record: &Record) -> String {
    let store = |entries: &PerResource<Option<Entry>>| {
        let stored = entries.iter().filter_map(|(resource, entry)| {
            let Entry { declared, admitted } = (*entry)?;
            Some((
                resource,
                StoredEntry { declared: declared.spell(resource), admitted: admitted.spell(resource) },
            ))
        });
        stored.collect()
    };
    let containers = record.0.iter().map(|(name, entries)| (name.clone(), store(entries))).collect();
    serde_json::to_string(&Stored { version: VERSION, containers }).unwrap_or_default()
}

/// What the Pod claims. Whatever cannot be read claims nothing.
pub fn read(meta: &ObjectMeta) -> Record {
    let text = meta.annotations.as_ref().and_then(|all| all.get(ORIGINAL_REQUESTS));
    let stored = text.and_then(|text| serde_json::from_str::<Stored>(text).ok());
    let containers =
        stored.filter(|stored| stored.version == VERSION).into_iter().flat_map(|it| it.containers);
    let amount = |text: &str| text.parse().ok().map(Quantity::round_up_to_milli);
    let entry =
        |it: &StoredEntry| Some(Entry { declared: amount(&it.declared)?, admitted: amount(&it.admitted)? });
    Record(containers.map(|(name, own)| (name, PerResource::from_fn(|r| entry(own.get(&r)?)))).collect())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn version_one_is_read_and_written_as_it_was_released() {
        let text = r#"{"version":1,"containers":{"app":{"cpu":{"declared":"1","admitted":"500m"}}}}"#;
        let on_pod = |text: &str| {
            read(&ObjectMeta {
                annotations: Some([(ORIGINAL_REQUESTS.into(), text.into())].into()),
                ..Default::default()
            })
        };
        assert_eq!(write(&on_pod(text)), text);
        for unreadable in ["", "[]", &text.replace(":1,", ":2,")] {
            assert!(on_pod(unreadable).is_empty(), "{unreadable}");
        }
    }
}
