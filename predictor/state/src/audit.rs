//! The audit log: a bounded set of entries, so that replicas agree by taking the union.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};

use crate::clock::wall_millis;

/// Past this, the namespace with the most entries loses its oldest: a flood erases only its own past.
pub const MAX_ENTRIES: usize = 20_000;
const MAX_TEXT_BYTES: usize = 1024;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct AuditEntry {
    pub unix_millis: i64,
    /// Orders the entries that one replica made within a millisecond.
    pub(crate) serial: u32,
    /// Empty for what concerns no one namespace.
    pub namespace: String,
    pub actor: String,
    /// A stable code, such as `ModelPromoted`.
    pub action: String,
    pub detail: String,
}

impl AuditEntry {
    /// An entry dated now. Each text is cut at 1,024 bytes.
    pub fn new(namespace: &str, actor: &str, action: &str, detail: &str) -> Self {
        static SERIAL: AtomicU32 = AtomicU32::new(0);
        let [namespace, actor, action, detail] = [namespace, actor, action, detail]
            .map(|text| text[..text.floor_char_boundary(MAX_TEXT_BYTES)].to_owned());
        let serial = SERIAL.fetch_add(1, Ordering::Relaxed);
        Self { unix_millis: wall_millis(), serial, namespace, actor, action, detail }
    }

    /// The same entry for something that happened at another time. It gets the same id whoever makes it.
    pub fn dated(self, unix_millis: i64) -> Self {
        Self { unix_millis, serial: 0, ..self }
    }

    /// Ids sort by time. They are the keys in the store, so this must not change.
    pub fn id(&self) -> u128 {
        let content =
            [&self.namespace, &self.actor, &self.action, &self.detail].map(String::as_bytes).concat();
        (self.unix_millis.max(0) as u128) << 64
            | u128::from(self.serial) << 32
            | u128::from(crc32fast::hash(&content))
    }
}

/// An id with its entry if that was added, or with `None` if it was dropped.
pub(crate) type AuditChange = (u128, Option<Arc<AuditEntry>>);

#[derive(Debug, Default)]
pub(crate) struct AuditLog {
    entries: BTreeMap<u128, Arc<AuditEntry>>,
    by_namespace: BTreeMap<String, BTreeSet<u128>>,
    /// The ids that were added or dropped since the disk last took them. `None` without a disk.
    unsaved: Option<BTreeSet<u128>>,
}

impl AuditLog {
    pub fn insert(&mut self, entry: Arc<AuditEntry>) {
        let id = entry.id();
        self.by_namespace.entry(entry.namespace.clone()).or_default().insert(id);
        let is_new = self.entries.insert(id, entry).is_none();
        if is_new && let Some(unsaved) = &mut self.unsaved {
            unsaved.insert(id);
        }
        if self.entries.len() > MAX_ENTRIES {
            self.drop_one();
        }
    }

    pub fn extend(&mut self, entries: &[Arc<AuditEntry>]) {
        for entry in entries {
            self.insert(entry.clone());
        }
    }

    fn drop_one(&mut self) {
        let rank = |ids: &BTreeSet<u128>| (ids.len(), ids.first().map(|oldest| u128::MAX - oldest));
        let Some(largest) = self.by_namespace.values_mut().max_by_key(|ids| rank(ids)) else { return };
        let Some(id) = largest.pop_first() else { return };
        let was_its_last = largest.is_empty();
        if let Some(entry) = self.entries.remove(&id)
            && was_its_last
        {
            self.by_namespace.remove(&entry.namespace);
        }
        // An entry that never reached the disk need not be deleted there.
        if let Some(unsaved) = &mut self.unsaved
            && !unsaved.remove(&id)
        {
            unsaved.insert(id);
        }
    }

    pub fn start_tracking_changes(&mut self) {
        self.unsaved = Some(BTreeSet::new());
    }

    pub fn take_changes(&mut self) -> Vec<AuditChange> {
        let ids = self.unsaved.replace(BTreeSet::new()).unwrap_or_default();
        ids.into_iter().map(|id| (id, self.entries.get(&id).cloned())).collect()
    }

    /// Takes back the changes that the disk did not take.
    pub fn put_back_changes(&mut self, changes: &[AuditChange]) {
        self.unsaved.get_or_insert_default().extend(changes.iter().map(|(id, _)| *id));
    }

    /// The newest `count` entries with an id under `before`, of one namespace or of all.
    pub fn newest(&self, namespace: Option<&str>, before: u128, count: usize) -> Vec<Arc<AuditEntry>> {
        let Some(namespace) = namespace else {
            return self.entries.range(..before).rev().take(count).map(|(_, entry)| entry.clone()).collect();
        };
        let ids = self.by_namespace.get(namespace).into_iter().flat_map(|ids| ids.range(..before).rev());
        ids.take(count).filter_map(|id| self.entries.get(id).cloned()).collect()
    }

    pub fn all(&self) -> Vec<Arc<AuditEntry>> {
        self.entries.values().cloned().collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_flood_erases_only_its_own_past_and_a_repeat_counts_once() {
        let mut log = AuditLog::default();
        log.start_tracking_changes();
        let precious = Arc::new(AuditEntry::new("quiet", "admin", "QuotaRolledBack", &"é".repeat(999)));
        log.insert(precious.clone());
        log.insert(precious.clone());
        for _ in 0..MAX_ENTRIES + 10 {
            log.insert(Arc::new(AuditEntry::new("loud", "tenant", "QuotaRefused", "")));
        }
        assert_eq!((log.all().len(), log.take_changes().len()), (MAX_ENTRIES, MAX_ENTRIES));
        assert_eq!(log.newest(Some("quiet"), u128::MAX, 5), [precious]);
    }
}
