//! Tells of each verdict on a quota edit, off the path of the admission.

use std::time::Duration;

use crate::context::WebhookContext;
use tidemark_cluster::crd::{EditOutcome, EditStatus, QuotaForecast};
use tidemark_cluster::edits;
use tidemark_cluster::events::{Note, Subject};
use tidemark_cluster::names::TIDEMARK;
use tidemark_plumbing::supervisor::while_waiting;
use tidemark_state::audit::AuditEntry;
use tokio::sync::mpsc;

use crate::Metrics;

/// Past this many waiting verdicts, further ones reach only the audit log.
const QUEUE: usize = 1024;
const TIMEOUT: Duration = Duration::from_secs(10);

pub struct Recorder {
    context: WebhookContext,
    metrics: Metrics,
    queue: mpsc::Sender<(String, EditOutcome, EditStatus)>,
}

impl Recorder {
    pub fn spawn(context: WebhookContext, metrics: Metrics) -> Self {
        for outcome in EditOutcome::ALL.into_iter().filter(|outcome| *outcome != EditOutcome::Reverted) {
            metrics.quota_edits.get_or_create_owned(&[("outcome", outcome.key())]);
        }
        let (queue, mut waiting) = mpsc::channel::<(String, _, _)>(QUEUE);
        let shared = context.clone();
        tokio::spawn(context.state.supervisor().supervise("edit verdicts", async move {
            while let Some((namespace, outcome, edit)) = while_waiting(waiting.recv()).await {
                while_waiting(publish(&shared, &namespace, outcome, edit)).await;
            }
        }));
        Self { context, metrics, queue }
    }

    /// `why` is what the editor gave as a reason.
    pub fn record(&self, namespace: &str, outcome: EditOutcome, edit: EditStatus, why: Option<&String>) {
        self.metrics.quota_edits.get_or_create(&[("outcome", outcome.key())]).inc();
        let detail =
            why.map_or_else(|| edit.message.clone(), |why| format!("{}. Reason given: {why}", edit.message));
        self.context.state.audit(AuditEntry::new(namespace, &edit.editor, &outcome.reason(), &detail));
        self.queue.try_send((namespace.into(), outcome, edit)).ok();
    }
}

async fn publish(context: &WebhookContext, namespace: &str, outcome: EditOutcome, edit: EditStatus) {
    let uid = context.index.read().namespace(namespace).and_then(|it| Some(it.forecast()?.uid.clone()));
    let tell = |note| {
        context.events.publish(Subject::new::<QuotaForecast>(Some(namespace), TIDEMARK, uid.as_deref()), note)
    };
    let warning = !matches!(outcome, EditOutcome::Accepted | EditOutcome::Released);
    tell(Note { warning, reason: outcome.reason(), message: format!("{}: {}", edit.editor, edit.message) });
    match tokio::time::timeout(TIMEOUT, edits::record(&context.client, namespace, outcome, edit)).await {
        Ok(Ok(edit)) if edit.is_contesting() => tell(Note::warning("QuotaContested", edit.contest())),
        Ok(Ok(_)) => {}
        Ok(Err(error)) => {
            tracing::warn!(namespace, "recording an edit: {}", tidemark_cluster::describe(&error))
        }
        Err(_) => tracing::warn!(namespace, "recording an edit: no answer in time"),
    }
}
