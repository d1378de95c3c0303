//! History on its way to the disk.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use prost::Message;
use tidemark_features::{Reading, Slot};
use tidemark_storage::records::{History, HistoryRow};

use crate::stored::convert::Stored;

pub const KEPT_HOURS: i64 = 8 * 24;
/// While the disk takes nothing, the oldest hours beyond this many are given up.
const MAX_WAITING: usize = 500_000;

#[derive(Debug, Default)]
pub struct HistoryJournal {
    /// An encoded [`History`] for each hour and namespace. Two of those in a row are again one.
    pub rows: BTreeMap<(i64, Arc<str>), Vec<u8>>,
    /// The namespaces whose stored history is that of an earlier namespace of the same name.
    pub wiped: BTreeSet<Arc<str>>,
}

impl HistoryJournal {
    pub fn add(&mut self, namespace: &Arc<str>, slot: Slot, reading: &Reading) {
        let row = History { rows: vec![HistoryRow { slot: slot.0, reading: reading.to_field() }] };
        self.rows.entry((slot.hour(), namespace.clone())).or_default().extend(row.encode_to_vec());
        if self.rows.len() > MAX_WAITING {
            self.rows.pop_first();
        }
    }

    pub fn wipe(&mut self, namespace: &Arc<str>) {
        self.rows.retain(|(_, name), _| name != namespace);
        self.wiped.insert(namespace.clone());
    }

    pub fn append(&mut self, later: Self) {
        for namespace in &later.wiped {
            self.wipe(namespace);
        }
        for (key, rows) in later.rows {
            self.rows.entry(key).or_default().extend(rows);
        }
        while self.rows.len() > MAX_WAITING {
            self.rows.pop_first();
        }
    }
}
