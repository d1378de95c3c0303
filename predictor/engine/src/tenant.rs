//! One namespace: its open slot, and the order in which a closed one is worked through.

use std::sync::Arc;

use serde::{Deserialize, Serialize};
use tidemark_features::{Aggregator, PerResource, Reading, Resource, Signal, Slot, Trends};

use crate::resource_state::SeriesUpdated;
use crate::{NamespaceForecast, Refusal, Registry, ResourceState, SharedModels};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
struct OpenSlot {
    slot: Slot,
    samples: Aggregator,
    /// When CPU usage was last sampled. A sample that is sent again must not weigh twice in a mean.
    last_cpu_millis: Option<i64>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Tenant {
    name: Arc<str>,
    uid: Option<String>,
    caps: Option<PerResource<f64>>,
    closed: Option<Slot>,
    open: Option<Box<OpenSlot>>,
    trends: Trends,
    resources: PerResource<ResourceState>,
}

impl Tenant {
    pub(crate) fn new(name: Arc<str>, models: usize) -> Self {
        let resources = PerResource::from_fn(|_| ResourceState::new(models));
        Self { name, uid: None, caps: None, closed: None, open: None, trends: Trends::default(), resources }
    }

    pub fn name(&self) -> &Arc<str> {
        &self.name
    }

    pub fn uid(&self) -> Option<&str> {
        self.uid.as_deref()
    }

    pub fn resource_state(&self, resource: Resource) -> &ResourceState {
        &self.resources[resource]
    }

    /// The slot of the newest sample.
    pub fn newest(&self) -> Option<Slot> {
        self.open.as_ref().map(|open| open.slot).or(self.closed)
    }

    pub(crate) fn identify(&mut self, uid: &str, caps: PerResource<f64>) {
        (self.uid, self.caps) = (Some(uid.to_owned()), Some(caps));
    }

    pub(crate) fn follow(&mut self, registry: &Registry, removed: Option<usize>) {
        for resource in Resource::ALL {
            self.resources[resource].follow(resource, registry, removed);
        }
    }

    fn ingest(&mut self, core: &SharedModels, slot: Slot, reading: &Reading) -> PerResource<SeriesUpdated> {
        let context = self.trends.advance(reading);
        PerResource::from_fn(|resource| {
            self.resources[resource].ingest(resource, slot, &context, core.settings.squeeze_rate)
        })
    }

    fn decide(&mut self, core: &SharedModels, slot: Slot, updated: PerResource<SeriesUpdated>) {
        let (routed, caps) = (core.registry.route(&self.name), self.caps.unwrap_or(core.settings.caps));
        for resource in Resource::ALL {
            self.resources[resource].decide(resource, slot, updated[resource], core, routed, caps[resource]);
        }
    }

    pub(crate) fn step(
        &mut self,
        core: &mut SharedModels,
        slot: Slot,
        reading: &Reading,
    ) -> Result<(), Refusal> {
        if self.closed >= Some(slot) {
            return Err(Refusal::Late);
        }
        // A whole slot from a history replaces the part of it that was streamed.
        if let Some(open) = self.open.take_if(|open| open.slot <= slot).filter(|open| open.slot < slot) {
            self.step(core, open.slot, &open.samples.reading())?;
        }
        self.closed = Some(slot);
        let reach = core.enter(slot);
        let updated = self.ingest(core, slot, reading);
        for resource in Resource::ALL {
            self.resources[resource].learn(resource, updated[resource], core, reach);
        }
        self.decide(core, slot, updated);
        Ok(())
    }

    pub(crate) fn observe(
        &mut self,
        core: &mut SharedModels,
        unix_millis: i64,
        sample: &Reading,
    ) -> Result<Option<(Slot, Reading)>, Refusal> {
        let slot = Slot::containing(unix_millis);
        if self.closed >= Some(slot) || self.newest() > Some(slot) {
            return Err(Refusal::Late);
        }
        let closed =
            self.open.take_if(|open| open.slot < slot).map(|open| (open.slot, open.samples.reading()));
        if let Some((slot, reading)) = &closed {
            self.step(core, *slot, reading)?;
        }
        core.now = core.now.max(Some(slot));
        let open = self.open.get_or_insert_with(|| {
            Box::new(OpenSlot { slot, samples: Aggregator::default(), last_cpu_millis: None })
        });
        let repeated = sample.get(Signal::CpuUsage).is_some()
            && open.last_cpu_millis.replace(unix_millis) == Some(unix_millis);
        for (signal, value) in sample.iter().filter(|(signal, _)| !(repeated && *signal == Signal::CpuUsage))
        {
            open.samples.add(unix_millis, signal, value);
        }
        Ok(closed)
    }

    pub(crate) fn forecast(&self, core: &SharedModels) -> Option<NamespaceForecast> {
        if let Some(open) = &self.open {
            // The open slot counts at once, but on a copy: nothing is learned from half a slot.
            let mut copy = Self { open: None, closed: Some(open.slot), ..self.clone() };
            let updated = copy.ingest(core, open.slot, &open.samples.reading());
            copy.decide(core, open.slot, updated);
            return copy.forecast(core);
        }
        let (routed, caps) = (core.registry.route(&self.name), self.caps.unwrap_or(core.settings.caps));
        Some(NamespaceForecast {
            name: self.name.clone(),
            uid: self.uid.clone(),
            slot: self.closed?,
            routed,
            resources: PerResource::from_fn(|resource| {
                self.resources[resource].forecast(resource, core, routed, caps[resource])
            }),
        })
    }
}
