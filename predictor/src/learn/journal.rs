//! History on its way to the disk. A stored hour is its rows, each `(Slot, Reading)` in postcard.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::sync::Arc;

use tidemark_features::{Reading, Slot};

pub const KEPT_HOURS: i64 = 8 * 24;
/// While the disk takes nothing, the oldest hours beyond this many are given up.
const MAX_WAITING: usize = 500_000;

#[derive(Debug, Default)]
pub struct Journal {
    /// By hour and namespace.
    pub rows: BTreeMap<(i64, Arc<str>), Vec<u8>>,
    /// Namespaces whose stored history is that of an earlier namespace of the same name.
    pub wiped: BTreeSet<Arc<str>>,
}

impl Journal {
    pub fn add(&mut self, namespace: &Arc<str>, slot: Slot, reading: &Reading) {
        let rows = self.rows.entry((slot.hour(), namespace.clone())).or_default();
        *rows = postcard::to_extend(&(slot, reading), std::mem::take(rows)).unwrap_or_default();
        if self.rows.len() > MAX_WAITING {
            self.rows.pop_first();
        }
    }

    pub fn wipe(&mut self, namespace: &Arc<str>) {
        self.rows.retain(|(_, name), _| name != namespace);
        self.wiped.insert(namespace.clone());
    }

    pub fn append(&mut self, later: Self) {
        later.wiped.iter().for_each(|namespace| self.wipe(namespace));
        for (key, rows) in later.rows {
            self.rows.entry(key).or_default().extend(rows);
        }
        while self.rows.len() > MAX_WAITING {
            self.rows.pop_first();
        }
    }
}

pub fn read_rows(mut bytes: &[u8], mut each: impl FnMut(Slot, Reading)) -> io::Result<()> {
    while !bytes.is_empty() {
        let ((slot, reading), rest) = postcard::take_from_bytes(bytes).map_err(super::state::unreadable)?;
        each(slot, reading);
        bytes = rest;
    }
    Ok(())
}
