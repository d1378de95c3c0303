//! Samples from any source, in any order, put in order of time.

use std::cmp::Ordering;
use std::collections::HashMap;

use serde::Serialize;
use tidemark_features::{Aggregator, Reading, Signal, Slot, Unusable, usable};

use crate::limits::{MAX_NAME_BYTES, MAX_NAMESPACES, MAX_SAMPLES, YEARS, within_years};
use crate::notes::{Notes, Topic, instant, quoted};

/// What was left out of a history.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
pub struct Dropped {
    pub not_finite: u64,
    pub negative: u64,
    pub too_large: u64,
    /// Samples beyond the first for one namespace, signal and instant.
    pub duplicates: u64,
    /// The duplicates that disagreed. The highest value is kept.
    pub conflicting: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct NamespaceId(u32);

#[derive(Clone, Copy, Debug, PartialEq)]
struct Sample {
    unix_millis: i64,
    value: f64,
    namespace: u32,
    signal: Signal,
}

impl Sample {
    #[inline]
    fn row(&self) -> (Slot, u32) {
        (Slot::containing(self.unix_millis), self.namespace)
    }

    /// Orders by row, time and signal. Neighbours mostly share their time, which spares finding its slot.
    #[inline]
    fn order(&self, other: &Self) -> Ordering {
        if self.unix_millis == other.unix_millis {
            return (self.namespace, self.signal).cmp(&(other.namespace, other.signal));
        }
        (self.row(), self.unix_millis).cmp(&(other.row(), other.unix_millis))
    }
}

/// Collects samples. The result does not depend on their order.
#[derive(Debug, Default)]
pub struct Builder {
    ids: HashMap<String, NamespaceId>,
    samples: Vec<Sample>,
    dropped: Dropped,
    pub(crate) notes: Notes,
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

    /// As [`Self::namespace`], for a name that comes from outside.
    pub(crate) fn checked_namespace(&mut self, name: &str) -> Result<NamespaceId, String> {
        match self.ids.get(name) {
            Some(id) => Ok(*id),
            None if name.is_empty() => Err("the namespace is empty; name one, or remove its samples".into()),
            // Reading has put this character in place of bytes that were not text.
            None if name.contains(char::REPLACEMENT_CHARACTER) => Err(format!(
                "the namespace {} holds a damaged character; export it again as UTF-8",
                quoted(name)
            )),
            None if name.len() > MAX_NAME_BYTES => Err(format!(
                "the namespace {} is longer than {MAX_NAME_BYTES} bytes; shorten it",
                quoted(name)
            )),
            None if self.ids.len() >= MAX_NAMESPACES => {
                Err(format!("there are more than {MAX_NAMESPACES} namespaces; export fewer at a time"))
            }
            None => Ok(self.namespace(name)),
        }
    }

    /// Adds a sample, or counts it as dropped.
    #[inline]
    pub fn add(&mut self, unix_millis: i64, namespace: NamespaceId, signal: Signal, value: f64) {
        match usable(value) {
            Ok(value) => self.samples.push(Sample { unix_millis, value, namespace: namespace.0, signal }),
            Err(why) => self.count_dropped(why),
        }
    }

    /// As [`Self::add`], for a sample that comes from outside.
    #[inline]
    pub(crate) fn checked_add(
        &mut self,
        unix_millis: i64,
        namespace: NamespaceId,
        signal: Signal,
        value: f64,
    ) -> Result<(), String> {
        self.check_room(1)?;
        if !within_years(unix_millis) {
            return Err(format!("{} is outside {YEARS}; correct or remove it", instant(unix_millis)));
        }
        self.add(unix_millis, namespace, signal, value);
        Ok(())
    }

    /// The time, namespace and signal of each sample so far.
    pub(crate) fn sampled(&self) -> impl Iterator<Item = (i64, NamespaceId, Signal)> {
        self.samples.iter().map(|sample| (sample.unix_millis, NamespaceId(sample.namespace), sample.signal))
    }

    pub(crate) fn has_namespace(&self, name: &str) -> bool {
        self.ids.contains_key(name)
    }

    pub(crate) fn len(&self) -> usize {
        self.samples.len()
    }

    #[inline]
    pub(crate) fn check_room(&self, more: usize) -> Result<(), String> {
        if self.samples.len() + more > MAX_SAMPLES {
            return Err(format!(
                "there are more than {MAX_SAMPLES} samples; use a shorter range or a longer step"
            ));
        }
        Ok(())
    }

    #[cold]
    fn count_dropped(&mut self, why: Unusable) {
        let (count, topic) = match why {
            Unusable::NotFinite => (&mut self.dropped.not_finite, Topic::NotFinite),
            Unusable::Negative => (&mut self.dropped.negative, Topic::Negative),
            Unusable::TooLarge => (&mut self.dropped.too_large, Topic::TooLarge),
        };
        *count += 1;
        self.notes.count(topic);
    }

    /// Drops the samples whose time cannot be right. `wall_clock` is in Unix milliseconds.
    pub(crate) fn drop_strays(&mut self, wall_clock: i64) {
        let span =
            crate::strays::plausible_span(self.samples.iter().map(|sample| sample.unix_millis), wall_clock);
        self.drop_outside(span, Topic::Stray);
    }

    pub(crate) fn drop_outside(&mut self, unix_millis: std::ops::RangeInclusive<i64>, topic: Topic) {
        let Self { ids, samples, notes, .. } = self;
        samples.retain(|sample| {
            if !unix_millis.contains(&sample.unix_millis) {
                notes.count_at(topic, || {
                    let name =
                        ids.iter().find(|(_, id)| id.0 == sample.namespace).map_or("", |(name, _)| name);
                    format!("{} at {}", quoted(name), instant(sample.unix_millis))
                });
            }
            unix_millis.contains(&sample.unix_millis)
        });
    }

    pub fn finish(self) -> History {
        let Builder { ids, mut samples, mut dropped, mut notes } = self;
        let mut sampled = vec![false; ids.len()];
        for sample in &samples {
            sampled[sample.namespace as usize] = true;
        }
        let mut names: Vec<(String, NamespaceId)> = ids.into_iter().collect();
        names.sort_by(|a, b| a.0.cmp(&b.0));
        let mut rank = vec![0; names.len()];
        let mut namespaces = Vec::new();
        for (name, id) in names {
            if sampled[id.0 as usize] {
                rank[id.0 as usize] = namespaces.len() as u32;
                namespaces.push(name);
            } else {
                notes.count_at(Topic::EmptyNamespace, || quoted(&name));
            }
        }
        notes.count_lookalikes(&namespaces);
        if rank.iter().zip(0..).any(|(rank, id)| *rank != id) {
            for sample in &mut samples {
                sample.namespace = rank[sample.namespace as usize];
            }
        }
        // The stable sort merges runs, and an export is a few long ones: a file or a series each.
        samples.sort_by(Sample::order);
        samples.dedup_by(|next, kept| {
            if (next.unix_millis, next.namespace, next.signal)
                != (kept.unix_millis, kept.namespace, kept.signal)
            {
                return false;
            }
            let place = || {
                let name = quoted(&namespaces[next.namespace as usize]);
                format!("{} of {name} at {}", next.signal.name(), instant(next.unix_millis))
            };
            dropped.duplicates += 1;
            notes.count_at(Topic::Duplicate, place);
            if next.value != kept.value {
                dropped.conflicting += 1;
                notes.count_at(Topic::Conflict, place);
            }
            kept.value = kept.value.max(next.value);
            true
        });
        History { namespaces, samples, dropped, notes: notes.into_sentences() }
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
    notes: Vec<String>,
}

impl History {
    /// A sentence on each kind of thing that was dropped, ignored or assumed.
    pub fn notes(&self) -> Vec<String> {
        self.notes.clone()
    }

    /// The namespaces that have a sample, in alphabetical order.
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

    /// The rows, in order of time and then of namespace. A slot without samples has no row.
    pub fn rows(&self) -> impl Iterator<Item = Row> + '_ {
        self.samples.chunk_by(|a, b| a.row() == b.row()).map(|samples| {
            let (slot, namespace) = samples[0].row();
            let namespace = namespace as usize;
            // At a step of five minutes or more there is nothing to aggregate.
            if samples[0].unix_millis == samples[samples.len() - 1].unix_millis {
                let mut row = Row { slot, namespace, reading: Reading::default() };
                for sample in samples {
                    row.reading.set(sample.signal, sample.value);
                }
                return row;
            }
            let mut aggregator = Aggregator::default();
            for sample in samples {
                aggregator.add(sample.unix_millis, sample.signal, sample.value);
            }
            Row { slot, namespace, reading: aggregator.reading() }
        })
    }
}
