//! The cluster in memory. Watches feed it through synchronous methods; everything else only reads.

mod activity;
mod kinds;
mod namespace;
mod nodes;

use std::cmp::Reverse;
use std::collections::{BTreeMap, HashMap, HashSet};
use std::hash::{BuildHasher, RandomState};
use std::sync::Arc;

pub use activity::{Activity, Happening};
pub use kinds::Indexed;
use kube::runtime::watcher::Event;
pub use namespace::{Forecast, Namespace, Table};
pub use nodes::Bound;

use crate::crd::Mode;
use crate::names::{PAUSED, SYSTEM_NAMESPACES};
use crate::slim::{Name, Node, NodeRules, Policy, Pool};

/// How far one kind's watch has come.
#[derive(Debug, Default)]
struct Progress {
    listed: bool,
    /// During a list, the hashed names seen so far. Marking and sweeping in place spares a second copy
    /// of every Pod, and readers never see a half-empty index.
    seen: Option<HashSet<u64>>,
}

#[derive(Debug, Default)]
pub struct Index {
    own_namespace: String,
    namespaces: BTreeMap<Name, Namespace>,
    nodes: BTreeMap<Name, Node>,
    policies: BTreeMap<Name, Arc<Policy>>,
    node_policies: BTreeMap<Name, Arc<NodeRules>>,
    seats: nodes::Seats,
    pool: Pool,
    progress: HashMap<String, Progress>,
    hasher: RandomState,
    revision: u64,
}

fn key<K: Indexed>(object: &K) -> (&str, &str) {
    let meta = object.meta();
    (meta.namespace.as_deref().unwrap_or_default(), meta.name.as_deref().unwrap_or_default())
}

impl Index {
    /// No policy selects `own_namespace`, where Tidemark runs.
    pub fn new(own_namespace: &str) -> Self {
        Self { own_namespace: own_namespace.to_owned(), ..Self::default() }
    }

    /// Adds or replaces an object. `now` is in Unix seconds.
    pub fn apply<K: Indexed>(&mut self, object: &K, now: i64) {
        K::set(self, key(object), Some(object), now);
    }

    pub fn delete<K: Indexed>(&mut self, object: &K, now: i64) {
        K::set(self, key(object), None, now);
    }

    /// Makes the index wait for a list of this kind before it counts as loaded.
    pub fn expect<K: Indexed>(&mut self) {
        self.progress_of::<K>();
    }

    fn progress_of<K: Indexed>(&mut self) -> &mut Progress {
        self.progress.entry(K::kind(&()).into_owned()).or_default()
    }

    /// Takes one step of a watch. After a list, whatever it did not mention is gone.
    pub fn handle<K: Indexed>(&mut self, event: &Event<K>, now: i64) {
        match event {
            Event::Apply(object) => self.apply(object, now),
            Event::Delete(object) => self.delete(object, now),
            Event::Init => self.progress_of::<K>().seen = Some(HashSet::new()),
            Event::InitApply(object) => {
                let hash = self.hasher.hash_one(key(object));
                self.progress_of::<K>().seen.get_or_insert_default().insert(hash);
                self.apply(object, now);
            }
            Event::InitDone => {
                let done = std::mem::replace(self.progress_of::<K>(), Progress { listed: true, seen: None });
                let seen = done.seen.unwrap_or_default();
                let gone: Vec<(String, String)> = K::keys(self)
                    .filter(|key| !seen.contains(&self.hasher.hash_one(key)))
                    .map(|(namespace, name)| (namespace.to_owned(), name.to_owned()))
                    .collect();
                for (namespace, name) in &gone {
                    K::set(self, (namespace, name), None, now);
                }
                self.revision += 1;
            }
        }
    }

    /// Whether every kind has been listed once. Answers from before that are incomplete.
    pub fn is_loaded(&self) -> bool {
        self.progress.values().all(|progress| progress.listed)
    }

    /// Whether it is loaded and no watch is catching up by a new list. Write only while this holds.
    pub fn is_synced(&self) -> bool {
        self.progress.values().all(|progress| progress.listed && progress.seen.is_none())
    }

    /// Grows with every change to what is kept.
    pub fn revision(&self) -> u64 {
        self.revision
    }

    /// A namespace's Pods can arrive before it does, so its `meta` may be `None`.
    pub fn namespace(&self, name: &str) -> Option<&Namespace> {
        self.namespaces.get(name)
    }

    pub fn namespaces(&self) -> &BTreeMap<Name, Namespace> {
        &self.namespaces
    }

    pub fn nodes(&self) -> &BTreeMap<Name, Node> {
        &self.nodes
    }

    pub fn policies(&self) -> &BTreeMap<Name, Arc<Policy>> {
        &self.policies
    }

    pub fn is_system(&self, namespace: &str) -> bool {
        namespace == self.own_namespace || SYSTEM_NAMESPACES.contains(&namespace)
    }

    /// Whether `tidemark pause` has stopped all enforcement.
    pub fn is_paused(&self) -> bool {
        let own = self.namespace(&self.own_namespace).and_then(|namespace| namespace.meta.as_ref());
        own.is_some_and(|meta| meta.annotations.contains_key(PAUSED))
    }

    /// The mode in force for a policy that states `stated`. Act on this, never on the policy's own.
    pub fn mode(&self, stated: Mode) -> Mode {
        if self.is_paused() { Mode::Observe } else { stated }
    }

    /// Every policy that selects a namespace, by name.
    pub fn selecting(&self, namespace: &str) -> impl Iterator<Item = &Arc<Policy>> {
        let meta =
            self.namespace(namespace).and_then(|n| n.meta.as_ref()).filter(|_| !self.is_system(namespace));
        let selects = move |policy: &Policy| {
            meta.is_some_and(|meta| policy.spec.namespace_selector.matches(&meta.labels))
        };
        self.policies.values().filter(move |policy| selects(policy))
    }

    /// The policy that governs a namespace: the highest priority, and of those the first by name.
    pub fn policy_for(&self, namespace: &str) -> Option<&Arc<Policy>> {
        self.selecting(namespace).min_by_key(|policy| Reverse(policy.spec.priority))
    }

    /// Changes a namespace. `change` says whether it made a difference.
    fn edit(&mut self, name: &str, change: impl FnOnce(&mut Namespace, &mut Pool) -> bool) {
        let namespace = self.namespaces.entry(name.into()).or_default();
        if change(namespace, &mut self.pool) {
            self.revision += 1;
            namespace.revision = self.revision;
        }
        if namespace.is_empty() {
            self.namespaces.remove(name);
        }
    }
}

#[cfg(test)]
mod tests;
