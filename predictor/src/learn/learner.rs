//! The one thread that changes the state.

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::sync::mpsc as blocking;
use std::time::{Duration, Instant};

use tokio::sync::{mpsc, oneshot};

use super::command::{Command, Outcome};
use super::disk::{Save, Saved};
use super::state::{Changes, State};
use crate::Handle;

/// Commands taken together before a snapshot is published.
const BATCH: usize = 64;

/// What a leader sends to a follower.
#[derive(Clone, Debug)]
pub enum Frame {
    Checkpoint(Box<State>),
    Command(Arc<Command>),
}

#[derive(Debug)]
pub enum Job {
    /// Answered once a snapshot holds its effect.
    Apply(Arc<Command>, Option<oneshot::Sender<Outcome>>),
    /// Take over the leader's state.
    Adopt(Box<State>),
    /// Send the state, and then every command.
    Feed(mpsc::Sender<Frame>),
    Copy(oneshot::Sender<State>),
    /// Checkpoint now. The sender is dropped if there is no disk.
    Save(oneshot::Sender<Saved>),
    /// Checkpoint if it is time.
    Tick,
    Stop,
}

pub struct Learner {
    pub handle: Handle,
    pub state: State,
    pub changes: Changes,
    pub disk: Option<blocking::Sender<Save>>,
    followers: Vec<mpsc::Sender<Frame>>,
    /// When the last checkpoint was taken. `None` makes the next one due.
    saved_at: Option<Instant>,
    unsaved: bool,
}

impl Learner {
    pub fn new(handle: Handle, state: State, disk: Option<blocking::Sender<Save>>) -> Self {
        let changes = Changes {
            everything: true,
            journal: disk.as_ref().map(|_| Default::default()),
            ..Changes::default()
        };
        Self { handle, state, changes, disk, followers: Vec::new(), saved_at: None, unsaved: false }
    }

    pub fn publish(&mut self) {
        let next =
            Arc::new(self.handle.snapshot().next(&self.state, &mut self.changes, &self.handle.config.clock));
        self.handle.snapshot.store(next.clone());
        self.handle.published.send_replace(next);
    }

    /// A follower that cannot keep up is dropped, and starts again from a checkpoint.
    fn feed(&mut self, frame: impl Fn(&State) -> Frame) {
        self.followers.retain(|follower| follower.try_send(frame(&self.state)).is_ok());
    }

    fn save(&mut self, reply: Option<oneshot::Sender<Saved>>) {
        (self.saved_at, self.unsaved) = (Some(Instant::now()), false);
        if let Some(disk) = &self.disk {
            let journal = self.changes.journal.replace(Default::default()).unwrap_or_default();
            self.handle.saving.store(true, Ordering::SeqCst);
            disk.send(Save { state: self.state.clone(), journal, reply }).ok();
        }
    }

    fn save_if_due(&mut self) {
        let due = self.saved_at.is_none_or(|at| at.elapsed() >= self.handle.config.checkpoint_interval);
        if due && self.unsaved && !self.handle.saving.load(Ordering::SeqCst) {
            self.save(None);
            // Floating point may round differently on another processor, so followers start afresh.
            self.feed(|state| Frame::Checkpoint(Box::new(state.clone())));
        }
    }

    fn apply(&mut self, command: &Arc<Command>) -> Outcome {
        if let Command::Audit(records) = &**command {
            records.iter().for_each(|record| self.handle.log.lock().insert(record.clone()));
        }
        // First, so that followers work on it at the same time.
        self.feed(|_| Frame::Command(command.clone()));
        let outcome = self.state.apply(command, &mut self.changes);
        if matches!(**command, Command::Observe(_) | Command::Replay { .. }) {
            self.handle.metrics.count_samples(outcome.observed);
        }
        if matches!(**command, Command::Change(_) | Command::Install(_) | Command::Replay { last: true, .. })
        {
            self.saved_at = None;
        }
        self.unsaved = true;

        outcome
    }

    pub fn run(mut self, mut jobs: mpsc::Receiver<Job>) {
        let mut batch = Vec::new();
        while jobs.blocking_recv_many(&mut batch, BATCH) > 0 {
            let (mut replies, mut changed, mut replaying, mut adopted) = (Vec::new(), false, false, false);
            for job in batch.drain(..) {
                match job {
                    Job::Apply(command, reply) => {
                        replaying = matches!(*command, Command::Replay { last: false, .. });
                        changed |= !replaying;
                        replies.push((self.apply(&command), reply));
                    }
                    Job::Adopt(state) => {
                        self.state.install(*state, &mut self.changes);
                        (changed, adopted, self.unsaved) = (true, true, true);
                    }
                    Job::Feed(follower) => {
                        if follower.try_send(Frame::Checkpoint(Box::new(self.state.clone()))).is_ok() {
                            self.followers.push(follower);
                        }
                    }
                    Job::Copy(reply) => drop(reply.send(self.state.clone())),
                    Job::Save(reply) => self.save(Some(reply)),
                    Job::Tick => {}
                    Job::Stop => return,
                }
            }
            if changed {
                self.publish();
            }
            self.handle.synced.fetch_or(adopted, Ordering::SeqCst);
            for (outcome, reply) in replies {
                reply.map(|reply| reply.send(outcome));
            }
            if !replaying {
                self.save_if_due();
            }
        }
    }
}

/// Wakes the learner often enough that a checkpoint is never much later than its interval.
pub async fn tick(jobs: mpsc::Sender<Job>, interval: Duration) {
    while jobs.send(Job::Tick).await.is_ok() {
        tokio::time::sleep((interval / 20).clamp(Duration::from_millis(5), Duration::from_secs(1))).await;
    }
}
