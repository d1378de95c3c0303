//! Wakes the workloads that a quota had blocked.
//!
//! Their controllers back off for up to 1,000 s and do not watch quotas. A change to the workload's
//! own metadata makes them try at once, and leaves its Pods, template and replicas as they are. It is
//! sent to the status subresource, since the right to patch a workload is the right to run anything as it.

use std::collections::HashMap;
use std::time::Duration;

use k8s_openapi::api::{apps::v1 as apps, batch::v1 as batch, core::v1 as core};
use kube::api::{ApiResource, DynamicObject, Patch};
use kube::{Api, Client};
use serde_json::json;
use tidemark_cluster::names::WOKEN_AT;
use tidemark_cluster::slim::{Kind, Owner};
use tidemark_cluster::write::as_tidemark;
use tidemark_plumbing::backoff::Backoff;
use tokio::time::Instant;

use super::steps::deleted;
use crate::totals::Waiting;

/// Admission reads quotas from a cache, so the first call can come too early.
const REPEATS: Backoff = Backoff::new(Duration::from_secs(1), Duration::from_secs(300));

#[derive(Clone, Copy, Debug)]
struct NextWake {
    at: Instant,
    backoff: Backoff,
}

/// When each blocked workload of one namespace is next to be woken.
#[derive(Debug, Default)]
pub struct WakeSchedule(HashMap<Owner, NextWake>);

impl WakeSchedule {
    pub fn watch(&mut self, waiting: &[Waiting], now: Instant) {
        let mut before = std::mem::take(&mut self.0);
        for workload in waiting {
            let is_blocked = !workload.obstacles.is_empty();
            let next = match before.remove(&workload.owner) {
                Some(next) if !is_blocked => next,
                None if !is_blocked && !workload.reported => continue,
                _ => NextWake { at: now, backoff: REPEATS },
            };
            self.0.insert(workload.owner.clone(), next);
        }
    }

    /// The workloads whose next Pod fits, and whose time has come.
    pub fn take_due(&mut self, waiting: &[Waiting], now: Instant) -> Vec<Owner> {
        let mut due = Vec::new();
        for workload in waiting.iter().filter(|workload| workload.obstacles.is_empty()) {
            if let Some(next) = self.0.get_mut(&workload.owner).filter(|next| next.at <= now) {
                next.at = now + next.backoff.next_wait();
                due.push(workload.owner.clone());
            }
        }
        due
    }
}

pub async fn wake(client: &Client, namespace: &str, workload: &Owner) -> kube::Result<bool> {
    let kind = match Kind::named(&workload.kind) {
        Some(Kind::ReplicaSet) => ApiResource::erase::<apps::ReplicaSet>(&()),
        Some(Kind::StatefulSet) => ApiResource::erase::<apps::StatefulSet>(&()),
        Some(Kind::DaemonSet) => ApiResource::erase::<apps::DaemonSet>(&()),
        Some(Kind::Job) => ApiResource::erase::<batch::Job>(&()),
        Some(Kind::ReplicationController) => ApiResource::erase::<core::ReplicationController>(&()),
        Some(Kind::Deployment | Kind::Rollout) | None => return Ok(false),
    };
    let patch = json!({"metadata": {"annotations": {WOKEN_AT: format!("{:.3}", jiff::Timestamp::now())}}});
    let api = Api::<DynamicObject>::namespaced_with(client.clone(), namespace, &kind);
    deleted(api.patch_status(&workload.name, &as_tidemark(), &Patch::Merge(patch)).await)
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
            charge: Default::default(),
            reported: false,
            obstacles: vec![],
            is_demand: false,
        };
        let blocked =
            Waiting { obstacles: vec![Obstacle { quota: "q".into(), key: "cpu".into() }], ..fits.clone() };
        let start = Instant::now();
        let mut schedule = WakeSchedule::default();
        let woken = |second: &u64| {
            let now = start + Duration::from_secs(*second);
            let waiting = [if *second == 2 { &blocked } else { &fits }.clone()];
            schedule.watch(&waiting, now);
            !schedule.take_due(&waiting, now).is_empty()
        };
        assert_eq!((0..20).filter(woken).collect::<Vec<_>>(), [3, 4, 6, 10, 18]);
    }
}
