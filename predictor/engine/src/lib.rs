//! Samples in, forecasts and decisions out, for many namespaces. The backtest and the service both
//! drive this and nothing else, so a backtest is evidence about the service. Its only clock is the
//! time on the samples.

mod forecast;
mod registry;
mod resource_state;
mod tenant;

use std::collections::BTreeMap;
use std::sync::Arc;

use tidemark_features::{DAY, HOUR, PerResource, Reading, Slot};
use tidemark_model::drift::Drift;
use tidemark_model::{DEFAULT_QUANTILE, Kind, Model, Reach, Spec};
use tidemark_policy::ratio::{DEFAULT_CAPS, DEFAULT_SQUEEZE_RATE};

pub use crate::forecast::{ForecastOfResource, ModelForecast, NamespaceForecast};
pub use crate::registry::{Change, FIRST_MODEL, MAX_MODELS, ModelInfo, Registry, RegistryError, Role, Tally};
pub use crate::resource_state::ResourceState;
pub use crate::tenant::{OpenSlot, Tenant};

/// A full engine makes room by forgetting a namespace that has been silent this long.
const FORGOTTEN_AFTER: i64 = 8 * DAY;

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Settings {
    pub quantile: f64,
    /// For namespaces without caps of their own.
    pub caps: PerResource<f64>,
    pub squeeze_rate: f64,
    pub max_namespaces: usize,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            quantile: DEFAULT_QUANTILE,
            caps: DEFAULT_CAPS,
            squeeze_rate: DEFAULT_SQUEEZE_RATE,
            max_namespaces: 20_000,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Refusal {
    #[error("its 5-minute slot is already closed")]
    Late,
    #[error("the limit of {0} namespaces is reached")]
    Full(usize),
}

/// The part of an engine that belongs to no one namespace.
#[derive(Clone, Debug, PartialEq)]
pub struct SharedModels {
    pub settings: Settings,
    pub registry: Registry,
    pub demand: PerResource<Model>,
    pub drift: PerResource<Drift>,
    /// The newest slot that was closed.
    pub round: Option<Slot>,
    /// The newest slot with a sample.
    pub now: Option<Slot>,
}

impl SharedModels {
    /// Readies the shared models for a reading of `slot`, and says whom that reading may teach.
    fn enter(&mut self, slot: Slot) -> Reach {
        self.now = self.now.max(Some(slot));
        match self.round {
            // Or a tenant that replays weeks of samples would outvote all the others.
            Some(round) if round - slot > HOUR => return Reach::Own,
            Some(round) if slot > round => {
                self.registry.end_round(slot - round);
                self.demand.cpu.end_round();
                self.demand.memory.end_round();
                if slot.hour() != round.hour() {
                    let slots = (slot.hour() - round.hour()) * HOUR;
                    self.drift.cpu.advance(slots);
                    self.drift.memory.advance(slots);
                }
            }
            _ => {}
        }
        self.round = self.round.max(Some(slot));
        Reach::All
    }
}

/// A clone shares its namespaces with the original until either changes them, so it is a cheap way
/// to hand a consistent state to another thread.
#[derive(Clone, Debug, PartialEq)]
pub struct Engine {
    shared: SharedModels,
    tenants: BTreeMap<Arc<str>, Arc<Tenant>>,
}

impl Engine {
    /// With [`FIRST_MODEL`] active, and the daily-max rule beside it in shadow.
    pub fn new(settings: Settings) -> Self {
        let spec = Spec::new(Kind::Sgd, settings.quantile);
        let shared = SharedModels {
            settings,
            registry: Registry::new(settings.quantile),
            demand: PerResource::from_fn(|resource| Model::new(spec, resource)),
            drift: PerResource::default(),
            round: None,
            now: None,
        };
        Self { shared, tenants: BTreeMap::new() }
    }

    /// An engine with no namespace yet, as when a checkpoint is read.
    pub fn from_shared(shared: SharedModels) -> Self {
        Self { shared, tenants: BTreeMap::new() }
    }

    /// Adds a namespace that was learned with the same shared models.
    pub fn insert(&mut self, tenant: Tenant) {
        self.tenants.insert(tenant.name().clone(), Arc::new(tenant));
    }

    /// Takes what namespaces share from a copy of this engine that has the same models, and has learned more.
    pub fn take_shared_models_of(&mut self, other: &Self) {
        self.shared = SharedModels {
            settings: self.shared.settings,
            round: self.shared.round.max(other.shared.round),
            now: self.shared.now.max(other.shared.now),
            ..other.shared.clone()
        };
    }

    pub fn shared(&self) -> &SharedModels {
        &self.shared
    }

    /// In alphabetical order.
    pub fn tenants(&self) -> impl ExactSizeIterator<Item = &Tenant> {
        self.tenants.values().map(Arc::as_ref)
    }

    pub fn tenant(&self, name: &str) -> Option<&Tenant> {
        self.tenants.get(name).map(Arc::as_ref)
    }

    pub fn settings(&self) -> Settings {
        self.shared.settings
    }

    /// Takes over the caps and limits. A model keeps the quantile that it has learned.
    pub fn configure(&mut self, settings: Settings) {
        self.shared.settings = Settings { quantile: self.shared.settings.quantile, ..settings };
    }

    pub fn registry(&self) -> &Registry {
        &self.shared.registry
    }

    pub fn drift(&self) -> &PerResource<Drift> {
        &self.shared.drift
    }

    /// The slot of the newest sample.
    pub fn now(&self) -> Option<Slot> {
        self.shared.now
    }

    /// The newest slot that was closed. What namespaces share changes only when this does.
    pub fn round(&self) -> Option<Slot> {
        self.shared.round
    }

    /// Makes sure that the namespace exists. Returns the one forgotten to make room, if any.
    pub fn admit(&mut self, name: &str) -> Result<Option<Arc<str>>, Refusal> {
        if self.tenants.contains_key(name) {
            return Ok(None);
        }
        let (limit, now) = (self.shared.settings.max_namespaces, self.shared.now.unwrap_or_default());
        let mut forgotten = None;
        if self.tenants.len() >= limit {
            let silent =
                |tenant: &&Tenant| tenant.newest().is_some_and(|newest| now - newest > FORGOTTEN_AFTER);
            let name = self.tenants().find(silent).ok_or(Refusal::Full(limit))?.name().clone();
            self.tenants.remove(&name);
            forgotten = Some(name);
        }
        let tenant = Tenant::new(name.into(), self.shared.registry.len());
        self.tenants.insert(tenant.name().clone(), Arc::new(tenant));
        Ok(forgotten)
    }

    fn admitted(&mut self, name: &str) -> Result<(&mut SharedModels, &mut Tenant), Refusal> {
        self.admit(name)?;
        let tenant = self.tenants.get_mut(name).ok_or(Refusal::Full(self.shared.settings.max_namespaces))?;
        Ok((&mut self.shared, Arc::make_mut(tenant)))
    }

    /// Takes a whole slot of a namespace: scores what it labels, learns, forecasts and decides.
    pub fn step(&mut self, name: &str, slot: Slot, reading: &Reading) -> Result<&Tenant, Refusal> {
        let (shared, tenant) = self.admitted(name)?;
        tenant.step(shared, slot, reading)?;
        Ok(tenant)
    }

    /// As [`Self::step`], for a namespace that was admitted before, which spares looking it up twice.
    pub fn step_admitted(&mut self, name: &str, slot: Slot, reading: &Reading) -> Option<&Tenant> {
        let tenant = Arc::make_mut(self.tenants.get_mut(name)?);
        tenant.step(&mut self.shared, slot, reading).ok().map(|()| &*tenant)
    }

    /// Takes a sample whose values have passed [`tidemark_features::usable`]. A slot stays open until
    /// the namespace has a sample in a later one; the slot that this sample closed is returned.
    pub fn observe(
        &mut self,
        name: &str,
        unix_millis: i64,
        sample: &Reading,
    ) -> Result<Option<(Slot, Reading)>, Refusal> {
        let (shared, tenant) = self.admitted(name)?;
        tenant.observe(shared, unix_millis, sample)
    }

    /// Ties a namespace to a Kubernetes UID and gives it its own ratio caps. Returns true if it had
    /// another UID, and so starts afresh.
    pub fn identify(&mut self, name: &str, uid: &str, caps: PerResource<f64>) -> Result<bool, Refusal> {
        let reborn = self.tenant(name).and_then(Tenant::uid).is_some_and(|known| known != uid);
        if reborn {
            self.forget(name);
        }
        self.admitted(name)?.1.identify(uid, caps);
        Ok(reborn)
    }

    pub fn forget(&mut self, name: &str) -> bool {
        self.tenants.remove(name).is_some()
    }

    /// Changes the registry. A new model forecasts at once, from the windows that are already there.
    pub fn change(&mut self, change: &Change) -> Result<(), RegistryError> {
        let removed = self.shared.registry.apply(change, self.shared.now)?;
        for tenant in self.tenants.values_mut() {
            Arc::make_mut(tenant).follow(&self.shared.registry, removed);
        }
        Ok(())
    }

    /// What is known of a namespace, its open slot included. `None` before its first sample.
    pub fn forecast(&self, name: &str) -> Option<NamespaceForecast> {
        self.tenant(name)?.forecast(&self.shared)
    }
}

#[cfg(test)]
mod tests;
