//! How watch events reach the index, and where each kind of object goes in it.

use std::collections::{BTreeMap, HashSet};
use std::hash::BuildHasher;
use std::sync::Arc;

use k8s_openapi::api::{
    apps::v1 as apps, autoscaling::v2 as autoscaling, batch::v1 as batch, core::v1 as core,
};
use kube::runtime::watcher::Event;
use kube::{Resource, ResourceExt};

use super::activity::Activity;
use super::namespace::Forecast;
use super::store::{Index, WatchProgress};
use crate::crd::{NodePolicy, QuotaForecast, QuotaPolicy};
use crate::slim::{Hpa, Kind, Name, NamespaceMeta, Pod, RefusalEvent, VerticalPodAutoscaler, Workload};

/// A kind that the index keeps. A key is a namespace, empty for a cluster-wide kind, and a name.
pub trait Indexed: Resource<DynamicType = ()> {
    /// Stores the object, or with `None` forgets it.
    fn set(index: &mut Index, key: (&str, &str), object: Option<&Self>, now: i64);

    fn keys(index: &Index) -> impl Iterator<Item = (&str, &str)>;
}

fn key<K: Indexed>(object: &K) -> (&str, &str) {
    let meta = object.meta();
    (meta.namespace.as_deref().unwrap_or_default(), meta.name.as_deref().unwrap_or_default())
}

impl Index {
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

    fn progress_of<K: Indexed>(&mut self) -> &mut WatchProgress {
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
                let done =
                    std::mem::replace(self.progress_of::<K>(), WatchProgress { listed: true, seen: None });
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
}

/// Stores or removes a value, and returns whether that made a difference.
fn put<T: PartialEq>(table: &mut BTreeMap<Name, T>, name: &str, value: Option<T>) -> bool {
    let changed = table.get(name) != value.as_ref();
    match value {
        Some(value) if changed => drop(table.insert(name.into(), value)),
        Some(_) => {}
        None => drop(table.remove(name)),
    }
    changed
}

macro_rules! cluster_wide {
    ($kind:ty, $table:ident, $slim:expr) => {
        impl Indexed for $kind {
            fn set(index: &mut Index, (_, name): (&str, &str), object: Option<&Self>, _: i64) {
                index.revision += u64::from(put(&mut index.$table, name, object.map($slim)));
            }

            fn keys(index: &Index) -> impl Iterator<Item = (&str, &str)> {
                index.$table.keys().map(|name| ("", &**name))
            }
        }
    };
}

macro_rules! namespaced {
    ($kind:ty, $table:ident $([$slot:expr])?, |$object:ident, $pool:pat_param| $slim:expr) => {
        impl Indexed for $kind {
            fn set(index: &mut Index, (namespace, name): (&str, &str), object: Option<&Self>, _: i64) {
                index.edit(namespace, |namespace, $pool| {
                    put(&mut namespace.$table$([$slot as usize])?, name, object.and_then(|$object| $slim).map(Box::new))
                });
            }

            fn keys(index: &Index) -> impl Iterator<Item = (&str, &str)> {
                let all = index.namespaces.iter();
                all.flat_map(|(namespace, n)| n.$table$([$slot as usize])?.keys().map(|name| (&**namespace, &**name)))
            }
        }
    };
}

cluster_wide!(core::Node, nodes, Into::into);
cluster_wide!(NodePolicy, node_policies, |policy| Arc::new(policy.into()));
cluster_wide!(QuotaPolicy, policies, |policy| Arc::new(policy.into()));

namespaced!(core::ResourceQuota, quotas, |quota, _| Some(quota.into()));
namespaced!(core::LimitRange, limit_ranges, |limits, _| Some(limits.into()));
namespaced!(core::Event, refusals, |event, _| RefusalEvent::new(event));
namespaced!(autoscaling::HorizontalPodAutoscaler, hpas, |hpa, _| Hpa::new(hpa));
namespaced!(VerticalPodAutoscaler, vpas, |vpa, _| vpa.target());
namespaced!(apps::Deployment, workloads[Kind::Deployment], |it, pool| Workload::deployment(it, pool));
namespaced!(apps::ReplicaSet, workloads[Kind::ReplicaSet], |it, pool| Workload::replica_set(it, pool));
namespaced!(apps::StatefulSet, workloads[Kind::StatefulSet], |it, pool| Workload::stateful_set(it, pool));
namespaced!(apps::DaemonSet, workloads[Kind::DaemonSet], |it, pool| Workload::daemon_set(it, pool));
namespaced!(batch::Job, workloads[Kind::Job], |it, pool| Workload::job(it, pool));
namespaced!(core::ReplicationController, workloads[Kind::ReplicationController], |it, pool| {
    Workload::replication_controller(it, pool)
});
namespaced!(QuotaForecast, forecasts, |forecast, _| {
    Some(Forecast { uid: forecast.uid()?, status: forecast.status.clone().map(Arc::new) })
});

impl Indexed for core::Pod {
    fn set(index: &mut Index, (namespace, name): (&str, &str), object: Option<&Self>, now: i64) {
        let pod = object.map(|pod| Pod::new(pod, &mut index.pool));
        let was = index.namespaces.get(namespace).and_then(|all| all.pods.get(name)?.node.as_ref());
        index.pods_by_node.rebind((namespace, name), was, pod.as_ref());
        index.edit(namespace, |namespace, _| {
            namespace.activity.note(namespace.pods.get(name).map(|old| &**old), pod.as_ref(), now);
            put(&mut namespace.pods, name, pod.map(Box::new))
        });
    }

    fn keys(index: &Index) -> impl Iterator<Item = (&str, &str)> {
        index.namespaces.iter().flat_map(|(namespace, n)| n.pods.keys().map(|name| (&**namespace, &**name)))
    }
}

impl Indexed for core::Namespace {
    fn set(index: &mut Index, (_, name): (&str, &str), object: Option<&Self>, _: i64) {
        let mut left = Vec::new();
        index.edit(name, |namespace, _| {
            let new = object.map(|object| NamespaceMeta::from(&object.metadata));
            let old = std::mem::replace(&mut namespace.meta, new.clone());
            // Watches run apart, so the contents may be of the old namespace or already of the new one.
            if let Some(old) = &old
                && new.as_ref().is_none_or(|new| new.uid != old.uid)
            {
                namespace.activity = Activity::default();
                let since = new.as_ref().map_or(0, |new| new.created);
                left.extend(namespace.pods.extract_if(.., |_, pod| pod.created < since));
            }
            old != new
        });
        for (pod_name, pod) in left {
            index.pods_by_node.rebind((name, &pod_name), pod.node.as_ref(), None);
        }
    }

    fn keys(index: &Index) -> impl Iterator<Item = (&str, &str)> {
        index
            .namespaces
            .iter()
            .filter(|(_, namespace)| namespace.meta.is_some())
            .map(|(name, _)| ("", &**name))
    }
}
