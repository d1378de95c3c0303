//! What happened to a namespace's Pods in the last five minutes.

use std::collections::BTreeMap;

use tidemark_features::SLOT_SECONDS;

use crate::slim::Pod;

const BUCKET_SECONDS: i64 = 10;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum PodEvent {
    Created,
    Deleted,
    Restarted,
    OomKilled,
}

#[derive(Clone, Debug, Default)]
pub struct Activity(BTreeMap<i64, [u32; 4]>);

fn oldest_bucket(now: i64) -> i64 {
    (now - SLOT_SECONDS).div_euclid(BUCKET_SECONDS) + 1
}

impl Activity {
    pub fn count(&self, what: PodEvent, now: i64) -> u32 {
        self.0
            .range(oldest_bucket(now)..)
            .map(|(_, counts)| counts[what as usize])
            .fold(0, u32::saturating_add)
    }

    /// Creations and OOM kills are dated by the Pod, so that a list does not report old ones as new.
    pub(super) fn note(&mut self, old: Option<&Pod>, new: Option<&Pod>, now: i64) {
        self.0.retain(|bucket, _| *bucket >= oldest_bucket(now));
        let mut add = |what: PodEvent, at: i64, times: u32| {
            let bucket = at.min(now).div_euclid(BUCKET_SECONDS);
            if times > 0 && bucket >= oldest_bucket(now) {
                let count = &mut self.0.entry(bucket).or_default()[what as usize];
                *count = count.saturating_add(times);
            }
        };
        let same = old.filter(|old| new.is_some_and(|new| new.uid == old.uid));
        add(PodEvent::Deleted, now, u32::from(old.is_some() && same.is_none()));
        let Some(new) = new else { return };
        add(PodEvent::Created, new.created, u32::from(same.is_none()));
        add(PodEvent::Restarted, now, same.map_or(0, |old| new.restarts.saturating_sub(old.restarts)));
        if let Some(at) = new.last_oom_kill.filter(|at| Some(*at) > same.and_then(|old| old.last_oom_kill)) {
            add(PodEvent::OomKilled, at, 1);
        }
    }
}
