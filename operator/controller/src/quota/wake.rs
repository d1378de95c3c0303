//! Wakes the workloads that a quota had blocked.
//!
//! Their controllers back off for up to 1,000 s and do not watch quotas. A change to the workload's
//! own metadata makes them try at once, and leaves its Pods, template and replicas as they are.

use std::collections::HashMap;
use std::time::Duration;

use k8s_openapi::api::{apps::v1 as apps, batch::v1 as batch, core::v1 as core};
use kube::api::{ApiResource, DynamicObject, Patch};
use kube::{Api, Client};
use serde_json::json;
use tidemark_cluster::names::WOKEN_AT;
use tidemark_cluster::slim::{Kind, Owner};
use tokio::time::Instant;

use super::steps::{as_tidemark, deleted};
use crate::totals::Waiting;

/// Admission reads quotas from a cache, so the first call can come too early.
const FIRST_REPEAT: Duration = Duration::from_secs(1);
const LONGEST_REPEAT: Duration = Duration::from_secs(300);

/// When each blocked workload of one namespace is next to be woken, and the wait after that.
#[derive(Debug, Default)]
pub struct Alarms(HashMap<Owner, (Instant, Duration)>);

impl Alarms {
    pub fn watch(&mut self, waiting: &[Waiting], now: Instant) {
        let mut before = std::mem::take(&mut self.0);
        for workload in waiting {
            let (set, new) = (before.remove(&workload.owner), (now, FIRST_REPEAT));
            let alarm = if workload.obstacles.is_empty() {
                set.or(workload.reported.then_some(new))
            } else {
                Some(new)
            };
            self.0.extend(alarm.map(|alarm| (workload.owner.clone(), alarm)));
        }
    }

    /// Those whose next Pod now fits.
    pub fn ring(&mut self, waiting: &[Waiting], now: Instant) -> Vec<Owner> {
        let due = |workload: &Waiting| {
            let (at, wait) = self.0.get_mut(&workload.owner).filter(|(at, _)| *at <= now)?;
            (*at, *wait) = (now + *wait, (2 * *wait).min(LONGEST_REPEAT));
            Some(workload.owner.clone())
        };
        waiting.iter().filter(|workload| workload.obstacles.is_empty()).filter_map(due).collect()
    }
}

pub async fn wake(client: &Client, namespace: &str, workload: &Owner) -> kube::Result<bool> {
    let kind = match Kind::named(&workload.kind) {
        Some(Kind::ReplicaSet) => ApiResource::erase::<apps::ReplicaSet>(&()),
        Some(Kind::StatefulSet) => ApiResource::erase::<apps::StatefulSet>(&()),
        Some(Kind::DaemonSet) => ApiResource::erase::<apps::DaemonSet>(&()),
        Some(Kind::Job) => ApiResource::erase::<batch::Job>(&()),
        Some(Kind::ReplicationController) => ApiResource::erase::<core::ReplicationController>(&()),
        Some(Kind::Deployment) | None => return Ok(false),
    };
    let patch = json!({"metadata": {"annotations": {WOKEN_AT: format!("{:.3}", jiff::Timestamp::now())}}});
    let api = Api::<DynamicObject>::namespaced_with(client.clone(), namespace, &kind);
    deleted(api.patch(&workload.name, &as_tidemark(), &Patch::Merge(patch)).await)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::totals::Obstacle;

    #[test]
    fn a_workload_is_woken_once_it_fits_and_then_ever_less_often() {
        let owner = Owner { kind: "ReplicaSet".into(), name: "web".into() };
        let fits = Waiting {
            owner,
            pods: 1,
            size: Default::default(),
            reported: false,
            obstacles: vec![],
            is_demand: false,
        };
        let blocked =
            Waiting { obstacles: vec![Obstacle { quota: "q".into(), key: "cpu".into() }], ..fits.clone() };
        let (start, mut alarms) = (Instant::now(), Alarms::default());
        let woken = |second: &u64| {
            let (now, waiting) =
                (start + Duration::from_secs(*second), [if *second == 2 { &blocked } else { &fits }.clone()]);
            alarms.watch(&waiting, now);
            !alarms.ring(&waiting, now).is_empty()
        };
        assert_eq!((0..20).filter(woken).collect::<Vec<_>>(), [3, 4, 6, 10, 18]);
    }
}
