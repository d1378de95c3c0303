//! All that a checkpoint holds, and what each command does to it.

use std::collections::{BTreeMap, BTreeSet};
use std::io::{self, Write};
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use tidemark_engine::{Engine, Refusal, Settings, SharedModels, Tenant};
use tidemark_features::{PerResource, Reading, Resource, Signal, Slot};

use super::command::{Attachment, Command, Decided, Observed, Outcome};
use super::journal::Journal;
use super::trail::{Point, Trail};

pub type Attachments = BTreeMap<String, Arc<[u8]>>;

/// What is kept of a namespace beside the engine's own state.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Extras {
    pub decided: Option<Arc<PerResource<Option<Decided>>>>,
    pub attachments: Attachments,
    pub trails: Arc<PerResource<Trail>>,
}

/// What commands have changed since the last snapshot and the last checkpoint.
#[derive(Debug, Default)]
pub struct Changes {
    /// Namespaces whose forecast may differ.
    pub outlooks: BTreeSet<Arc<str>>,
    pub extras: BTreeSet<Arc<str>>,
    pub everything: bool,
    /// `None` without a disk.
    pub journal: Option<Journal>,
}

/// Cheap to clone: namespaces are shared until they change.
#[derive(Clone, Debug, PartialEq)]
pub struct State {
    pub engine: Engine,
    pub extras: BTreeMap<Arc<str>, Arc<Extras>>,
    /// When learning began from nothing, in Unix milliseconds.
    pub born: i64,
    /// Commands applied since.
    pub sequence: u64,
}

pub fn unreadable(error: postcard::Error) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, format!("a record cannot be decoded: {error}"))
}

impl State {
    pub fn new(settings: Settings, born: i64) -> Self {
        Self { engine: Engine::new(settings), extras: BTreeMap::new(), born, sequence: 0 }
    }

    pub fn encode(&self, output: &mut dyn Write) -> io::Result<()> {
        let tenants: Vec<&Tenant> = self.engine.tenants().collect();
        let parts = (self.born, self.sequence, self.engine.core(), tenants, &self.extras);
        // postcard keeps no cause, and a full disk must be told from a fault of ours.
        let mut output = Remembering { output: io::BufWriter::new(output), failure: None };
        let written = postcard::to_io(&parts, &mut output).map(drop).map_err(unreadable);
        output
            .failure
            .take()
            .map_or(written, Err)
            .and_then(|()| output.output.into_inner().map(drop).map_err(|e| e.into_error()))
    }

    pub fn to_bytes(&self) -> io::Result<Vec<u8>> {
        let mut bytes = Vec::new();
        self.encode(&mut bytes).map(|()| bytes)
    }

    pub fn decode(bytes: &[u8]) -> io::Result<Self> {
        let (born, sequence, core, tenants, extras): (_, _, SharedModels, Vec<Tenant>, _) =
            postcard::from_bytes(bytes).map_err(unreadable)?;
        Ok(Self { engine: Engine::from_parts(core, tenants), extras, born, sequence })
    }

    fn extras_mut(&mut self, name: &Arc<str>, changes: &mut Changes) -> &mut Extras {
        changes.extras.insert(name.clone());
        Arc::make_mut(self.extras.entry(name.clone()).or_default())
    }

    fn drop_extras(&mut self, name: &Arc<str>, changes: &mut Changes) {
        self.extras.remove(name);
        changes.outlooks.insert(name.clone());
        changes.journal.iter_mut().for_each(|journal| journal.wipe(name));
    }

    fn admit(&mut self, name: &Arc<str>, changes: &mut Changes) -> Result<(), Refusal> {
        self.engine.admit(name)?.inspect(|forgotten| self.drop_extras(forgotten, changes));
        changes.outlooks.insert(name.clone());
        Ok(())
    }

    fn closed(&mut self, name: &Arc<str>, slot: Slot, reading: &Reading, changes: &mut Changes) {
        changes.journal.iter_mut().for_each(|journal| journal.add(name, slot, reading));
        let (Some(tenant), routed) = (self.engine.tenant(name), self.engine.registry().route(name)) else {
            return;
        };
        let extras = Arc::make_mut(self.extras.entry(name.clone()).or_default());
        for resource in Resource::ALL {
            let resource_state = tenant.resource_state(resource);
            let Some((_, quota, ratio)) = resource_state.decided() else { continue };
            let decided = extras.decided.as_ref().and_then(|decided| decided[resource].as_ref());
            let trail = &mut Arc::make_mut(&mut extras.trails)[resource];
            let point = Point {
                usage: reading.get(Signal::usage(resource)),
                declared: reading.get(Signal::requests(resource)),
                bound: resource_state.bounds(routed).map(|bounds| bounds.hour),
                quota: decided.map_or(quota.quota, |decided| decided.quota),
            };
            trail.record(slot, point);
            if decided.is_none() {
                trail.decide(slot, quota.quota, ratio.ratio, [quota.reason.code(), ratio.reason.code()]);
            }
        }
    }

    fn decide(&mut self, name: &Arc<str>, decided: &PerResource<Option<Decided>>, changes: &mut Changes) {
        let known = self.extras.get(name).and_then(|extras| extras.decided.as_deref());
        let Some(tenant) = self.engine.tenant(name).filter(|_| known != Some(decided)) else { return };
        let (slot, extras) = (tenant.newest(), self.extras_mut(name, changes));
        extras.decided = Some(Arc::new(decided.clone()));
        for (resource, decided) in decided.iter() {
            if let (Some(slot), Some(decided)) = (slot, decided)
                && extras.trails[resource].is_news(decided.quota, decided.ratio)
            {
                let reasons = [&decided.quota_reason.code, &decided.ratio_reason.code].map(String::as_str);
                Arc::make_mut(&mut extras.trails)[resource].decide(
                    slot,
                    decided.quota,
                    decided.ratio,
                    reasons,
                );
            }
        }
    }

    fn attach(&mut self, Attachment { namespace, key, bytes }: &Attachment, changes: &mut Changes) {
        if namespace.is_empty() || self.engine.tenant(namespace).is_some() {
            let attachments = &mut self.extras_mut(namespace, changes).attachments;
            match bytes.is_empty() {
                true => attachments.remove(key),
                false => attachments.insert(key.clone(), bytes.as_slice().into()),
            };
        }
    }

    pub fn install(&mut self, state: State, changes: &mut Changes) {
        *self = state;
        changes.everything = true;
    }

    pub fn apply(&mut self, command: &Command, changes: &mut Changes) -> Outcome {
        let (mut observed, mut refused, round) = (Observed::default(), None, self.engine.round());
        let mut count = |taken: Result<(), Refusal>| match taken {
            Ok(()) => observed.accepted += 1,
            Err(Refusal::Late) => observed.late += 1,
            Err(Refusal::Full(_)) => observed.over_limit += 1,
        };
        match command {
            Command::Observe(samples) => samples.iter().for_each(|sample| {
                let name = &sample.namespace;
                count(self.admit(name, changes).and_then(|()| {
                    let closed = self.engine.observe(name, sample.unix_millis, &sample.reading)?;
                    closed.inspect(|(slot, reading)| self.closed(name, *slot, reading, changes));
                    Ok(())
                }));
            }),
            Command::Replay { rows, .. } => rows.iter().for_each(|(name, slot, reading)| {
                let taken =
                    self.admit(name, changes).and_then(|()| self.engine.step(name, *slot, reading).map(drop));
                count(taken.map(|()| self.closed(name, *slot, reading, changes)));
            }),
            Command::Identify(identities) => identities.iter().for_each(|identity| {
                let name = &identity.name;
                let reborn = self
                    .admit(name, changes)
                    .and_then(|()| self.engine.identify(name, &identity.uid, identity.caps));
                if reborn == Ok(true) {
                    self.drop_extras(name, changes);
                }
                count(reborn.map(drop));
            }),
            Command::Forget(names) => {
                for name in names {
                    if self.engine.forget(name) {
                        self.drop_extras(name, changes);
                    }
                }
            }
            Command::Decide(decisions) => {
                decisions.iter().for_each(|(name, decided)| self.decide(name, decided, changes))
            }
            Command::Attach(attachments) => {
                attachments.iter().for_each(|attachment| self.attach(attachment, changes))
            }
            Command::Change(change) => refused = self.engine.change(change).err(),
            Command::Configure(settings) => self.engine.configure(*settings),
            Command::Audit(_) => {}
            Command::Install(bytes) => match State::decode(bytes) {
                Ok(state) => self.install(State { sequence: self.sequence, ..state }, changes),
                Err(error) => tracing::error!(%error, "a replica's checkpoint cannot be read"),
            },
        }
        // Every forecast reads the shared weights, so that a restart gives the same answers.
        changes.everything |=
            self.engine.round() != round || matches!(command, Command::Change(_) | Command::Configure(_));
        self.sequence += 1;
        Outcome { observed, refused, sequence: self.sequence }
    }
}

struct Remembering<W> {
    output: W,
    failure: Option<io::Error>,
}

impl<W: Write> Write for Remembering<W> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.output.write(bytes).map_err(|error| self.failure.insert(error).kind().into())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
