//! A history's workloads, put in the terms in which the operator knows a cluster's.

use tidemark_features::{DAY, PerResource, Quantity, Reading, Resource, Signal, Slot};
use tidemark_history::{History, Row, WorkloadRow};
use tidemark_policy::exempt::{Exemption, ExemptionFacts, SYSTEM_NAMESPACES, exemption};
use tidemark_policy::pod::{Container, PodResources};
use tidemark_policy::ratio::Distress;
use tidemark_policy::sizing::{ContainerSample, WorkloadSample, is_job};

/// One workload, as of its newest row.
#[derive(Clone, Debug, Default)]
pub struct ReplayedWorkload<'a> {
    /// A position in the history's namespaces.
    pub namespace: usize,
    pub name: &'a str,
    /// Whether it stands for a whole namespace, whose workloads the history does not name.
    pub is_stand_in: bool,
    /// One Pod. A history that names no containers gives it one, with an empty name.
    pub pod: PodResources,
    /// It is 1 if the history does not count them.
    pub pods: f64,
    pub exemptions: PerResource<Option<Exemption>>,
    /// Where a row says that only a part of its requests may be shrunk, `pod` is that part and this the rest.
    pub left_alone: PerResource<f64>,
    /// What all its Pods used together.
    pub used: PerResource<Option<f64>>,
    /// What one Pod used and declared. Its containers are in the order of those of `pod`.
    pub sample: WorkloadSample,
    pub last_row: Slot,
    last_ran: Slot,
    facts: ExemptionFacts,
}

/// One Pod's part of a total, to the nearest millicore or byte.
fn per_pod(resource: Resource, total: f64, pods: f64) -> Quantity {
    let half_a_grain = Quantity::grain(resource).to_f64() / 2.0;
    Quantity::covering(resource, (total / pods - half_a_grain).max(0.0))
}

impl ReplayedWorkload<'_> {
    /// The declared requests of all its Pods.
    pub fn declared(&self, resource: Resource) -> Option<f64> {
        let requests = self.pod.containers.iter().filter_map(|it| it.resources.requests[resource]);
        let of_one_pod = requests.reduce(|a, b| a + b)?;
        Some(self.total(resource, of_one_pod))
    }

    /// The requests of all its Pods, if each has these.
    pub fn total(&self, resource: Resource, of_one_pod: Quantity) -> f64 {
        // Whole grains multiply exactly, where three times 0.1 cores would not be 0.3.
        let grain = Quantity::grain(resource);
        let grains = (of_one_pod.nanos() / grain.nanos()) as f64;
        grains * self.pods / grain.to_f64().recip().round() + self.left_alone[resource]
    }

    /// Takes in the readings of one slot, each with the position of its container.
    fn update(&mut self, slot: Slot, step: i64, readings: &[(usize, Reading)]) {
        let highest = |signal| readings.iter().filter_map(|(_, it)| it.get(signal)).reduce(f64::max);
        let is_empty = Resource::ALL.into_iter().all(|resource| {
            highest(Signal::requests(resource)) == Some(0.0) && highest(Signal::usage(resource)) <= Some(0.0)
        });
        let uncounted = if is_empty {
            0.0
        } else if self.pods > 0.0 {
            self.pods
        } else {
            1.0
        };
        self.pods = highest(Signal::Pods).unwrap_or(uncounted);
        self.last_row = slot;
        self.used = PerResource::default();
        self.left_alone = PerResource::default();
        for (_, container) in &mut self.sample.containers {
            *container = ContainerSample::default();
        }
        if self.pods == 0.0 {
            self.used = PerResource::from_fn(|_| Some(0.0));
            return;
        }
        if is_job(self.name) && slot - self.last_ran > step {
            self.sample.run = Some(slot.0);
        }
        self.last_ran = slot;
        self.sample.distress = Distress {
            throttled: highest(Signal::CpuThrottled),
            pressure: highest(Signal::CpuPressure),
            ..Distress::default()
        };
        for (position, container) in self.pod.containers.iter_mut().enumerate() {
            // A container that has no row beside its siblings has been taken out of the Pod.
            if readings.iter().all(|(of, _)| *of != position) {
                container.resources = Default::default();
            }
        }
        for resource in Resource::ALL {
            for (position, reading) in readings {
                self.update_container(*position, resource, reading);
            }
            let is_ruled_out = highest(Signal::shrinkable_requests(resource)) == Some(0.0);
            let stated = match highest(Signal::PodsGuaranteed) {
                Some(guaranteed) if guaranteed >= self.pods => Some(Exemption::Guaranteed),
                _ => is_ruled_out.then_some(Exemption::OptedOut),
            };
            self.exemptions[resource] = stated;
        }
        for resource in Resource::ALL {
            self.exemptions[resource] =
                exemption(&self.facts, &self.pod, resource).or(self.exemptions[resource]);
        }
    }

    fn update_container(&mut self, position: usize, resource: Resource, reading: &Reading) {
        let mut requests = reading.get(Signal::requests(resource));
        let mut used = reading.get(Signal::usage(resource));
        if let Some(used) = used {
            *self.used[resource].get_or_insert(0.0) += used;
        }
        if let Some((part, all)) = reading.get(Signal::shrinkable_requests(resource)).zip(requests)
            && 0.0 < part
            && part < all
        {
            self.left_alone[resource] += all - part;
            requests = Some(part);
            used = reading.get(Signal::shrinkable_usage(resource)).or(used);
        }
        // Requests and limits may be sampled less often than usage, so the last ones stand.
        let stated = &mut self.pod.containers[position].resources;
        let of_one_pod = |total: Option<f64>| total.map(|total| per_pod(resource, total, self.pods));
        stated.requests[resource] = of_one_pod(requests).or(stated.requests[resource]);
        stated.limits[resource] =
            of_one_pod(reading.get(Signal::limits(resource))).or(stated.limits[resource]);
        let sample = &mut self.sample.containers[position].1;
        sample.used[resource] = used.map(|used| used / self.pods);
        sample.declared[resource] = stated.requests[resource];
    }
}

/// Follows a history's workloads from row to row.
pub struct WorkloadReplay<'a> {
    /// In order of namespace and name.
    pub workloads: Vec<ReplayedWorkload<'a>>,
    /// The workloads that the last row has spoken of.
    pub present: Vec<usize>,
    rows: std::iter::Peekable<Box<dyn Iterator<Item = WorkloadRow> + Send + 'a>>,
    /// For each series of the history, the position of its workload, and of its container in that.
    places: Vec<(usize, usize)>,
    /// For each namespace whose workloads are not named, the one that stands for them all.
    stand_ins: Vec<Option<usize>>,
    readings: Vec<(usize, Reading)>,
    newest: Option<Slot>,
    closest: Option<i64>,
}

impl<'a> WorkloadReplay<'a> {
    pub fn new(history: &'a History) -> Self {
        let mut workloads = Vec::new();
        let mut places = Vec::new();
        let mut stand_ins = Vec::new();
        let mut series = history.workload_series();
        for (namespace, namespace_name) in history.namespaces().iter().enumerate() {
            let own;
            (own, series) = series.split_at(series.partition_point(|it| it.namespace == namespace));
            let new_workload = |name: &'a str, containers: Vec<&str>| {
                let mut workload = ReplayedWorkload { namespace, name, ..Default::default() };
                workload.facts.system_namespace = SYSTEM_NAMESPACES.contains(&namespace_name.as_str());
                for name in containers {
                    workload.pod.containers.push(Container { name: name.into(), ..Default::default() });
                    workload.sample.containers.push((name.into(), ContainerSample::default()));
                }
                workload
            };
            stand_ins.push(own.is_empty().then_some(workloads.len()));
            if own.is_empty() {
                workloads.push(ReplayedWorkload { is_stand_in: true, ..new_workload("", vec![""]) });
            }
            for containers in own.chunk_by(|a, b| a.workload == b.workload) {
                places.extend((0..containers.len()).map(|position| (workloads.len(), position)));
                let names = containers.iter().map(|series| series.container.as_str());
                workloads.push(new_workload(&containers[0].workload, names.collect()));
            }
        }
        let rows: Box<dyn Iterator<Item = WorkloadRow> + Send> = Box::new(history.workload_rows());
        Self {
            workloads,
            present: Vec::new(),
            rows: rows.peekable(),
            places,
            stand_ins,
            readings: Vec::new(),
            newest: None,
            closest: None,
        }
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
        if let Some(gap) =
            self.newest.replace(row.slot).map(|before| row.slot - before).filter(|gap| *gap > 0)
        {
            self.closest = Some(gap.min(self.closest.unwrap_or(DAY)));
        }
        let step = self.step();
        self.present.clear();
        if let Some(stand_in) = self.stand_ins[row.namespace] {
            let mut reading = row.reading;
            // A namespace's Pods are not alike, so their number says nothing of one Pod.
            for signal in [Signal::Pods, Signal::PodsGuaranteed] {
                reading.clear(signal);
            }
            self.workloads[stand_in].update(row.slot, step, &[(0, reading)]);
            self.present.push(stand_in);
        }
        while let Some(next) = self.rows.peek() {
            let (workload, _) = self.places[next.series];
            if (next.slot, self.workloads[workload].namespace) > (row.slot, row.namespace) {
                break;
            }
            self.readings.clear();
            let slot = next.slot;
            while let Some(own) =
                self.rows.next_if(|it| it.slot == slot && self.places[it.series].0 == workload)
            {
                self.readings.push((self.places[own.series].1, own.reading));
            }
            self.workloads[workload].update(slot, step, &self.readings);
            if slot == row.slot && self.workloads[workload].namespace == row.namespace {
                self.present.push(workload);
            }
        }
    }
}
