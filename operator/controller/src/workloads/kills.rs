//! Notices when a Pod whose memory was shrunk is killed by its node, or evicted.

use std::collections::HashMap;

use k8s_openapi::api::core::v1 as core;
use tidemark_cluster::events::{Note, Subject};
use tidemark_cluster::slim::{Name, Pod};
use tidemark_features::is_recent;
use tidemark_policy::sizing::{KillFacts, is_kill_by_node};

use super::pods::NamespaceRound;

/// For this long a measurement of memory bears on a kill, and a Pod that has gone is remembered.
const LATELY_SECONDS: i64 = 600;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum KillCause {
    OutOfMemory,
    Eviction,
}

#[derive(Debug)]
pub struct Kill {
    pub workload: String,
    /// In Unix seconds.
    pub at: i64,
    pod: Name,
    uid: Box<str>,
    cause: KillCause,
}

impl Kill {
    pub fn event(&self, namespace: &str) -> (Subject, Note) {
        let what = match self.cause {
            KillCause::OutOfMemory => {
                "was killed for lack of memory, and its own limit does not explain that"
            }
            KillCause::Eviction => "was evicted",
        };
        let message =
            format!("this shrunk Pod {what}, so {} keeps its declared memory for a week", self.workload);
        (
            Subject::new::<core::Pod>(Some(namespace), &self.pod, Some(&self.uid)),
            Note::warning("MemoryHeld", message),
        )
    }
}

#[derive(Clone, Copy)]
struct RecentPeak {
    bytes: f64,
    at: i64,
}

struct WatchedPod {
    name: Name,
    workload: String,
    seen: i64,
    /// By the name of the container.
    memory: HashMap<String, RecentPeak>,
    /// The time of the newest kill or eviction that has been judged. Later, the facts would be others.
    judged: Option<i64>,
}

impl WatchedPod {
    fn is_killed_by_node(&self, round: &NamespaceRound, pod: &Pod, killed_at: i64) -> bool {
        let Some(killed) = &pod.oom_killed else { return false };
        let container = pod.shape.spec.containers.iter().find(|container| container.name == **killed);
        let limit = container.and_then(|container| container.resources.limits.memory);
        // An earlier leader has judged an old kill, with measurements that this one lacks.
        if limit.is_some() && !is_recent(killed_at, round.now, LATELY_SECONDS) {
            return false;
        }
        let node = pod.node.as_ref().and_then(|node| round.nodes.get(node));
        is_kill_by_node(&KillFacts {
            limit: limit.map(|limit| limit.to_f64()),
            used: self.memory.get(&**killed).map(|peak| peak.bytes),
            node_was_short: node.and_then(|node| node.was_short_of_memory(round.now, LATELY_SECONDS)),
        })
    }

    fn note_memory(&mut self, round: &NamespaceRound) {
        for (container, used) in round.usage_of(&self.name).into_iter().flatten() {
            let measured = RecentPeak { bytes: used.memory, at: round.now };
            let peak = self.memory.entry(container.clone()).or_insert(measured);
            if measured.bytes >= peak.bytes || !is_recent(peak.at, round.now, LATELY_SECONDS) {
                *peak = measured;
            }
        }
    }

    /// Returns whether `at` is later than all that was judged before.
    fn is_news(&mut self, at: i64) -> bool {
        let is_news = Some(at) > self.judged;
        self.judged = self.judged.max(Some(at));
        is_news
    }

    fn kill(&self, uid: &str, at: i64, cause: KillCause) -> Kill {
        Kill { workload: self.workload.clone(), at, pod: self.name.clone(), uid: uid.into(), cause }
    }
}

fn has_shrunk_memory(pod: &Pod) -> bool {
    let mut containers = pod.shape.spec.containers.iter().zip(&pod.shape.original.containers);
    containers
        .any(|(present, declared)| present.resources.requests.memory < declared.resources.requests.memory)
}

/// One namespace's Pods with shrunk memory, by UID.
#[derive(Default)]
pub struct KillWatch(HashMap<Box<str>, WatchedPod>);

impl KillWatch {
    pub fn new_kills(&mut self, round: &NamespaceRound) -> Vec<Kill> {
        let mut kills = Vec::new();
        for (name, pod) in round.namespace.pods.iter().filter(|(_, pod)| has_shrunk_memory(pod)) {
            let watched = self.0.entry(pod.uid.clone()).or_insert_with(|| WatchedPod {
                name: name.clone(),
                workload: round.workload_of(name, pod),
                seen: round.now,
                memory: HashMap::new(),
                judged: None,
            });
            watched.seen = round.now;
            watched.note_memory(round);
            if let Some(at) = pod.last_oom_kill
                && watched.is_news(at)
                && watched.is_killed_by_node(round, pod, at)
            {
                kills.push(watched.kill(&pod.uid, at, KillCause::OutOfMemory));
            }
            if let Some(at) = pod.evicted_at {
                kills.push(watched.kill(&pod.uid, at, KillCause::Eviction));
            }
        }
        if self.0.is_empty() {
            return kills;
        }
        // A Pod that Tidemark has evicted may be gone already.
        for eviction in round.evictions.iter().filter(|eviction| eviction.enforced) {
            if let Some(watched) = self.0.get_mut(eviction.uid.as_str())
                && watched.is_news(eviction.at)
            {
                kills.push(watched.kill(&eviction.uid, eviction.at, KillCause::Eviction));
            }
        }
        self.0.retain(|_, watched| is_recent(watched.seen, round.now, LATELY_SECONDS));
        kills
    }
}
