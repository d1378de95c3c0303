//! Whether this replica should be ready, and whether it should lead.

use std::time::Instant;

use tidemark_cluster::lease::Fitness;

use crate::context::Context;

pub struct ReplicaHealth {
    context: Context,
    last_synced: Instant,
    /// What the log last said was wrong.
    complaint: Option<String>,
}

impl ReplicaHealth {
    pub fn new(context: Context) -> Self {
        Self { context, last_synced: Instant::now(), complaint: None }
    }

    /// Sets the readiness, and says how fit the replica is to lead. An index that is behind fails no
    /// liveness probe: a restart would not bring the API server back, and would cost the model.
    pub fn assess(&mut self) -> Fitness {
        let Context { index, state, service, .. } = &self.context;
        let is_synced = index.read().is_synced();
        if is_synced {
            self.last_synced = Instant::now();
        }
        let is_far_behind = self.last_synced.elapsed() > state.supervisor().stall_timeout();
        let behind =
            is_far_behind.then_some("a watch keeps failing, so this replica's view of the cluster is old");
        service.set_not_ready(behind);

        let complaint = service.why_not_alive().or(behind.map(String::from));
        if let Some(complaint) = complaint.as_ref().filter(|_| complaint != self.complaint) {
            tracing::error!("{complaint}");
        }
        self.complaint = complaint;
        if self.complaint.is_some() {
            Fitness::Unfit
        } else if !is_synced {
            Fitness::CatchingUp
        } else if !state.has_synced() {
            Fitness::WithoutModel
        } else {
            Fitness::Fit
        }
    }
}
