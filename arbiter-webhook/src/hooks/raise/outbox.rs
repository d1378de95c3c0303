//! Writes what admission has to tell the leader into a QuotaForecast, one write at a time for each namespace.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::time::Duration;

use kube::api::{Patch, PatchParams};
use kube::{Api, Client};
use parking_lot::Mutex;
use serde::Serialize;
use serde_json::json;
use tidemark_cluster::crd::{QuotaForecast, RaiseRequest, RefusedPod};
use tidemark_cluster::names::TIDEMARK;

/// A request that is not written by then has no Pod left that waits for it.
const TIMEOUT: Duration = Duration::from_secs(5);

/// A JSON merge patch of the status, in which `None` removes an entry.
#[derive(Clone, Debug, Default, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct StatusChanges {
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub raise_requests: BTreeMap<String, Option<RaiseRequest>>,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub refused_pods: BTreeMap<String, Option<RefusedPod>>,
}

impl StatusChanges {
    fn is_empty(&self) -> bool {
        self.raise_requests.is_empty() && self.refused_pods.is_empty()
    }
}

#[derive(Clone)]
pub struct Outboxes {
    client: Client,
    /// A namespace has an entry for as long as a task is writing for it.
    waiting: Arc<Mutex<HashMap<String, StatusChanges>>>,
}

impl Outboxes {
    pub fn new(client: Client) -> Self {
        Self { client, waiting: Arc::default() }
    }

    pub fn send(&self, namespace: &str, changes: StatusChanges) {
        if changes.is_empty() {
            return;
        }
        let mut waiting = self.waiting.lock();
        if !waiting.contains_key(namespace) {
            tokio::spawn(self.clone().drain(namespace.to_owned()));
        }
        let outbox = waiting.entry(namespace.into()).or_default();
        outbox.raise_requests.extend(changes.raise_requests);
        outbox.refused_pods.extend(changes.refused_pods);
    }

    fn take(&self, namespace: &str) -> Option<StatusChanges> {
        let mut waiting = self.waiting.lock();
        let changes = std::mem::take(waiting.get_mut(namespace)?);
        if changes.is_empty() {
            waiting.remove(namespace);
            return None;
        }
        Some(changes)
    }

    async fn drain(self, namespace: String) {
        let api = Api::<QuotaForecast>::namespaced(self.client.clone(), &namespace);
        let parameters =
            PatchParams { field_manager: Some(format!("{TIDEMARK}-admission")), ..Default::default() };
        while let Some(changes) = self.take(&namespace) {
            let patch = Patch::Merge(json!({"status": changes}));
            let failure = match tokio::time::timeout(TIMEOUT, api.patch_status(TIDEMARK, &parameters, &patch))
                .await
            {
                Ok(Ok(written)) => {
                    let has_requests = written.status.is_some_and(|status| !status.raise_requests.is_empty());
                    if has_requests || changes.raise_requests.is_empty() {
                        continue;
                    }
                    "the QuotaForecast CRD is of an earlier release; apply the output of `tidemark crds`"
                        .into()
                }
                Ok(Err(error)) => tidemark_cluster::describe(&error),
                Err(_) => "the API server did not answer in time".to_owned(),
            };
            tracing::warn!(namespace, "asking for a raise: {failure}");
        }
    }
}
