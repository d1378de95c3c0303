//! Starting the service, and what the rest of the program can ask of it.

use std::ops::Deref;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use arc_swap::{ArcSwap, ArcSwapOption};
use parking_lot::Mutex;
use tidemark_engine::Settings;
use tidemark_features::{PerResource, Slot};
use tidemark_history::History;
use tidemark_storage::{Error, Store};
use tokio::sync::{mpsc, oneshot, watch};
use tokio_util::sync::CancellationToken;
use tonic::Status;

use crate::access::Access;
use crate::api::watch::Streams;
use crate::audit::{Log, MAX_RECORDS, Record};
use crate::clock::wall_millis;
use crate::guard::limiter::Limiter;
use crate::learn::command::{Command, Outcome};
use crate::learn::disk::{self, Saved};
use crate::learn::learner::{self, Job, Learner};
use crate::learn::state::{State, unreadable};
use crate::metrics::Metrics;
use crate::replica::Link;
use crate::{Attachment, Clock, Decided, FromSnapshot, Identity, Inference, Observed, Sample, Snapshot};

pub const DEFAULT_RATE_LIMIT: u32 = 1200;
pub const DEFAULT_CHECKPOINT_INTERVAL: Duration = Duration::from_secs(300);
/// Commands that may wait for the learner. Further senders wait for room.
const QUEUE: usize = 64;
const REPLAY_ROWS: usize = 4096;

#[derive(Clone)]
pub struct Config {
    pub settings: Settings,
    /// Without it nothing outlives the process.
    pub data: Option<PathBuf>,
    pub checkpoint_interval: Duration,
    /// Calls a second, over all replicas. 0 is no limit.
    pub rate_limit: u32,
    pub access: Option<Arc<dyn Access>>,
    /// Whether "now" is the wall clock. Otherwise it is the newest sample.
    pub live: bool,
    pub clock: Clock,
    pub inference: Arc<dyn Inference>,
}

impl Default for Config {
    fn default() -> Self {
        Self {
            settings: Settings::default(),
            data: None,
            checkpoint_interval: DEFAULT_CHECKPOINT_INTERVAL,
            rate_limit: DEFAULT_RATE_LIMIT,
            access: None,
            live: false,
            clock: Clock::Real(Instant::now()),
            inference: Arc::new(FromSnapshot),
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Role {
    /// As at the start.
    Leader,
    /// With the leader's HOST:PORT for replicas, while there is a leader.
    Follower { address: Option<String> },
}

pub struct Shared {
    pub(crate) config: Config,
    pub(crate) snapshot: ArcSwap<Snapshot>,
    pub(crate) published: watch::Sender<Arc<Snapshot>>,
    pub(crate) jobs: mpsc::Sender<Job>,
    pub(crate) log: Mutex<Log>,
    outbox: mpsc::Sender<Arc<Record>>,
    pub(crate) metrics: Metrics,
    pub(crate) limiter: Limiter,
    pub(crate) streams: Streams,
    pub(crate) role: watch::Sender<Role>,
    pub(crate) leader: ArcSwapOption<Link>,
    /// Whether this replica has led, or had a leader's state.
    pub(crate) synced: AtomicBool,
    pub(crate) saving: AtomicBool,
    pub(crate) backing_up: Arc<tokio::sync::Semaphore>,
    ready: AtomicBool,
    pub(crate) stopping: CancellationToken,
    threads: Mutex<Vec<std::thread::JoinHandle<()>>>,
}

#[derive(Clone)]
pub struct Handle(Arc<Shared>);

impl Deref for Handle {
    type Target = Shared;

    fn deref(&self) -> &Shared {
        &self.0
    }
}

fn open(data: &Path, log: &mut Log, metrics: &Metrics) -> Result<(Store, Option<State>), Error> {
    let mut opened = Store::open(data, State::decode)?;
    let read = opened
        .store
        .reader()?
        .audit(|bytes| postcard::from_bytes(bytes).map(|record| log.insert(record)).map_err(unreadable));
    read.map_err(|cause| Error::Io { path: data.into(), cause })?;
    log.unsaved = Some(Default::default());
    if let Some(damage) = opened.damage {
        let rest = if opened.checkpoint.is_some() {
            "its last whole checkpoint is in use"
        } else {
            "starting with nothing"
        };
        let detail = format!(
            "the store is damaged ({}); it is kept in {}, and {rest}",
            damage.cause,
            damage.set_aside.display()
        );
        tracing::error!("{detail}");
        log.insert(Arc::new(Record::new("", "tidemark", "StoreDamaged", &detail)));
        metrics.store_damaged.set(1);
    }
    Ok((opened.store, opened.checkpoint))
}

/// Opens the store and starts learning, as a leader that is ready. Needs a tokio runtime.
pub fn start(config: Config) -> Result<Handle, Error> {
    let (mut log, metrics) = (Log::default(), Metrics::new());
    let (store, state) =
        config.data.as_deref().map(|data| open(data, &mut log, &metrics)).transpose()?.unzip();
    let mut state = state.flatten().unwrap_or_else(|| State::new(config.settings, wall_millis()));
    state.engine.configure(config.settings);

    let ((jobs, queue), (outbox, records)) = (mpsc::channel(QUEUE), mpsc::channel(MAX_RECORDS));
    let handle = Handle(Arc::new(Shared {
        snapshot: ArcSwap::default(),
        published: watch::Sender::default(),
        jobs: jobs.clone(),
        log: Mutex::new(log),
        outbox,
        metrics,
        limiter: Limiter::new(config.rate_limit, config.clock.clone()),
        streams: Streams::default(),
        role: watch::Sender::new(Role::Leader),
        leader: ArcSwapOption::empty(),
        synced: AtomicBool::new(false),
        saving: AtomicBool::new(false),
        backing_up: Arc::new(tokio::sync::Semaphore::new(1)),
        ready: AtomicBool::new(true),
        stopping: CancellationToken::new(),
        threads: Mutex::default(),
        config,
    }));
    let saves = store.map(|store| {
        let ((saves, receiver), shared) = (std::sync::mpsc::channel(), handle.clone());
        handle.threads.lock().push(std::thread::spawn(move || disk::run(shared, store, receiver)));
        saves
    });
    let mut learner = Learner::new(handle.clone(), state, saves);
    learner.publish();
    handle.threads.lock().push(std::thread::spawn(move || learner.run(queue)));
    tokio::spawn(learner::tick(jobs, handle.config.checkpoint_interval));
    tokio::spawn(handle.clone().share_audit(records));
    Ok(handle)
}

fn stopped<E>(_: E) -> Status {
    Status::unavailable("the service is stopping")
}

impl Handle {
    pub fn snapshot(&self) -> Arc<Snapshot> {
        self.snapshot.load_full()
    }

    pub fn subscribe(&self) -> watch::Receiver<Arc<Snapshot>> {
        self.published.subscribe()
    }

    /// The slot against which usage is stale or not.
    pub fn now(&self, snapshot: &Snapshot) -> Slot {
        let wall = Slot::containing(wall_millis());
        match snapshot.now().filter(|_| !self.config.live) {
            // One sender's fast clock must not make everyone else's usage old.
            Some(newest) if (1..=3).contains(&(newest - wall)) => wall,
            newest => newest.unwrap_or(wall),
        }
    }

    /// Whether no sample has been learned.
    pub fn is_blank(&self) -> bool {
        self.snapshot.load().now().is_none()
    }

    pub(crate) async fn ask<T>(&self, job: impl FnOnce(oneshot::Sender<T>) -> Job) -> Result<T, Status> {
        let (reply, answer) = oneshot::channel();
        self.jobs.send(job(reply)).await.map_err(stopped)?;
        answer.await.map_err(stopped)
    }

    /// Has the leader carry out a command. On return, this replica's snapshot holds its effect.
    pub(crate) async fn submit(&self, command: Command) -> Result<Outcome, Status> {
        if self.is_leader() {
            return self.ask(|reply| Job::Apply(Arc::new(command), Some(reply))).await;
        }
        let link = self
            .leader
            .load_full()
            .ok_or_else(|| Status::unavailable("this replica has no leader to pass that to; try again"))?;
        let outcome = link.forward(&command).await?;
        if !matches!(command, Command::Replay { last: false, .. }) {
            let mut snapshots = self.subscribe();
            let caught_up = snapshots.wait_for(|snapshot| snapshot.sequence >= outcome.sequence);
            tokio::time::timeout(Duration::from_secs(5), caught_up).await.ok();
        }
        Ok(outcome)
    }

    pub async fn observe(&self, samples: Vec<Sample>) -> Result<Observed, Status> {
        Ok(self.submit(Command::Observe(samples)).await?.observed)
    }

    /// Learns a history. A namespace takes only the slots after those that it has.
    pub async fn replay(&self, history: &History) -> Result<Observed, Status> {
        let names: Vec<Arc<str>> = history.namespaces().iter().map(|name| name.as_str().into()).collect();
        let (mut rest, mut observed) = (history.rows().peekable(), Observed::default());
        while rest.peek().is_some() {
            let rows = rest
                .by_ref()
                .take(REPLAY_ROWS)
                .map(|row| (names[row.namespace].clone(), row.slot, row.reading))
                .collect();
            observed += self.submit(Command::Replay { rows, last: rest.peek().is_none() }).await?.observed;
        }
        Ok(observed)
    }

    pub async fn identify(&self, identities: Vec<Identity>) -> Result<Observed, Status> {
        Ok(self.submit(Command::Identify(identities)).await?.observed)
    }

    pub async fn forget(&self, namespaces: Vec<Arc<str>>) -> Result<(), Status> {
        self.submit(Command::Forget(namespaces)).await.map(drop)
    }

    /// Sets the quota and ratio that Predict gives. `None` leaves a resource to the engine.
    pub async fn decide(
        &self,
        decisions: Vec<(Arc<str>, PerResource<Option<Decided>>)>,
    ) -> Result<(), Status> {
        self.submit(Command::Decide(decisions)).await.map(drop)
    }

    pub async fn attach(&self, attachments: Vec<Attachment>) -> Result<(), Status> {
        self.submit(Command::Attach(attachments)).await.map(drop)
    }

    /// Never waits. The record is in this replica's log at once, and in the others' soon.
    pub fn audit(&self, record: Record) {
        tracing::info!(
            namespace = record.namespace,
            actor = record.actor,
            action = record.action,
            detail = record.detail,
            "audit"
        );
        let record = Arc::new(record);
        self.log.lock().insert(record.clone());
        self.outbox.try_send(record).ok();
    }

    /// What fails to get through is not lost: replicas exchange their whole logs when they meet.
    async fn share_audit(self, mut records: mpsc::Receiver<Arc<Record>>) {
        let mut batch = Vec::new();
        while records.recv_many(&mut batch, 256).await > 0 {
            self.submit(Command::Audit(std::mem::take(&mut batch))).await.ok();
        }
    }

    pub fn set_role(&self, role: Role) {
        let was = self.role.borrow().clone();
        self.role.send_if_modified(|old| std::mem::replace(old, role.clone()) != role);
        self.synced.fetch_or(role == Role::Leader, Ordering::SeqCst);
        if role == Role::Leader && was != role {
            // A follower runs by its leader's flags.
            let (jobs, command) = (self.jobs.clone(), Arc::new(Command::Configure(self.config.settings)));
            tokio::spawn(async move { jobs.send(Job::Apply(command, None)).await.ok() });
        }
    }

    /// Ends when the service begins to stop.
    pub fn stopped(&self) -> impl Future<Output = ()> + use<> {
        self.stopping.clone().cancelled_owned()
    }

    pub fn is_leader(&self) -> bool {
        *self.role.borrow() == Role::Leader
    }

    /// Among how many replicas the rate limit is divided.
    pub fn set_replicas(&self, replicas: u32) {
        self.limiter.divide_among(replicas);
    }

    pub fn set_ready(&self, ready: bool) {
        self.ready.store(ready, Ordering::SeqCst);
    }

    /// Why calls should go elsewhere, if they should.
    pub fn unready(&self) -> Option<&'static str> {
        match () {
            () if self.stopping.is_cancelled() => Some("stopping"),
            () if self.jobs.is_closed() => Some("the learner has stopped"),
            () if !self.ready.load(Ordering::SeqCst) => Some("starting"),
            () if !self.is_leader() && !self.synced.load(Ordering::SeqCst) => {
                Some("waiting for the leader's model")
            }
            () => None,
        }
    }

    /// Writes a checkpoint now. `None` without a disk.
    pub(crate) async fn save(&self) -> Option<Saved> {
        self.ask(Job::Save).await.ok()
    }

    /// Writes the last checkpoint, and closes the store.
    pub async fn stop(&self) -> Result<(), Error> {
        self.stopping.cancel();
        let saved = self.save().await.transpose().map(drop);
        self.jobs.send(Job::Stop).await.ok();
        let threads = std::mem::take(&mut *self.threads.lock());
        tokio::task::spawn_blocking(|| threads.into_iter().for_each(|thread| drop(thread.join()))).await.ok();
        saved
    }
}
