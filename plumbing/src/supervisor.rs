//! Notices a task or a thread that has ended, or has stopped making progress.
//!
//! Each has a heartbeat. A supervised task beats by calling [`beat`], or by waiting through [`rest`] or
//! [`while_waiting`]. Any other wait that lasts too long counts as a stall.

use std::fmt;
use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use tokio::sync::watch;

use crate::injected_fault;

pub const DEFAULT_STALL_TIMEOUT: Duration = Duration::from_secs(30);
/// A task that waits on purpose beats this often.
pub const BEAT_INTERVAL: Duration = Duration::from_millis(500);

tokio::task_local! {
    static OWN_HEARTBEAT: Heartbeat;
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum TaskTrouble {
    Ended(Arc<str>),
    Stalled(Arc<str>),
}

impl fmt::Display for TaskTrouble {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Ended(task) => write!(f, "the task `{task}` has ended"),
            Self::Stalled(task) => write!(f, "the task `{task}` has stalled"),
        }
    }
}

#[derive(Debug)]
struct Pulse {
    task: Arc<str>,
    last_beat: Mutex<Instant>,
    has_ended: AtomicBool,
}

/// Dropping this says that its task has ended.
#[derive(Debug)]
pub struct Heartbeat {
    pulse: Arc<Pulse>,
    supervisor: Supervisor,
}

impl Heartbeat {
    /// For a thread. A supervised task calls [`beat`].
    pub fn beat(&self) {
        injected_fault::strike_thread(&self.pulse.task);
        self.note_progress();
    }

    fn note_progress(&self) {
        *self.pulse.last_beat.lock() = Instant::now();
    }
}

impl Drop for Heartbeat {
    fn drop(&mut self) {
        if !self.supervisor.is_stopping.load(Ordering::SeqCst) {
            self.pulse.has_ended.store(true, Ordering::SeqCst);
            // Other tasks may end for lack of this one, so the first to end is the one to name.
            self.supervisor.ended.send_modify(|first| {
                first.get_or_insert_with(|| self.pulse.task.clone());
            });
        }
    }
}

/// Clones share everything.
#[derive(Clone, Debug)]
pub struct Supervisor {
    stall_timeout: Duration,
    pulses: Arc<Mutex<Vec<Arc<Pulse>>>>,
    ended: watch::Sender<Option<Arc<str>>>,
    is_stopping: Arc<AtomicBool>,
}

impl Default for Supervisor {
    fn default() -> Self {
        Self::new(DEFAULT_STALL_TIMEOUT)
    }
}

impl Supervisor {
    pub fn new(stall_timeout: Duration) -> Self {
        Self {
            stall_timeout,
            pulses: Arc::default(),
            ended: watch::Sender::new(None),
            is_stopping: Arc::default(),
        }
    }

    pub fn stall_timeout(&self) -> Duration {
        self.stall_timeout
    }

    pub fn heartbeat(&self, task: &str) -> Heartbeat {
        let pulse = Arc::new(Pulse {
            task: task.into(),
            last_beat: Mutex::new(Instant::now()),
            has_ended: AtomicBool::new(false),
        });
        self.pulses.lock().push(pulse.clone());
        Heartbeat { pulse, supervisor: self.clone() }
    }

    /// Wraps a task that must last as long as the process, and must beat.
    pub fn supervise<F: Future>(&self, task: &str, work: F) -> impl Future<Output = F::Output> + use<F> {
        let heartbeat = self.heartbeat(task);
        let task = heartbeat.pulse.task.clone();
        OWN_HEARTBEAT.scope(heartbeat, injected_fault::strike_task(task, Box::pin(work)))
    }

    /// From now on a task that ends is no trouble.
    pub fn begin_stopping(&self) {
        self.is_stopping.store(true, Ordering::SeqCst);
    }

    /// Returns when a task has ended.
    pub async fn until_one_ends(&self) -> TaskTrouble {
        let mut ended = self.ended.subscribe();
        let task = ended.wait_for(Option::is_some).await.ok().and_then(|task| task.clone());
        TaskTrouble::Ended(task.unwrap_or_default())
    }

    /// The first task that is not doing its job, if there is one.
    pub fn trouble(&self) -> Option<TaskTrouble> {
        self.tasks().into_iter().find_map(|(_, trouble)| trouble)
    }

    /// Every task's name, with its trouble if it has one.
    pub fn tasks(&self) -> Vec<(Arc<str>, Option<TaskTrouble>)> {
        let is_stopping = self.is_stopping.load(Ordering::SeqCst);
        let trouble = |pulse: &Pulse| {
            if pulse.has_ended.load(Ordering::SeqCst) {
                Some(TaskTrouble::Ended(pulse.task.clone()))
            } else if !is_stopping && pulse.last_beat.lock().elapsed() > self.stall_timeout {
                Some(TaskTrouble::Stalled(pulse.task.clone()))
            } else {
                None
            }
        };
        self.pulses.lock().iter().map(|pulse| (pulse.task.clone(), trouble(pulse))).collect()
    }
}

/// Says that the calling task is making progress. Outside a supervised task this does nothing.
pub fn beat() {
    OWN_HEARTBEAT.try_with(Heartbeat::note_progress).ok();
}

/// Keeps beating during a wait that is no stall: one for work to arrive, or one with a timeout of its own.
pub async fn while_waiting<F: Future>(wait: F) -> F::Output {
    let mut wait = pin!(wait);
    loop {
        beat();
        if let Ok(output) = tokio::time::timeout(BEAT_INTERVAL, &mut wait).await {
            return output;
        }
    }
}

/// Sleeps, and keeps beating.
pub async fn rest(duration: Duration) {
    while_waiting(tokio::time::sleep(duration)).await;
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn a_wait_on_purpose_is_no_stall_and_any_other_is() {
        let supervisor = Supervisor::new(3 * BEAT_INTERVAL);
        tokio::spawn(supervisor.supervise("idle", while_waiting(std::future::pending::<()>())));
        tokio::spawn(supervisor.supervise("wedged", std::future::pending::<()>()));
        tokio::time::sleep(4 * BEAT_INTERVAL).await;
        let troubles: Vec<_> = supervisor.tasks().into_iter().map(|(_, trouble)| trouble).collect();
        assert_eq!(troubles, [None, Some(TaskTrouble::Stalled("wedged".into()))]);
    }

    #[tokio::test]
    async fn a_panic_is_noticed_at_once_and_an_end_on_stopping_is_not() {
        let supervisor = Supervisor::default();
        let heartbeat = supervisor.heartbeat("thread");
        tokio::spawn(supervisor.supervise("buggy", async { panic!("on purpose") }));
        assert_eq!(supervisor.until_one_ends().await, TaskTrouble::Ended("buggy".into()));
        supervisor.begin_stopping();
        drop(heartbeat);
        assert_eq!(supervisor.tasks()[0], ("thread".into(), None));
    }
}
