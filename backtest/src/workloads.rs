//! Follows a history's workloads from row to row.

mod workload;

use std::collections::btree_map;
use std::iter::Peekable;

use tidemark_features::{DAY, Reading, Resource, Signal, Slot};
use tidemark_history::prometheus::{WorkloadHistory, WorkloadId, WorkloadSlot};
use tidemark_history::{History, Row, WorkloadRow, WorkloadSeries};

pub use self::workload::ReplayedWorkload;

/// A workload's position, and its slots from Prometheus that are still to come.
type MeasuredSlots<'a> = (usize, Peekable<btree_map::Iter<'a, Slot, WorkloadSlot>>);

/// Where a namespace's workloads are known from.
enum Source<'a> {
    /// Nowhere. The workload at this position stands for them all.
    StandIn(usize),
    File,
    Prometheus(Vec<MeasuredSlots<'a>>),
}

pub struct WorkloadReplay<'a> {
    /// In order of namespace and name.
    pub workloads: Vec<ReplayedWorkload<'a>>,
    /// The positions of the workloads that the last row has spoken of.
    pub present: Vec<usize>,
    /// One for each namespace.
    sources: Vec<Source<'a>>,
    file_rows: Peekable<Box<dyn Iterator<Item = WorkloadRow> + Send + 'a>>,
    /// For each series of the file, the position of its workload, and of its container in that.
    places: Vec<(usize, usize)>,
    readings: Vec<(usize, Reading)>,
    /// The last slot for which Prometheus has any workload.
    last_measured: Slot,
    newest: Option<Slot>,
    closest: Option<i64>,
}

impl<'a> WorkloadReplay<'a> {
    /// `measured` is what Prometheus knows of the workloads, if the history is from there.
    pub fn new(history: &'a History, measured: &'a WorkloadHistory) -> Self {
        let file_rows: Box<dyn Iterator<Item = WorkloadRow> + Send> = Box::new(history.workload_rows());
        let last_slots = measured.workloads.values().filter_map(|slots| slots.keys().next_back());
        let mut replay = Self {
            workloads: Vec::new(),
            present: Vec::new(),
            sources: Vec::new(),
            file_rows: file_rows.peekable(),
            places: Vec::new(),
            readings: Vec::new(),
            last_measured: last_slots.max().copied().unwrap_or_default(),
            newest: None,
            closest: None,
        };
        let mut series = history.workload_series();
        for (namespace, name) in history.namespaces().iter().enumerate() {
            let own;
            (own, series) = series.split_at(series.partition_point(|it| it.namespace == namespace));
            let source =
                replay.add_from_file(name, own).or_else(|| replay.add_measured(namespace, name, measured));
            let source = source.unwrap_or_else(|| replay.add_stand_in(namespace, name));
            replay.sources.push(source);
        }
        replay
    }

    fn add_from_file(&mut self, namespace_name: &str, series: &'a [WorkloadSeries]) -> Option<Source<'a>> {
        for containers in series.chunk_by(|a, b| a.workload == b.workload) {
            let first = &containers[0];
            let mut workload = ReplayedWorkload::new(first.namespace, namespace_name, &first.workload);
            for (position, series) in containers.iter().enumerate() {
                self.places.push((self.workloads.len(), position));
                workload.add_container(&series.container);
            }
            self.workloads.push(workload);
        }
        (!series.is_empty()).then_some(Source::File)
    }

    /// `None` if no workload's requests are known, as without kube-state-metrics.
    fn add_measured(
        &mut self,
        namespace: usize,
        name: &str,
        measured: &'a WorkloadHistory,
    ) -> Option<Source<'a>> {
        let first = WorkloadId { namespace: name.into(), workload: String::new() };
        let own: Vec<_> =
            measured.workloads.range(first..).take_while(|(id, _)| id.namespace == name).collect();
        let declares = |slot: &WorkloadSlot| Resource::ALL.into_iter().any(|it| slot.declared[it].is_some());
        if !own.iter().any(|(_, slots)| slots.values().any(declares)) {
            return None;
        }
        let mut all = Vec::new();
        for (id, slots) in own {
            all.push((self.workloads.len(), slots.iter().peekable()));
            self.workloads.push(ReplayedWorkload::new(namespace, name, &id.workload));
        }
        Some(Source::Prometheus(all))
    }

    fn add_stand_in(&mut self, namespace: usize, namespace_name: &str) -> Source<'a> {
        let mut stand_in = ReplayedWorkload::new(namespace, namespace_name, "");
        stand_in.is_stand_in = true;
        stand_in.add_container("");
        self.workloads.push(stand_in);
        Source::StandIn(self.workloads.len() - 1)
    }

    /// How many workloads are known by name.
    pub fn named(&self) -> usize {
        self.workloads.iter().filter(|workload| !workload.is_stand_in).count()
    }

    pub fn present(&self) -> impl Iterator<Item = &ReplayedWorkload<'a>> + Clone {
        self.present.iter().map(|position| &self.workloads[*position])
    }

    /// The slots that one row stands for: the closest that two rows have come so far.
    pub fn step(&self) -> i64 {
        self.closest.unwrap_or(1)
    }

    /// Moves on to the next of the history's rows. They must all be given, in order.
    pub fn advance(&mut self, row: &Row) {
        let gap = self.newest.replace(row.slot).map(|before| row.slot - before);
        if let Some(gap) = gap.filter(|gap| *gap > 0) {
            self.closest = Some(gap.min(self.closest.unwrap_or(DAY)));
        }
        let step = self.step();
        self.present.clear();
        match &mut self.sources[row.namespace] {
            Source::StandIn(position) => {
                let mut reading = row.reading;
                // A namespace's Pods are not alike, so their number says nothing of one Pod.
                for signal in [Signal::Pods, Signal::PodsGuaranteed] {
                    reading.clear(signal);
                }
                self.workloads[*position].take_readings(row.slot, step, &[(0, reading)]);
                self.present.push(*position);
            }
            Source::File => self.advance_file(row),
            Source::Prometheus(all) => {
                // Workloads are read in whole slots, so the last of those stands for the one that has begun.
                let newest = row.slot.min(self.last_measured);
                for (position, slots) in all {
                    let workload = &mut self.workloads[*position];
                    while let Some((slot, measured)) = slots.next_if(|(slot, _)| **slot <= newest) {
                        workload.take_measured(*slot, measured);
                    }
                    if workload.last_row == newest {
                        self.present.push(*position);
                    }
                }
            }
        }
    }

    fn advance_file(&mut self, row: &Row) {
        let step = self.step();
        while let Some(next) = self.file_rows.peek() {
            let slot = next.slot;
            let (position, _) = self.places[next.series];
            let place = (slot, self.workloads[position].namespace);
            if place > (row.slot, row.namespace) {
                return;
            }
            self.readings.clear();
            let is_own = |it: &WorkloadRow| it.slot == slot && self.places[it.series].0 == position;
            while let Some(own) = self.file_rows.next_if(is_own) {
                self.readings.push((self.places[own.series].1, own.reading));
            }
            self.workloads[position].take_readings(slot, step, &self.readings);
            if place == (row.slot, row.namespace) {
                self.present.push(position);
            }
        }
    }
}
