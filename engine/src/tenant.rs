//! One namespace: its open slot, and the order in which a closed one is worked through.

use std::sync::Arc;

use serde::{Deserialize, Serialize};
use tidemark_features::{Aggregator, PerResource, Reading, Resource, Signal, Slot, Trends};

use crate::lane::Fresh;
use crate::{Core, Lane, Outlook, Refusal, Registry};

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
    lanes: PerResource<Lane>,
}

impl Tenant {
    pub(crate) fn new(name: Arc<str>, models: usize) -> Self {
        let lanes = PerResource::from_fn(|_| Lane::new(models));
        Self { name, uid: None, caps: None, closed: None, open: None, trends: Trends::default(), lanes }
    }

    pub fn name(&self) -> &Arc<str> {
        &self.name
    }

    pub fn uid(&self) -> Option<&str> {
        self.uid.as_deref()
    }

    pub fn lane(&self, resource: Resource) -> &Lane {
        &self.lanes[resource]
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
            self.lanes[resource].follow(resource, registry, removed);
        }
    }

    fn ingest(&mut self, core: &Core, slot: Slot, reading: &Reading) -> PerResource<Fresh> {
        let context = self.trends.advance(reading);
        PerResource::from_fn(|resource| {
            self.lanes[resource].ingest(resource, slot, &context, core.settings.squeeze_rate)
        })
    }

    fn decide(&mut self, core: &Core, slot: Slot, fresh: PerResource<Fresh>) {
        let (routed, caps) = (core.registry.route(&self.name), self.caps.unwrap_or(core.settings.caps));
        for resource in Resource::ALL {
            self.lanes[resource].decide(resource, slot, fresh[resource], core, routed, caps[resource]);
        }
    }

    pub(crate) fn step(&mut self, core: &mut Core, slot: Slot, reading: &Reading) -> Result<(), Refusal> {
        if self.closed >= Some(slot) {
            return Err(Refusal::Late);
        }
        // A whole slot from a history replaces the part of it that was streamed.
        if let Some(open) = self.open.take_if(|open| open.slot <= slot).filter(|open| open.slot < slot) {
            self.step(core, open.slot, &open.samples.reading())?;
        }
        self.closed = Some(slot);
        let reach = core.enter(slot);
        let fresh = self.ingest(core, slot, reading);
        for resource in Resource::ALL {
            self.lanes[resource].learn(resource, fresh[resource], core, reach);
        }
        self.decide(core, slot, fresh);
        Ok(())
    }

    pub(crate) fn observe(
        &mut self,
        core: &mut Core,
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

    pub(crate) fn outlook(&self, core: &Core) -> Option<Outlook> {
        if let Some(open) = &self.open {
            // The open slot counts at once, but on a copy: nothing is learned from half a slot.
            let mut copy = Self { open: None, closed: Some(open.slot), ..self.clone() };
            let fresh = copy.ingest(core, open.slot, &open.samples.reading());
            copy.decide(core, open.slot, fresh);
            return copy.outlook(core);
        }
        let (routed, caps) = (core.registry.route(&self.name), self.caps.unwrap_or(core.settings.caps));
        Some(Outlook {
            name: self.name.clone(),
            uid: self.uid.clone(),
            slot: self.closed?,
            routed,
            resources: PerResource::from_fn(|resource| {
                self.lanes[resource].outlook(resource, core, routed, caps[resource])
            }),
        })
    }
}
