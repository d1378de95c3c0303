//! What calls read: every namespace's forecast at one moment. It never changes once published.

use std::collections::HashMap;
use std::sync::Arc;

use tidemark_engine::{ModelInfo, NamespaceForecast, Settings};
use tidemark_features::{PerResource, Resource, Slot};
use tidemark_model::Linear;
use tidemark_model::drift::FeatureDrift;

use super::command::Decided;
use super::state::{Changes, Extras, State};
use super::trail::Trail;
use crate::Clock;
use crate::guard::breaker::Breaker;
use crate::guard::cache::Cache;

#[derive(Debug)]
pub struct Entry {
    /// `None` before the namespace's first sample.
    pub outlook: Option<Arc<NamespaceForecast>>,
    extras: Arc<Extras>,
    /// Shared with the same namespace in earlier and later snapshots.
    pub(crate) cache: Arc<Cache>,
    /// The sequence at which this was made.
    pub(crate) made: u64,
}

impl Entry {
    pub fn decided(&self, resource: Resource) -> Option<&Decided> {
        self.extras.decided.as_ref()?[resource].as_ref()
    }

    /// The quota and ratio that stand: a controller's, or else the engine's own.
    pub fn figures(&self, resource: Resource, now: Slot) -> Option<Decided> {
        self.decided(resource).cloned().or_else(|| {
            let outlook = self.outlook.as_ref()?;
            let known = outlook.resources[resource].as_ref()?;
            let (quota, ratio) = (known.by_model.get(outlook.routed)?.quota, known.ratio(now));
            Some(Decided {
                quota: quota.quota,
                quota_reason: quota.reason.into(),
                ratio: ratio.ratio,
                ratio_reason: ratio.reason.into(),
            })
        })
    }

    pub(crate) fn trail(&self, resource: Resource) -> &Trail {
        &self.extras.trails[resource]
    }
}

#[derive(Debug)]
pub(crate) struct Served {
    pub info: ModelInfo,
    /// What a new namespace would get. `None` for the rules.
    pub linear: PerResource<Option<Linear>>,
    pub breaker: Arc<Breaker>,
}

#[derive(Debug, Default)]
pub struct Snapshot {
    entries: HashMap<Arc<str>, Arc<Entry>>,
    /// In the registry's order.
    pub(crate) models: Vec<Served>,
    pub(crate) compared_since: Option<Slot>,
    pub(crate) drift: Arc<PerResource<Vec<FeatureDrift>>>,
    pub(crate) sequence: u64,
    settings: Settings,
    now: Option<Slot>,
}

impl Snapshot {
    /// The slot of the newest sample.
    pub fn now(&self) -> Option<Slot> {
        self.now
    }

    pub fn settings(&self) -> Settings {
        self.settings
    }

    pub fn entry(&self, namespace: &str) -> Option<&Entry> {
        self.entries.get(namespace).map(Arc::as_ref)
    }

    pub fn forecast(&self, namespace: &str) -> Option<&NamespaceForecast> {
        self.entry(namespace)?.outlook.as_deref()
    }

    pub fn attachment(&self, namespace: &str, key: &str) -> Option<&Arc<[u8]>> {
        self.entry(namespace)?.extras.attachments.get(key)
    }

    /// Every namespace that the engine knows, in no order.
    pub fn names(&self) -> impl Iterator<Item = &Arc<str>> {
        self.entries.keys().filter(|name| !name.is_empty())
    }

    /// The namespaces that have a forecast, in no order.
    pub fn forecasts(&self) -> impl Iterator<Item = (&NamespaceForecast, &Entry)> {
        self.entries.values().filter_map(|entry| Some((entry.outlook.as_deref()?, entry.as_ref())))
    }

    /// The id of the model that answers for a namespace.
    pub fn model_id(&self, outlook: &NamespaceForecast) -> &str {
        self.models.get(outlook.routed).map_or("", |model| &model.info.id)
    }

    fn renewed(&self, state: &State, name: &Arc<str>, forecast_anew: bool) -> Option<Arc<Entry>> {
        let (old, extras) = (self.entry(name), state.extras.get(name).cloned());
        if state.engine.tenant(name).is_none() && extras.is_none() {
            return None;
        }
        let outlook = match old {
            Some(old) if !forecast_anew => old.outlook.clone(),
            _ => state.engine.forecast(name).map(Arc::new),
        };
        let uid =
            |outlook: &Option<Arc<NamespaceForecast>>| outlook.as_ref().map(|outlook| outlook.uid.clone());
        let cache = old.filter(|old| uid(&old.outlook) == uid(&outlook)).map(|old| old.cache.clone());
        let (extras, cache) = (extras.unwrap_or_default(), cache.unwrap_or_default());
        Some(Arc::new(Entry { outlook, extras, cache, made: state.sequence }))
    }

    /// The snapshot of `state`, which differs from that of this one by `changes`. Clears them.
    pub(crate) fn next(&self, state: &State, changes: &mut Changes, clock: &Clock) -> Self {
        let (engine, everything) = (&state.engine, std::mem::take(&mut changes.everything));
        let (outlooks, extras) = (std::mem::take(&mut changes.outlooks), std::mem::take(&mut changes.extras));
        let entries = if everything {
            let cluster = Arc::from("");
            let names = engine.tenants().map(|tenant| tenant.name()).chain([&cluster]);
            names.filter_map(|name| Some((name.clone(), self.renewed(state, name, true)?))).collect()
        } else {
            let mut entries = self.entries.clone();
            for name in outlooks.union(&extras) {
                match self.renewed(state, name, outlooks.contains(name)) {
                    Some(entry) => entries.insert(name.clone(), entry),
                    None => entries.remove(name),
                };
            }
            entries
        };
        let served = |(index, info): (usize, &ModelInfo)| Served {
            info: info.clone(),
            linear: PerResource::from_fn(|resource| engine.registry().model(index, resource)?.linear(None)),
            breaker: match self.models.iter().find(|old| old.info.id == info.id) {
                Some(old) => old.breaker.clone(),
                None => Arc::new(Breaker::new(info.id.clone(), clock.clone())),
            },
        };
        let drift = || Arc::new(PerResource::from_fn(|resource| engine.drift()[resource].report()));
        Self {
            entries,
            models: engine.registry().infos().iter().enumerate().map(served).collect(),
            compared_since: engine.registry().compared_since(),
            drift: if everything { drift() } else { self.drift.clone() },
            sequence: state.sequence,
            settings: engine.settings(),
            now: engine.now(),
        }
    }
}
