//! Copies what the admin commands did to the audit log.

use std::time::Duration;

use tidemark_cluster::annotations::admin_actions;
use tidemark_cluster::names::ADMIN_ACTIONS;
use tidemark_plumbing::supervisor::rest;
use tidemark_state::audit::AuditEntry;

use crate::context::Context;

const INTERVAL: Duration = Duration::from_secs(1);

pub(crate) async fn run(context: Context) {
    let mut copied = None;
    loop {
        rest(INTERVAL).await;
        let annotation = context.index.read().own_annotation(ADMIN_ACTIONS).cloned();
        if context.writable().is_none() || annotation == copied {
            continue;
        }
        for action in annotation.iter().flat_map(|json| admin_actions::decode(json).unwrap_or_default()) {
            let entry = AuditEntry::new(&action.namespace, &action.actor, &action.action, &action.detail);
            let entry = entry.dated(action.unix_millis);
            let found = context.state.audit_entries(None, entry.id().saturating_add(1), 1);
            if found.first().is_none_or(|found| found.id() != entry.id()) {
                context.state.audit(entry);
            }
        }
        copied = annotation;
    }
}
