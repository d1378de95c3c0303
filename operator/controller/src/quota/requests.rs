//! The requests to the API server that carry out one namespace's plan.

use std::sync::Arc;

use tidemark_cluster::crd::{EditOutcome, EditStatus, QuotaForecast, QuotaForecastStatus, ResourceAmounts};
use tidemark_cluster::events::{Note, Subject};
use tidemark_cluster::names::TIDEMARK;
use tidemark_cluster::slim::{Owner, Quota};
use tidemark_policy::pod::Stated;
use tidemark_state::audit::AuditEntry;

use super::forecast;
use super::plan::NamespacePlan;
use super::steps::{ChangeKind, Step};
use super::wake::wake;
use crate::context::Context;
use tidemark_cluster::edits;

#[derive(Clone, Debug, PartialEq, thiserror::Error)]
#[error("{action}: {cause}")]
pub struct WriteError {
    action: String,
    cause: String,
}

/// Writes in one term of leadership. A task that waited for its turn acts on the newest plan, not on the
/// one that it began with.
#[derive(Clone)]
pub struct FencedClient {
    pub context: Context,
    pub term: u64,
}

impl FencedClient {
    /// Returns a copy, so that a slow write does not keep a whole old plan alive.
    fn planned(&self, namespace: &str) -> Option<NamespacePlan> {
        self.context.plan.borrow().namespaces.get(namespace).cloned()
    }

    async fn write<T>(
        &self,
        action: &str,
        request: impl Future<Output = kube::Result<T>>,
    ) -> Result<T, WriteError> {
        let cause = match self.context.leadership.write(self.term, request).await {
            Ok(Ok(value)) => return Ok(value),
            Ok(Err(error)) => tidemark_cluster::describe(&error),
            Err(lost) => lost.to_string(),
        };
        self.context.counters.failed_writes.inc();
        Err(WriteError { action: action.into(), cause })
    }

    /// Takes the plan's steps if `with_steps`, wakes the workloads, and tells of what was done.
    pub async fn act(&self, namespace: &str, with_steps: bool, woken: &[Owner]) -> Result<(), WriteError> {
        let Some(planned) = &self.planned(namespace) else { return Ok(()) };
        let mut notes = Vec::new();
        let mut result = Ok(());
        if with_steps {
            result = self.take_steps(namespace, planned, &mut notes).await;
        }
        if result.is_ok() {
            result = self.wake_all(namespace, woken).await;
        }
        for note in &notes {
            self.context.state.audit(AuditEntry::new(namespace, TIDEMARK, &note.reason, &note.message));
        }
        if planned.status.is_some() && !notes.is_empty() {
            self.tell(namespace, &self.forecast_uid(namespace, planned).await?, notes);
        }
        result
    }

    async fn take_steps(
        &self,
        namespace: &str,
        planned: &NamespacePlan,
        notes: &mut Vec<Note>,
    ) -> Result<(), WriteError> {
        for step in &planned.steps {
            let action = match step {
                Step::Defaults(_) => "writing the LimitRange tidemark".into(),
                Step::Write { name, .. } | Step::Delete { name, .. } => {
                    format!("writing the ResourceQuota {name}")
                }
                Step::DropForecast => "deleting the QuotaForecast".into(),
            };
            let taken = self.write(&action, step.take(&self.context.client, namespace)).await?;
            match step {
                Step::Write { .. } if !taken => break,
                Step::Write { change, seen, .. } => {
                    self.context.counters.quota_writes.inc();
                    let Some(change) = change else { continue };
                    if change.kind == ChangeKind::RolledBack {
                        self.record_revert(namespace, planned, seen.as_deref(), &change.message).await;
                    }
                    notes.push(change.note());
                }
                Step::Delete { name, .. } if taken => {
                    let message = format!("deleted the ResourceQuota {name}, which no policy asks for");
                    notes.push(Note::normal("QuotaDeleted", message));
                }
                _ => {}
            }
        }
        Ok(())
    }

    async fn wake_all(&self, namespace: &str, workloads: &[Owner]) -> Result<(), WriteError> {
        for workload in workloads {
            if self
                .write(&format!("waking {workload}"), wake(&self.context.client, namespace, workload))
                .await?
            {
                self.context.counters.wakes.inc();
            }
        }
        Ok(())
    }

    async fn record_revert(
        &self,
        namespace: &str,
        planned: &NamespacePlan,
        edited: Option<&Quota>,
        message: &str,
    ) {
        self.context.counters.rollbacks.inc();
        let decisions = &planned.decisions;
        let edit = EditStatus {
            editor: "an editor that the webhook did not see".into(),
            requested: ResourceAmounts::new(edited.map(|quota| quota.hard.requests()).unwrap_or_default()),
            kept: ResourceAmounts::new(Stated::from_fn(|resource| Some(decisions[resource].as_ref()?.quota))),
            safe_limit: ResourceAmounts::new(Stated::from_fn(|resource| {
                decisions[resource].as_ref()?.safe_limit
            })),
            message: message.into(),
            ..EditStatus::default()
        };
        let recorded = edits::record(&self.context.client, namespace, EditOutcome::Reverted, edit);
        if let Err(error) = self.write("recording a rollback", recorded).await {
            tracing::warn!(namespace, "{error}");
        }
    }

    /// Writes the newest status, and returns it. `before` is the one that was last published.
    pub async fn publish(
        &self,
        namespace: &str,
        before: Option<Arc<QuotaForecastStatus>>,
    ) -> Result<Option<Arc<QuotaForecastStatus>>, WriteError> {
        let Some(planned) = &self.planned(namespace) else { return Ok(None) };
        let Some(status) = &planned.status else { return Ok(None) };
        let uid = self.forecast_uid(namespace, planned).await?;
        self.write("writing the QuotaForecast", forecast::publish(&self.context.client, namespace, status))
            .await?;
        let before = before.as_deref().or(planned.live_status());
        self.tell(namespace, &uid, forecast::notes(before, status));
        Ok(Some(status.clone()))
    }

    async fn forecast_uid(&self, namespace: &str, planned: &NamespacePlan) -> Result<String, WriteError> {
        match &planned.forecast {
            Some(forecast) => Ok(forecast.uid.clone()),
            None => {
                self.write("making the QuotaForecast", forecast::ensure(&self.context.client, namespace))
                    .await
            }
        }
    }

    /// `kubectl describe` shows no Events for a ResourceQuota, so they go to the QuotaForecast.
    fn tell(&self, namespace: &str, uid: &str, notes: Vec<Note>) {
        for note in notes {
            self.context
                .events
                .publish(Subject::new::<QuotaForecast>(Some(namespace), TIDEMARK, Some(uid)), note);
        }
    }
}
