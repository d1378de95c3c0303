//! Where each kind of object goes in the index.

use std::collections::BTreeMap;
use std::sync::Arc;

use k8s_openapi::api::{
    apps::v1 as apps, autoscaling::v2 as autoscaling, batch::v1 as batch, core::v1 as core,
};
use kube::{Resource, ResourceExt};

use super::{Activity, Forecast, Index};
use crate::crd::{NodePolicy, QuotaForecast, QuotaPolicy};
use crate::slim::{Hpa, Kind, Name, NamespaceMeta, Pod, RefusalEvent, VerticalPodAutoscaler, Workload};

/// A kind that the index keeps. A key is a namespace, empty for a cluster-wide kind, and a name.
pub trait Indexed: Resource<DynamicType = ()> {
    /// Stores the object, or with `None` forgets it.
    fn set(index: &mut Index, key: (&str, &str), object: Option<&Self>, now: i64);

    fn keys(index: &Index) -> impl Iterator<Item = (&str, &str)>;
}

/// Says whether it made a difference.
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
        index.seats.reseat((namespace, name), was, pod.as_ref());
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
            index.seats.reseat((name, &pod_name), pod.node.as_ref(), None);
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
