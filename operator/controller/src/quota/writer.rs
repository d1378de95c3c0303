//! Decides when each part of a plan is written. Quotas and statuses take turns apart, so that a thousand
//! statuses never hold up one raise, and a namespace whose writes fail holds up no other.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use tidemark_cluster::crd::{Mode, QuotaForecastStatus};
use tidemark_cluster::slim::Name;
use tidemark_plumbing::backoff::Backoff;
use tokio::sync::Semaphore;
use tokio::task::{JoinError, JoinSet};
use tokio::time::Instant;

use super::forecast;
use super::plan::{Delay, NamespacePlan, Plan, decided};
use super::requests::{FencedClient, WriteError};
use super::steps::Step;
use super::wake::WakeSchedule;
use crate::context::Context;

const QUOTA_WRITERS: usize = 16;
const STATUS_WRITERS: usize = 4;
/// Across all namespaces, this many statuses are written each second in which only figures have changed.
const QUIET_STATUSES_PER_SECOND: u32 = 20;
/// How long the index may take to show a write, before that is made again.
const ECHO: Duration = Duration::from_secs(2);
const RETRIES: Backoff = Backoff::new(Duration::from_millis(500), Duration::from_secs(15));

/// How long steps wait at the most, whether or not the cause has gone.
fn longest(delay: Delay) -> Duration {
    match delay {
        Delay::NotGuardedYet | Delay::PodsAreBeingCreated => Duration::from_secs(10),
        // Pods may be held meanwhile, and they are let go after 2 s.
        Delay::PodsAreInFlight => Duration::from_millis(250),
    }
}

struct FailedWrite {
    error: WriteError,
    retry_at: Instant,
    backoff: Backoff,
}

/// Whether a write is under way, or waits to be tried again.
#[derive(Default)]
struct RetryState {
    busy: bool,
    failure: Option<FailedWrite>,
}

impl RetryState {
    fn is_free(&self, now: Instant) -> bool {
        !self.busy && self.failure.as_ref().is_none_or(|failure| failure.retry_at <= now)
    }

    fn finish(&mut self, namespace: &str, result: Result<(), WriteError>) {
        let before = self.failure.take();
        self.busy = false;
        let Err(error) = result else { return };
        if before.as_ref().is_none_or(|before| before.error != error) {
            tracing::warn!(namespace, "{error}");
        }
        let mut backoff = before.map_or(RETRIES, |before| before.backoff);
        self.failure = Some(FailedWrite { error, retry_at: Instant::now() + backoff.next_wait(), backoff });
    }
}

#[derive(Default)]
struct NamespaceWrites {
    uid: String,
    quota: RetryState,
    status: RetryState,
    wakes: WakeSchedule,
    /// Why the steps wait, and since when.
    delayed: Option<(Delay, Instant)>,
    /// The steps that were last taken, and when.
    taken: Option<(Vec<Step>, Instant)>,
    /// The status that was last written, and when.
    published: Option<(Arc<QuotaForecastStatus>, Instant)>,
}

impl NamespaceWrites {
    fn steps_are_due(&mut self, planned: &NamespacePlan, now: Instant) -> bool {
        if planned.delay != self.delayed.map(|(delay, _)| delay) {
            self.delayed = planned.delay.map(|delay| (delay, now));
        }
        if self.delayed.is_some_and(|(delay, since)| now < since + longest(delay)) {
            return false;
        }
        let just_taken =
            self.taken.as_ref().is_some_and(|(steps, at)| *steps == planned.steps && now < *at + ECHO);
        !planned.steps.is_empty() && !just_taken
    }

    /// A status in which only figures have changed is written at most once in `quiet`.
    fn status_is_due(&self, planned: &NamespacePlan, quiet: Duration) -> bool {
        let Some(status) = &planned.status else { return false };
        let is_shown = || planned.live_status().is_some_and(|live| forecast::shows(live, status));
        match &self.published {
            None => !is_shown(),
            Some((last, at)) if last == status => at.elapsed() > ECHO && !is_shown(),
            Some((last, at)) => at.elapsed() > quiet || forecast::is_news(last, status),
        }
    }
}

enum FinishedWrite {
    Steps(Result<(), WriteError>),
    Status(Result<Option<Arc<QuotaForecastStatus>>, WriteError>),
}

/// Dropping the writer abandons the writes in flight.
pub struct Writer {
    client: FencedClient,
    namespaces: HashMap<Name, NamespaceWrites>,
    /// The client's futures are large, so each is boxed, and takes no room while thousands wait.
    tasks: JoinSet<(Name, FinishedWrite)>,
    quota_turns: Arc<Semaphore>,
    status_turns: Arc<Semaphore>,
}

impl Writer {
    pub fn new(context: Context, term: u64) -> Self {
        Self {
            client: FencedClient { context, term },
            namespaces: HashMap::new(),
            tasks: JoinSet::new(),
            quota_turns: Arc::new(Semaphore::new(QUOTA_WRITERS)),
            status_turns: Arc::new(Semaphore::new(STATUS_WRITERS)),
        }
    }

    /// Why the last write of a quota failed, by namespace.
    pub fn failures(&self) -> HashMap<Name, String> {
        let mut failures = HashMap::new();
        for (name, writes) in &self.namespaces {
            if let Some(failure) = &writes.quota.failure {
                failures.insert(name.clone(), failure.error.to_string());
            }
        }
        failures
    }

    /// Returns when a write has ended.
    pub async fn progress(&mut self) {
        match self.tasks.join_next().await {
            Some(ended) => self.record(ended),
            None => std::future::pending().await,
        }
    }

    fn record(&mut self, ended: Result<(Name, FinishedWrite), JoinError>) {
        let (name, finished) = ended.unwrap_or_else(|error| std::panic::resume_unwind(error.into_panic()));
        let Some(writes) = self.namespaces.get_mut(&name) else { return };
        match finished {
            FinishedWrite::Steps(result) => writes.quota.finish(&name, result),
            FinishedWrite::Status(Err(error)) => writes.status.finish(&name, Err(error)),
            FinishedWrite::Status(Ok(status)) => {
                writes.published = status.map(|status| (status, Instant::now()));
                writes.status.finish(&name, Ok(()));
            }
        }
    }

    /// Starts the writes that are due.
    pub fn follow(&mut self, plan: &Plan) {
        while let Some(ended) = self.tasks.try_join_next() {
            self.record(ended);
        }
        let quiet =
            Duration::from_secs(1) * (plan.namespaces.len() as u32 / QUIET_STATUSES_PER_SECOND).max(1);
        let mut before = std::mem::take(&mut self.namespaces);
        for (name, planned) in &plan.namespaces {
            let writes = before.remove(name).filter(|writes| writes.uid == planned.uid);
            let mut writes =
                writes.unwrap_or_else(|| NamespaceWrites { uid: planned.uid.clone(), ..Default::default() });
            self.start_steps(name, planned, &mut writes);
            self.start_status(name, planned, &mut writes, quiet);
            self.namespaces.insert(name.clone(), writes);
        }
    }

    fn start_steps(&mut self, name: &Name, planned: &NamespacePlan, writes: &mut NamespaceWrites) {
        let now = Instant::now();
        let enforced = planned.mode == Mode::Enforce && decided(&planned.decisions).next().is_some();
        let waiting = if enforced { &planned.totals.waiting[..] } else { &[] };
        writes.wakes.watch(waiting, now);
        if !writes.quota.is_free(now) {
            return;
        }
        let with_steps = writes.steps_are_due(planned, now);
        let woken = writes.wakes.take_due(waiting, now);
        if with_steps {
            writes.taken = Some((planned.steps.clone(), now));
            writes.delayed = None;
        }
        if with_steps || !woken.is_empty() {
            writes.quota.busy = true;
            let client = self.client.clone();
            let name = name.clone();
            let turns = self.quota_turns.clone();
            self.tasks.spawn(async move {
                let _turn = turns.acquire().await;
                let result = Box::pin(client.act(&name, with_steps, &woken)).await;
                (name, FinishedWrite::Steps(result))
            });
        } else if planned.steps.is_empty() {
            writes.quota.failure = None;
        }
    }

    fn start_status(
        &mut self,
        name: &Name,
        planned: &NamespacePlan,
        writes: &mut NamespaceWrites,
        quiet: Duration,
    ) {
        if !writes.status.is_free(Instant::now()) || !writes.status_is_due(planned, quiet) {
            return;
        }
        writes.status.busy = true;
        let client = self.client.clone();
        let name = name.clone();
        let turns = self.status_turns.clone();
        let before = writes.published.as_ref().map(|(status, _)| status.clone());
        self.tasks.spawn(async move {
            let _turn = turns.acquire().await;
            let result = Box::pin(client.publish(&name, before)).await;
            (name, FinishedWrite::Status(result))
        });
    }
}
