//! A copy of the state that learns a history while the state itself goes on with live samples.

use std::sync::Arc;

use tidemark_engine::{Engine, Tenant};
use tidemark_features::Slot;
use tidemark_history::History;

use crate::command::Command;
use crate::error::StateError;
use crate::state::{LearnedState, StateChanges};

#[derive(Debug)]
pub struct StateFork {
    state: LearnedState,
    changes: StateChanges,
    learned_slots: u32,
    /// The snapshot's count of replacements when the fork was taken.
    replacements: u64,
}

/// For how many slots a namespace's usage is known.
fn known_slots(tenant: &Tenant) -> i64 {
    tenant.resources.iter().map(|(_, resource)| resource.usage.windows().covered()).sum()
}

fn has_same_models(a: &Engine, b: &Engine) -> bool {
    let listed = |engine: &Engine| -> Vec<_> {
        engine.registry().infos().iter().map(|info| (info.id.clone(), info.spec, info.role)).collect()
    };
    listed(a) == listed(b)
}

impl StateFork {
    pub(crate) fn new(state: LearnedState, keeps_history: bool, replacements: u64) -> Self {
        let changes =
            StateChanges { journal: keeps_history.then(Default::default), ..StateChanges::default() };
        Self { state, changes, learned_slots: 0, replacements }
    }

    /// The newest slot with usage among the cluster's namespaces, if any of them has a day of it.
    pub fn newest_usage_if_warm(&self) -> Option<Slot> {
        let of_cluster = || self.state.engine.tenants().filter(|tenant| tenant.uid().is_some());
        let usage = || of_cluster().map(|tenant| tenant.resources.cpu.usage.windows());
        if !usage().any(|windows| windows.is_warm()) {
            return None;
        }
        usage().filter_map(|windows| windows.newest()).max()
    }

    /// Forgets the samples of the cluster's namespaces, on the fork alone, so that older ones can be learned.
    pub fn start_namespaces_afresh(&mut self) {
        let models = self.state.engine.registry().infos().len();
        let of_cluster = self.state.engine.tenants().filter(|tenant| tenant.uid().is_some());
        let blank: Vec<Tenant> = of_cluster
            .map(|tenant| Tenant {
                uid: tenant.uid.clone(),
                caps: tenant.caps,
                ..Tenant::new(tenant.name().clone(), models)
            })
            .collect();
        for tenant in blank {
            self.state.namespaces.remove(tenant.name());
            self.state.engine.insert(tenant);
        }
    }

    pub fn learn(&mut self, history: &History) {
        let names: Vec<Arc<str>> = history.namespaces().iter().map(|name| name.as_str().into()).collect();
        for row in history.rows() {
            let command = Command::Replay {
                rows: vec![(names[row.namespace].clone(), row.slot, row.reading)],
                last: false,
            };
            self.learned_slots += self.state.apply(&command, &mut self.changes).observed.accepted;
        }
    }

    pub(crate) fn obey(&mut self, order: &Command) {
        self.state.apply(order, &mut self.changes);
    }

    /// Gives `live` each namespace of which the fork knows more, and returns how many slots the fork learned.
    pub(crate) fn merge_into(
        self,
        live: &mut LearnedState,
        changes: &mut StateChanges,
        replacements: u64,
    ) -> Result<u32, StateError> {
        if replacements != self.replacements || !has_same_models(&self.state.engine, &live.engine) {
            return Err(StateError::ModelsChanged);
        }
        let mut journal = self.changes.journal.unwrap_or_default();
        let mut has_taken_any = false;
        for name in &self.changes.forecasts {
            let (Some(forked), Some(present)) = (self.state.engine.tenant(name), live.engine.tenant(name))
            else {
                continue;
            };
            if forked.uid().is_some_and(|uid| present.uid() != Some(uid))
                || known_slots(forked) < known_slots(present)
            {
                journal.rows.retain(|(_, namespace), _| namespace != name);
                continue;
            }
            let open = present.open.clone().filter(|open| Some(open.slot) > forked.closed);
            live.engine.insert(Tenant {
                uid: present.uid.clone(),
                caps: present.caps,
                open,
                ..forked.clone()
            });
            if let Some(sections) = self.state.namespaces.get(name) {
                let present = Arc::make_mut(live.namespaces.entry(name.clone()).or_default());
                let charts = Arc::make_mut(&mut present.charts);
                charts.cpu.take_hours_of(&sections.charts.cpu);
                charts.memory.take_hours_of(&sections.charts.memory);
            }
            has_taken_any = true;
        }
        if has_taken_any {
            live.engine.take_shared_models_of(&self.state.engine);
        }
        if let Some(unsaved) = &mut changes.journal {
            unsaved.append(journal);
        }
        changes.everything = true;
        live.sequence += 1;
        Ok(self.learned_slots)
    }
}
