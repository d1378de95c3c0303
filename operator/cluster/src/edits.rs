//! Puts the verdict on an edit of a managed quota in the namespace's QuotaForecast.

use crate::crd::{EditOutcome, EditStatus, QuotaForecast};
use crate::names::TIDEMARK;
use kube::api::{Patch, PatchParams};
use kube::{Api, Client};
use serde_json::json;

/// The same edit within this time is a repeat.
const REPEAT_SECONDS: i64 = 3600;

/// Dates and counts `edit`, stores it, and returns it. Each outcome has its own field manager, so neither
/// the leader's status nor another outcome is touched.
pub async fn record(
    client: &Client,
    namespace: &str,
    outcome: EditOutcome,
    mut edit: EditStatus,
) -> kube::Result<EditStatus> {
    let api = Api::<QuotaForecast>::namespaced(client.clone(), namespace);
    let now = jiff::Timestamp::now();
    let last = api.get(TIDEMARK).await?.status.and_then(|mut status| status.edits.remove(outcome.key()));
    let repeated = last.filter(|last| {
        (&last.editor, &last.requested) == (&edit.editor, &edit.requested)
            && last.at().is_some_and(|at| now.as_second() - at.as_second() < REPEAT_SECONDS)
    });
    edit.count = repeated.map_or(1, |last| last.count.saturating_add(1));
    edit.time = crate::crd::rfc3339(now.as_second());
    let object = json!({"apiVersion": "tidemark.io/v1alpha1", "kind": "QuotaForecast", "status": {"edits": {outcome.key(): edit}}});
    let manager = PatchParams::apply(&format!("{TIDEMARK}-{}", outcome.key())).force();
    api.patch_status(TIDEMARK, &manager, &Patch::Apply(object)).await.map(|_| edit)
}
