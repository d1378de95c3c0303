//! Keeps each workload's peaks and profile in the state, where every replica's Pod webhook finds them.
//!
//! A section is replaced as a whole, so these two have one writer: the sampler, through this module.

mod kills;
mod open_slot;
mod pods;

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use tidemark_cluster::events::{Note, Subject};
use tidemark_cluster::index::Namespace;
use tidemark_cluster::slim::Name;
use tidemark_cluster::watch::SharedIndex;
use tidemark_features::Slot;
use tidemark_policy::peaks::Peaks;
use tidemark_policy::sizing::Profiles;
use tidemark_state::Snapshot;
use tidemark_state::sections::{NamespaceSection, NamespaceSections, SectionUpdate};

use self::kills::{Kill, KillWatch};
use self::open_slot::OpenWorkload;
use self::pods::{NamespaceRound, WorkloadPods};
use crate::nodes::SharedNodeState;
use crate::usage::Measurement;

/// What a backfill has learned of one namespace's workloads.
#[derive(Clone, Debug, Default)]
pub struct WorkloadRecords {
    /// The UID of the namespace.
    pub uid: String,
    pub peaks: Peaks,
    pub profiles: Profiles,
}

/// All that a round depends on, beside the rounds before it.
pub struct LearningInputs<'a> {
    pub index: &'a SharedIndex,
    pub nodes: &'a SharedNodeState,
    pub snapshot: &'a Snapshot,
    pub measurement: Option<&'a Measurement>,
    pub now: i64,
}

#[derive(Default)]
pub struct LearningOutcome {
    pub updates: Vec<SectionUpdate>,
    pub notes: Vec<(Subject, Note)>,
}

/// What the leader keeps of a namespace between rounds. A failover loses it, and so up to one slot.
struct NamespaceLearner {
    uid: String,
    slot: Slot,
    open: BTreeMap<String, OpenWorkload>,
    kills: KillWatch,
}

impl NamespaceLearner {
    fn new(uid: &str, slot: Slot) -> Self {
        Self { uid: uid.into(), slot, open: BTreeMap::new(), kills: KillWatch::default() }
    }

    /// Gives the open slot to the profiles, and opens `next`.
    fn close_slot(&mut self, next: Slot, profiles: &mut Profiles) {
        let open = std::mem::take(&mut self.open);
        // After the clock has stepped back, the open slot lies in the future.
        if self.slot < next {
            for (workload, open) in open {
                profiles.observe(&workload, self.slot, &open.sample());
            }
        }
        profiles.expire(next);
        self.slot = next;
    }

    /// Returns the sections after this round, and the kills that have begun a hold on memory.
    fn learn(
        &mut self,
        round: &NamespaceRound,
        known: &NamespaceSections,
        history: Option<WorkloadRecords>,
    ) -> ([NamespaceSection; 2], Vec<Kill>) {
        let slot = Slot::containing(round.now * 1000);
        let workloads = WorkloadPods::all(round);
        let mut peaks = Peaks::clone(&known.peaks);
        let mut profiles = known.profiles.clone();

        let has_history = history.is_some();
        if let Some(history) = history {
            peaks.merge(history.peaks);
            Arc::make_mut(&mut profiles).merge(history.profiles);
        }
        let slot_has_ended = slot != self.slot;
        if slot_has_ended {
            self.close_slot(slot, Arc::make_mut(&mut profiles));
        }

        peaks.expire(round.now);
        for (workload, pods) in workloads.iter().filter(|(_, pods)| !pods.measured.is_empty()) {
            self.open.entry(workload.clone()).or_default().add(pods, round.now);
            for (container, used) in pods.measured.iter().flat_map(|pod| pod.containers) {
                peaks.note(workload, container, *used, round.now);
            }
        }
        if has_history || slot_has_ended {
            self.bring_up_to_date(Arc::make_mut(&mut profiles), &workloads);
        }

        let mut kills = self.kills.new_kills(round);
        kills.retain(|kill| Arc::make_mut(&mut profiles).hold_memory(&kill.workload, kill.at, round.now));
        ([NamespaceSection::Peaks(Arc::new(peaks)), NamespaceSection::Profiles(profiles)], kills)
    }

    /// Notes what each workload declares now, and whose usage is known although it has no new sample.
    fn bring_up_to_date(&self, profiles: &mut Profiles, workloads: &BTreeMap<String, WorkloadPods>) {
        for (workload, profile) in &mut profiles.0 {
            let open = self.open.get(workload);
            if let Some(open) = open {
                profile.observe_specs(&open.sample());
            }
            if open.is_some() || !workloads.get(workload).is_some_and(|pods| pods.is_running) {
                profile.known_until = self.slot;
            }
        }
    }
}

fn uid_of(namespace: &Namespace) -> Option<&str> {
    namespace.meta.as_ref().map(|meta| meta.uid.as_str())
}

/// It lasts for one term of leadership.
#[derive(Default)]
pub struct WorkloadLearner {
    namespaces: HashMap<Name, NamespaceLearner>,
    /// What the backfill has learned, until the next round merges it.
    history: HashMap<Name, WorkloadRecords>,
}

impl WorkloadLearner {
    pub fn add_history(&mut self, history: HashMap<Name, WorkloadRecords>) {
        self.history = history;
    }

    /// Takes in one measurement of the cluster, or the lack of one.
    pub fn learn(&mut self, inputs: &LearningInputs) -> LearningOutcome {
        let mut outcome = LearningOutcome::default();
        let mut earlier = std::mem::take(&mut self.namespaces);
        let mut history = std::mem::take(&mut self.history);
        let names: Vec<Name> = inputs.index.read().namespaces().keys().cloned().collect();
        for name in names {
            let index = inputs.index.read();
            let Some(namespace) = index.namespace(&name) else { continue };
            let Some(uid) = uid_of(namespace) else { continue };
            let Some(known) = inputs.snapshot.sections(&name, uid) else { continue };
            let nodes = inputs.nodes.measurements.lock();
            let round = NamespaceRound {
                index: &index,
                name: &name,
                namespace,
                nodes: &nodes,
                evictions: &inputs.snapshot.cluster.evictions,
                measurement: inputs.measurement,
                now: inputs.now,
            };
            let learner = earlier.remove(&name).filter(|learner| learner.uid == uid);
            let mut learner =
                learner.unwrap_or_else(|| NamespaceLearner::new(uid, Slot::containing(inputs.now * 1000)));
            let own_history = history.remove(&name).filter(|history| history.uid == uid);
            let (sections, kills) = learner.learn(&round, known, own_history);

            outcome.updates.extend(sections.map(|section| SectionUpdate::Namespace(name.clone(), section)));
            if index.policy_for(&name).is_some_and(|policy| policy.sizes_workloads()) {
                outcome.notes.extend(kills.iter().map(|kill| kill.event(&name)));
            }
            self.namespaces.insert(name, learner);
        }
        outcome
    }
}

#[cfg(test)]
mod tests;
