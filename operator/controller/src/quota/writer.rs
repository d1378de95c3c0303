//! Carries out a plan. Quotas and statuses go in separate lanes, so that a thousand statuses never
//! hold up one raise, and a namespace whose writes fail holds up no other.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use crate::edits;
use tidemark_cluster::crd::{EditOutcome, EditStatus, ResourceAmounts};
use tidemark_cluster::crd::{Mode, QuotaForecast, QuotaForecastStatus};
use tidemark_cluster::events::{Note, Subject};
use tidemark_cluster::names::TIDEMARK;
use tidemark_cluster::slim::{Name, Owner};
use tidemark_features::PerResource;
use tidemark_policy::pod::Stated;
use tidemark_predictor::audit::Record;
use tokio::sync::Semaphore;
use tokio::task::JoinSet;
use tokio::time::Instant;

use super::steps::Step;
use super::wake::{Alarms, wake};
use super::{Plan, Planned, forecast};
use crate::Context;

const QUOTA_WRITERS: usize = 16;
const STATUS_WRITERS: usize = 4;
/// Across all namespaces, for statuses in which only figures have changed.
const QUIET_STATUSES_PER_SECOND: u32 = 20;
/// How long the index may take to show a write, before that is made again.
const ECHO: Duration = Duration::from_secs(2);
const FIRST_RETRY: Duration = Duration::from_millis(500);
const LONGEST_RETRY: Duration = Duration::from_secs(15);

/// One namespace's place in a lane.
#[derive(Default)]
struct Lane {
    busy: bool,
    /// Why the last try failed, when to try again, and the wait that led there.
    failure: Option<(String, Instant, Duration)>,
}

impl Lane {
    fn is_free(&self, now: Instant) -> bool {
        !self.busy && self.failure.as_ref().is_none_or(|(_, retry, _)| *retry <= now)
    }

    fn finish(&mut self, namespace: &str, result: Result<(), String>) {
        let before = self.failure.take();
        self.busy = false;
        if let Err(error) = result {
            if before.as_ref().is_none_or(|(said, ..)| *said != error) {
                tracing::warn!(namespace, "{error}");
            }
            let wait = before.map_or(FIRST_RETRY, |(.., wait)| (2 * wait).min(LONGEST_RETRY));
            self.failure = Some((error, Instant::now() + wait, wait));
        }
    }
}

#[derive(Default)]
struct Desk {
    uid: String,
    quota: Lane,
    status: Lane,
    alarms: Alarms,
    taken: Option<(Vec<Step>, Instant)>,
    published: Option<(Arc<QuotaForecastStatus>, Instant)>,
}

enum Done {
    Steps(Result<(), String>),
    Status(Result<Option<Arc<QuotaForecastStatus>>, String>),
}

/// Dropping it abandons the writes in flight.
pub struct Writer {
    hand: Hand,
    desks: HashMap<Name, Desk>,
    tasks: JoinSet<(Name, Done)>,
    turns: [Arc<Semaphore>; 2],
}

impl Writer {
    pub fn new(context: Context, term: u64) -> Self {
        let turns = [QUOTA_WRITERS, STATUS_WRITERS].map(|writers| Arc::new(Semaphore::new(writers)));
        Self { hand: Hand { context, term }, desks: HashMap::new(), tasks: JoinSet::new(), turns }
    }

    pub fn failures(&self) -> HashMap<Name, String> {
        let failure =
            |(name, desk): (&Name, &Desk)| Some((name.clone(), desk.quota.failure.as_ref()?.0.clone()));
        self.desks.iter().filter_map(failure).collect()
    }

    /// Returns when a write has ended.
    pub async fn progress(&mut self) {
        match self.tasks.join_next().await {
            Some(ended) => self.record(ended),
            None => std::future::pending().await,
        }
    }

    fn record(&mut self, ended: Result<(Name, Done), tokio::task::JoinError>) {
        let (name, done) = ended.unwrap_or_else(|error| std::panic::resume_unwind(error.into_panic()));
        let Some(desk) = self.desks.get_mut(&name) else { return };
        match done {
            Done::Steps(result) => desk.quota.finish(&name, result),
            Done::Status(result) => {
                let published = result.map(|status| desk.published = status.map(|it| (it, Instant::now())));
                desk.status.finish(&name, published);
            }
        }
    }

    pub fn follow(&mut self, plan: &Plan) {
        while let Some(ended) = self.tasks.try_join_next() {
            self.record(ended);
        }
        let now = Instant::now();
        let quiet =
            Duration::from_secs(1) * (plan.namespaces.len() as u32 / QUIET_STATUSES_PER_SECOND).max(1);
        self.desks
            .retain(|name, desk| plan.namespaces.get(name).is_some_and(|planned| planned.uid == desk.uid));
        for (name, planned) in &plan.namespaces {
            let desk = self
                .desks
                .entry(name.clone())
                .or_insert_with(|| Desk { uid: planned.uid.clone(), ..Desk::default() });
            let enforced = planned.mode == Mode::Enforce && planned.lines != PerResource::default();
            let waiting = if enforced { &planned.census.waiting[..] } else { &[] };
            desk.alarms.watch(waiting, now);
            if desk.quota.is_free(now) {
                let echoing =
                    |(steps, at): &(Vec<Step>, Instant)| *steps == planned.steps && now < *at + ECHO;
                let has_steps = !planned.steps.is_empty() && !desk.taken.as_ref().is_some_and(echoing);
                let woken = desk.alarms.ring(waiting, now);
                if has_steps {
                    desk.taken = Some((planned.steps.clone(), now));
                }
                if has_steps || !woken.is_empty() {
                    desk.quota.busy = true;
                    let (hand, name, turns) = (self.hand.clone(), name.clone(), self.turns[0].clone());
                    self.tasks.spawn(async move {
                        let _turn = turns.acquire().await;
                        (name.clone(), Done::Steps(Box::pin(hand.act(&name, has_steps, &woken)).await))
                    });
                } else if planned.steps.is_empty() {
                    desk.quota.failure = None;
                }
            }
            if desk.status.is_free(now) && is_due(planned, desk.published.as_ref(), quiet) {
                desk.status.busy = true;
                let (hand, name, turns) = (self.hand.clone(), name.clone(), self.turns[1].clone());
                let before = desk.published.as_ref().map(|(status, _)| status.clone());
                self.tasks.spawn(async move {
                    let _turn = turns.acquire().await;
                    (name.clone(), Done::Status(Box::pin(hand.publish(&name, before)).await))
                });
            }
        }
    }
}

fn live(planned: &Planned) -> Option<&Arc<QuotaForecastStatus>> {
    planned.forecast.as_ref()?.status.as_ref()
}

fn is_due(
    planned: &Planned,
    published: Option<&(Arc<QuotaForecastStatus>, Instant)>,
    quiet: Duration,
) -> bool {
    let Some(status) = &planned.status else { return false };
    let shown = || live(planned).is_some_and(|live| forecast::shows(live, status));
    match published {
        None => !shown(),
        Some((last, at)) if last == status => at.elapsed() > ECHO && !shown(),
        Some((last, at)) => at.elapsed() > quiet || forecast::is_news(last, status),
    }
}

/// Does the writing. A task that waited for its turn acts on the newest plan, not on the one it began with.
/// Its futures are large, so each is boxed, and takes no room while thousands wait.
#[derive(Clone)]
struct Hand {
    context: Context,
    term: u64,
}

impl Hand {
    /// A copy, so that a slow write does not keep a whole old plan alive.
    fn planned(&self, namespace: &str) -> Option<Planned> {
        self.context.plan.borrow().namespaces.get(namespace).cloned()
    }

    async fn write<T>(
        &self,
        what: &str,
        request: impl Future<Output = kube::Result<T>>,
    ) -> Result<T, String> {
        let result = self.context.leadership.fenced(self.term, request).await;
        let result = result
            .map_err(|lost| lost.to_string())
            .and_then(|it| it.map_err(|e| tidemark_cluster::describe(&e)));
        result.map_err(|error| {
            self.context.counters.failed_writes.inc();
            format!("{what}: {error}")
        })
    }

    async fn act(&self, namespace: &str, has_steps: bool, woken: &[Owner]) -> Result<(), String> {
        let (client, Some(planned)) = (&self.context.client, &self.planned(namespace)) else { return Ok(()) };
        let mut notes = Vec::new();
        let acted = async {
            for step in planned.steps.iter().filter(|_| has_steps) {
                let what = match step {
                    Step::Defaults(_) => "writing the LimitRange tidemark".into(),
                    Step::Write { name, .. } | Step::Delete { name, .. } => {
                        format!("writing the ResourceQuota {name}")
                    }
                    Step::DropForecast => "deleting the QuotaForecast".into(),
                };
                match (self.write(&what, step.take(client, namespace)).await?, step) {
                    (true, Step::Write { note, seen, .. }) => {
                        self.context.counters.quota_writes.inc();
                        if let Some(note) = note.as_ref().filter(|note| note.reason == "QuotaRolledBack") {
                            let requested =
                                seen.as_ref().map(|quota| quota.hard.requests()).unwrap_or_default();
                            self.record_revert(namespace, planned, requested, &note.message).await;
                        }
                        notes.extend(note.clone());
                    }
                    (true, Step::Delete { name, .. }) => {
                        notes.push(Note::normal(
                            "QuotaDeleted",
                            format!("deleted the ResourceQuota {name}, which no policy asks for"),
                        ));
                    }
                    (false, Step::Write { .. }) => break,
                    _ => {}
                }
            }
            for workload in woken {
                let woke =
                    self.write(&format!("waking {workload}"), wake(client, namespace, workload)).await?;
                self.context.counters.wakes.inc_by(woke.into());
            }
            Ok(())
        };
        let result = acted.await;
        for note in &notes {
            self.context.counters.rollbacks.inc_by((note.reason == "QuotaRolledBack").into());
            self.context.predictor.audit(Record::new(namespace, TIDEMARK, &note.reason, &note.message));
        }
        if planned.status.is_some() && !notes.is_empty() {
            self.tell(namespace, &self.forecast_uid(namespace, planned).await?, notes);
        }
        result
    }

    async fn record_revert(&self, namespace: &str, planned: &Planned, requested: Stated, message: &str) {
        let edit = EditStatus {
            editor: "an editor that the webhook did not see".into(),
            requested: ResourceAmounts::new(requested),
            kept: ResourceAmounts::new(Stated::from_fn(|r| Some(planned.lines[r]?.quota))),
            safe_limit: ResourceAmounts::new(Stated::from_fn(|r| planned.lines[r]?.safe_limit)),
            message: message.into(),
            ..EditStatus::default()
        };
        let recorded = edits::record(&self.context, namespace, EditOutcome::Reverted, edit);
        if let Err(error) = self.write("recording a rollback", recorded).await {
            tracing::warn!(namespace, "{error}");
        }
    }

    async fn publish(
        &self,
        namespace: &str,
        before: Option<Arc<QuotaForecastStatus>>,
    ) -> Result<Option<Arc<QuotaForecastStatus>>, String> {
        let Some(planned) = &self.planned(namespace) else { return Ok(None) };
        let Some(status) = &planned.status else { return Ok(None) };
        let uid = self.forecast_uid(namespace, planned).await?;
        self.write("writing the QuotaForecast", forecast::publish(&self.context.client, namespace, status))
            .await?;
        self.tell(
            namespace,
            &uid,
            forecast::notes(before.as_ref().or(live(planned)).map(|it| &**it), status),
        );
        Ok(Some(status.clone()))
    }

    async fn forecast_uid(&self, namespace: &str, planned: &Planned) -> Result<String, String> {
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
