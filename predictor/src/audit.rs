//! The audit log: a bounded set of records, so that replicas agree by taking the union.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};

use serde::{Deserialize, Serialize};

use crate::clock::wall_millis;

/// Past this, the namespace with the most records loses its oldest: a flood erases only its own past.
pub const MAX_RECORDS: usize = 20_000;
const MAX_TEXT_BYTES: usize = 1024;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Record {
    pub unix_millis: i64,
    /// Orders the records that one replica made within a millisecond.
    serial: u32,
    /// Empty for what concerns no one namespace.
    pub namespace: String,
    pub actor: String,
    /// A stable code, such as `ModelPromoted`.
    pub action: String,
    pub detail: String,
}

impl Record {
    /// Made now. Each text is cut at 1,024 bytes.
    pub fn new(namespace: &str, actor: &str, action: &str, detail: &str) -> Self {
        static SERIAL: AtomicU32 = AtomicU32::new(0);
        let [namespace, actor, action, detail] = [namespace, actor, action, detail]
            .map(|text| text[..text.floor_char_boundary(MAX_TEXT_BYTES)].to_owned());
        let serial = SERIAL.fetch_add(1, Ordering::Relaxed);
        Self { unix_millis: wall_millis(), serial, namespace, actor, action, detail }
    }

    /// Sorts by time.
    pub(crate) fn id(&self) -> u128 {
        let content =
            [&self.namespace, &self.actor, &self.action, &self.detail].map(String::as_bytes).concat();
        (self.unix_millis.max(0) as u128) << 64
            | u128::from(self.serial) << 32
            | u128::from(crc32fast::hash(&content))
    }
}

#[derive(Debug, Default)]
pub(crate) struct Log {
    records: BTreeMap<u128, Arc<Record>>,
    by_namespace: BTreeMap<String, BTreeSet<u128>>,
    /// Added or removed since the disk last took them. `None` without a disk.
    pub unsaved: Option<BTreeSet<u128>>,
}

impl Log {
    pub fn insert(&mut self, record: Arc<Record>) {
        let id = record.id();
        self.by_namespace.entry(record.namespace.clone()).or_default().insert(id);
        if self.records.insert(id, record).is_none() {
            self.unsaved.as_mut().map(|unsaved| unsaved.insert(id));
        }
        if self.records.len() > MAX_RECORDS {
            self.evict();
        }
    }

    fn evict(&mut self) -> Option<()> {
        let rank = |ids: &BTreeSet<u128>| (ids.len(), ids.first().map(|oldest| u128::MAX - oldest));
        let largest = self.by_namespace.values_mut().max_by_key(|ids| rank(ids))?;
        let (id, emptied) = (largest.pop_first()?, largest.is_empty());
        let record = self.records.remove(&id)?;
        if emptied {
            self.by_namespace.remove(&record.namespace);
        }
        let unsaved = self.unsaved.as_mut()?;
        // One that never reached the disk need not be deleted there.
        (!unsaved.remove(&id) && unsaved.insert(id)).then_some(())
    }

    pub fn get(&self, id: u128) -> Option<&Arc<Record>> {
        self.records.get(&id)
    }

    /// The newest `count` records with an id under `before`, of one namespace or of all.
    pub fn newest(&self, namespace: Option<&str>, before: u128, count: usize) -> Vec<Arc<Record>> {
        let Some(namespace) = namespace else {
            return self
                .records
                .range(..before)
                .rev()
                .take(count)
                .map(|(_, record)| record.clone())
                .collect();
        };
        let ids = self.by_namespace.get(namespace).into_iter().flat_map(|ids| ids.range(..before).rev());
        ids.take(count).filter_map(|id| self.records.get(id).cloned()).collect()
    }

    pub fn all(&self) -> Vec<Arc<Record>> {
        self.records.values().cloned().collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_flood_erases_only_its_own_past_and_a_repeat_counts_once() {
        let mut log = Log { unsaved: Some(BTreeSet::new()), ..Log::default() };
        let precious = Arc::new(Record::new("quiet", "admin", "QuotaRolledBack", &"é".repeat(999)));
        log.insert(precious.clone());
        log.insert(precious.clone());
        for _ in 0..MAX_RECORDS + 10 {
            log.insert(Arc::new(Record::new("loud", "tenant", "QuotaRefused", "")));
        }
        assert_eq!((log.all().len(), log.unsaved.as_ref().unwrap().len()), (MAX_RECORDS, MAX_RECORDS));
        assert_eq!(log.newest(Some("quiet"), u128::MAX, 5), [precious]);
    }
}
