//! Samples from any source, in any order, put in order of time.

use std::collections::HashMap;

use serde::Serialize;
use tidemark_features::{Aggregator, Reading, Signal, Slot, Unusable, usable};

/// What was left out of a history.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
pub struct Dropped {
    pub not_finite: u64,
    pub negative: u64,
    pub too_large: u64,
    /// Samples beyond the first for one namespace, signal and instant.
    pub duplicates: u64,
    /// Those of the duplicates that disagreed. The highest value is kept.
    pub conflicting: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct NamespaceId(u32);

#[derive(Clone, Copy, Debug, PartialEq)]
struct Sample {
    unix_millis: i64,
    value: f64,
    namespace: u32,
    signal: Signal,
}

impl Sample {
    fn row(&self) -> (Slot, u32) {
        (Slot::containing(self.unix_millis), self.namespace)
    }

    fn key(&self) -> ((Slot, u32), i64, Signal) {
        (self.row(), self.unix_millis, self.signal)
    }
}

/// Collects samples. The result does not depend on their order.
#[derive(Debug, Default)]
pub struct Builder {
    ids: HashMap<String, NamespaceId>,
    samples: Vec<Sample>,
    dropped: Dropped,
}

impl Builder {
    pub fn namespace(&mut self, name: &str) -> NamespaceId {
        if let Some(id) = self.ids.get(name) {
            return *id;
        }
        let id = NamespaceId(self.ids.len() as u32);
        self.ids.insert(name.to_owned(), id);
        id
    }

    /// Adds a sample, or counts it as dropped.
    pub fn add(&mut self, unix_millis: i64, namespace: NamespaceId, signal: Signal, value: f64) {
        match usable(value) {
            Ok(value) => self.samples.push(Sample { unix_millis, value, namespace: namespace.0, signal }),
            Err(Unusable::NotFinite) => self.dropped.not_finite += 1,
            Err(Unusable::Negative) => self.dropped.negative += 1,
            Err(Unusable::TooLarge) => self.dropped.too_large += 1,
        }
    }

    pub fn finish(self) -> History {
        let Builder { ids, mut samples, mut dropped } = self;
        let mut names: Vec<(String, NamespaceId)> = ids.into_iter().collect();
        names.sort_by(|a, b| a.0.cmp(&b.0));
        let mut rank = vec![0; names.len()];
        for (position, (_, id)) in names.iter().enumerate() {
            rank[id.0 as usize] = position as u32;
        }
        for sample in &mut samples {
            sample.namespace = rank[sample.namespace as usize];
        }
        samples.sort_unstable_by_key(Sample::key);
        samples.dedup_by(|next, kept| {
            let duplicate = next.key() == kept.key();
            if duplicate {
                dropped.duplicates += 1;
                dropped.conflicting += u64::from(next.value != kept.value);
                kept.value = kept.value.max(next.value);
            }
            duplicate
        });
        History { namespaces: names.into_iter().map(|(name, _)| name).collect(), samples, dropped }
    }
}

/// One namespace in one slot.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Row {
    pub slot: Slot,
    /// A position in [`History::namespaces`].
    pub namespace: usize,
    pub reading: Reading,
}

#[derive(Clone, Debug, PartialEq)]
pub struct History {
    namespaces: Vec<String>,
    samples: Vec<Sample>,
    dropped: Dropped,
}

impl History {
    /// In alphabetical order.
    pub fn namespaces(&self) -> &[String] {
        &self.namespaces
    }

    pub fn dropped(&self) -> Dropped {
        self.dropped
    }

    /// The number of values kept.
    pub fn samples(&self) -> usize {
        self.samples.len()
    }

    /// The first and the last slot that hold a sample.
    pub fn span(&self) -> Option<(Slot, Slot)> {
        Some((self.samples.first()?.row().0, self.samples.last()?.row().0))
    }

    /// In order of time, then of namespace. A slot without samples has no row.
    pub fn rows(&self) -> impl Iterator<Item = Row> + '_ {
        self.samples.chunk_by(|a, b| a.row() == b.row()).map(|samples| {
            let mut aggregator = Aggregator::default();
            for sample in samples {
                aggregator.add(sample.unix_millis, sample.signal, sample.value);
            }
            let (slot, namespace) = samples[0].row();
            Row { slot, namespace: namespace as usize, reading: aggregator.reading() }
        })
    }
}
