//! The one thread that writes to the store. A failure is reported and tried again; it stops nothing.

use std::sync::atomic::Ordering;
use std::sync::mpsc::{Receiver, RecvTimeoutError};
use std::time::{Duration, Instant};

use tidemark_storage::{Error, Reader, Store};
use tokio::sync::oneshot;

use super::journal::{Journal, KEPT_HOURS};
use super::state::State;
use crate::Handle;
use crate::clock::wall_millis;

/// How long an audit record may wait for the disk.
const AUDIT_DELAY: Duration = Duration::from_millis(500);
const RETRY: Duration = Duration::from_secs(10);

pub type Saved = Result<Reader, Error>;

#[derive(Debug)]
pub struct Save {
    pub state: State,
    pub journal: Journal,
    pub reply: Option<oneshot::Sender<Saved>>,
}

struct Disk {
    handle: Handle,
    store: Store,
    journal: Journal,
}

impl Disk {
    fn save_audit(&mut self) -> Result<(), Error> {
        let changes: Vec<_> = {
            let mut log = self.handle.log.lock();
            let ids = log.unsaved.replace(Default::default()).unwrap_or_default();
            ids.into_iter().map(|id| (id, log.get(id).cloned())).collect()
        };
        if changes.is_empty() {
            return Ok(());
        }
        let encoded = changes.iter().map(|(id, record)| {
            (id.to_be_bytes().to_vec(), record.as_ref().and_then(|r| postcard::to_stdvec(r).ok()))
        });
        self.store.update_audit(encoded).inspect_err(|_| {
            self.handle.log.lock().unsaved.get_or_insert_default().extend(changes.iter().map(|(id, _)| *id));
        })
    }

    fn save(&mut self, state: &State) -> Result<(), Error> {
        let keep_from = |name: &str| {
            let newest = state.engine.tenant(name).and_then(|tenant| tenant.newest());
            newest.map_or(i64::MAX, |newest| newest.hour() - KEPT_HOURS)
        };
        let Journal { rows, wiped } = &mut self.journal;
        self.store.trim_history(|name| if wiped.contains(name) { i64::MAX } else { keep_from(name) })?;
        rows.retain(|(hour, name), _| *hour >= keep_from(name));
        rows.iter().try_for_each(|((hour, name), rows)| self.store.append_history(name, *hour, rows))?;
        self.store.checkpoint(|output| state.encode(output))?;
        self.journal = Journal::default();
        self.save_audit()?;
        self.handle.metrics.checkpoint_time.set(wall_millis() / 1000);
        self.handle.metrics.store_bytes.set(self.store.size()? as i64);
        tracing::debug!(sequence = state.sequence, "checkpoint written");
        Ok(())
    }
}

/// Runs until the learner has gone.
pub fn run(handle: Handle, store: Store, saves: Receiver<Save>) {
    let mut disk = Disk { handle, store, journal: Journal::default() };
    let (mut waiting, mut failed_at) = (None, None::<Instant>);
    loop {
        let mut reply = None;
        match saves.recv_timeout(AUDIT_DELAY) {
            Ok(save) => {
                disk.journal.append(save.journal);
                (waiting, reply) = (Some(save.state), save.reply);
            }
            Err(RecvTimeoutError::Timeout) if failed_at.is_some_and(|at| at.elapsed() < RETRY) => continue,
            Err(RecvTimeoutError::Timeout) => {}
            Err(RecvTimeoutError::Disconnected) => return,
        }
        let done = match &waiting {
            Some(state) => disk.save(state),
            None => disk.save_audit(),
        };
        disk.handle.saving.store(false, Ordering::SeqCst);
        match &done {
            Ok(()) => (waiting, failed_at) = (None, None),
            Err(error) => {
                failed_at = Some(Instant::now());
                disk.handle.metrics.store_failures.inc();
                tracing::error!(%error, "cannot write to the store; answering from memory, and trying again");
            }
        }
        reply.map(|reply| reply.send(done.and_then(|()| disk.store.reader())));
    }
}
