//! History on its way to the disk.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;
use std::sync::Arc;

use prost::Message;
use tidemark_features::{Reading, Slot};
use tidemark_storage::records::{History, HistoryRow, Record, Section, names};
use tidemark_storage::{Store, StoreError, Versioned};

use crate::stored::convert::Stored;

pub const KEPT_HOURS: i64 = 8 * 24;
/// While the disk takes nothing, the oldest of the namespaces' hours beyond this many are given up.
const MAX_WAITING: usize = 500_000;

#[derive(Debug, Default)]
pub struct HistoryJournal {
    /// For each hour and namespace, the rows.
    pub rows: BTreeMap<(i64, Arc<str>), EncodedRows>,
    /// What is to be erased from the disk, before the rows are added.
    erasures: Vec<(Arc<str>, RangeInclusive<Slot>)>,
}

/// An encoded [`History`], which takes less memory than its rows. Two of those in a row are again one.
type EncodedRows = Vec<u8>;

impl HistoryJournal {
    pub fn add(&mut self, namespace: &Arc<str>, slot: Slot, reading: &Reading) {
        let row = History { rows: vec![HistoryRow { slot: slot.0, reading: reading.to_field() }] };
        self.rows.entry((slot.hour(), namespace.clone())).or_default().extend(row.encode_to_vec());
        if self.rows.len() > MAX_WAITING {
            self.rows.pop_first();
        }
    }

    pub fn erase(&mut self, namespace: &Arc<str>, span: RangeInclusive<Slot>) {
        self.rows.retain(|(_, name), encoded| {
            if name == namespace {
                let mut history = History::decode(encoded.as_slice()).unwrap_or_default();
                history.rows.retain(|row| !span.contains(&Slot(row.slot)));
                *encoded = history.encode_to_vec();
            }
            !encoded.is_empty()
        });
        self.erasures.push((namespace.clone(), span));
    }

    pub fn append(&mut self, later: Self) {
        for (namespace, span) in later.erasures {
            self.erase(&namespace, span);
        }
        for (key, rows) in later.rows {
            self.rows.entry(key).or_default().extend(rows);
        }
        while self.rows.len() > MAX_WAITING {
            self.rows.pop_first();
        }
    }

    /// Moves the journal into a store, which keeps the days around `now`. What fails stays here.
    pub fn save(&mut self, store: &mut Store, now: Slot, progress: &dyn Fn()) -> Result<(), StoreError> {
        let kept_hours = now.hour() - KEPT_HOURS..=now.hour() + KEPT_HOURS;
        store.keep_history_of(kept_hours.clone())?;
        if !self.erasures.is_empty() {
            store.erase_history(
                self.erasures.iter().map(|(name, span)| (&**name, span.start().0..=span.end().0)),
            )?;
            self.erasures.clear();
        }
        self.rows.retain(|(hour, _), _| kept_hours.contains(hour));
        while let Some(&(hour, _)) = self.rows.keys().next() {
            progress();
            let of_hour = self.rows.iter().take_while(|((other, _), _)| *other == hour);
            let records = of_hour.map(|((_, name), rows)| Record {
                namespace: name.to_string(),
                sections: vec![Section {
                    name: names::NONE.into(),
                    version: History::VERSION,
                    content: rows.clone(),
                }],
            });
            store.append_history(hour, records.collect())?;
            self.rows = self.rows.split_off(&(hour + 1, "".into()));
        }
        Ok(())
    }
}
