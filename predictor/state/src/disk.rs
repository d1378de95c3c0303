//! The one thread that writes to the store. A failure is reported and tried again; it stops nothing.

use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::sync::mpsc::{Receiver, RecvTimeoutError};
use std::time::{Duration, Instant};

use tidemark_plumbing::supervisor::Heartbeat;
use tidemark_storage::records::{History, Section, names};
use tidemark_storage::{Store, StoreError, Versioned};

use crate::audit::AuditEntry;
use crate::checkpoint;
use crate::clock::wall_millis;
use crate::job::SaveJob;
use crate::journal::{HistoryJournal, KEPT_HOURS};
use crate::shared::SharedState;
use crate::state::LearnedState;
use crate::stored::convert::Stored;

/// How long an audit entry may wait for the disk.
const AUDIT_DELAY: Duration = Duration::from_millis(500);
const RETRY: Duration = Duration::from_secs(10);

/// Opens the store, reads its audit log into `shared`, and returns its newest checkpoint.
pub fn open(data: &Path, shared: &SharedState) -> Result<(Store, Option<LearnedState>), StoreError> {
    let mut opened = Store::open(data, checkpoint::decode)?;
    let mut log = shared.audit_log.lock();
    // An entry that cannot be read stays on the disk, since only what the log drops is deleted there.
    let read = opened.store.reader()?.audit(|section| match AuditEntry::from_section(&section) {
        Ok(entry) => log.insert(Arc::new(entry)),
        Err(why) => tracing::debug!("an audit entry cannot be read, and is kept: {why}"),
    });
    read.map_err(|cause| StoreError::Io { path: data.into(), cause })?;
    log.start_tracking_changes();

    if let Some(backup) = opened.upgraded {
        tracing::info!(
            "upgraded the store to format {}; an older tidemark can restore {}",
            tidemark_storage::FORMAT,
            backup.display()
        );
    }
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
        log.insert(Arc::new(AuditEntry::new("", "tidemark", "StoreDamaged", &detail)));
        shared.metrics.store_damaged.set(1);
    }
    Ok((opened.store, opened.checkpoint))
}

struct DiskWriter {
    shared: Arc<SharedState>,
    store: Store,
    journal: HistoryJournal,
}

impl DiskWriter {
    fn save_audit(&mut self) -> Result<(), StoreError> {
        let changes = self.shared.audit_log.lock().take_changes();
        if changes.is_empty() {
            return Ok(());
        }
        let stored = changes.iter().map(|(id, entry)| {
            (id.to_be_bytes().to_vec(), entry.as_ref().map(|entry| entry.to_section(names::NONE)))
        });
        let saved = self.store.update_audit(stored);
        if saved.is_err() {
            self.shared.audit_log.lock().put_back_changes(&changes);
        }
        saved
    }

    fn save_history(&mut self, state: &LearnedState) -> Result<(), StoreError> {
        let first_kept_hour = |name: &str| {
            let newest = state.engine.tenant(name).and_then(|tenant| tenant.newest());
            newest.map_or(i64::MAX, |newest| newest.hour() - KEPT_HOURS)
        };
        let HistoryJournal { rows, wiped } = &mut self.journal;
        self.store
            .trim_history(|name| if wiped.contains(name) { i64::MAX } else { first_kept_hour(name) })?;
        rows.retain(|(hour, name), _| *hour >= first_kept_hour(name));
        for ((hour, name), rows) in rows {
            let section =
                Section { name: names::NONE.into(), version: History::VERSION, content: rows.clone() };
            self.store.append_history(name, *hour, section)?;
        }
        Ok(())
    }

    fn save(&mut self, state: &LearnedState) -> Result<(), StoreError> {
        self.save_history(state)?;
        self.store.checkpoint(|output| checkpoint::encode(state, output))?;
        self.journal = HistoryJournal::default();
        self.save_audit()?;
        self.shared.metrics.checkpoint_time.set(wall_millis() / 1000);
        self.shared.metrics.store_bytes.set(self.store.size()? as i64);
        tracing::debug!(sequence = state.sequence, "checkpoint written");
        Ok(())
    }
}

/// Runs until the learner has gone.
pub fn run(shared: Arc<SharedState>, store: Store, jobs: Receiver<SaveJob>, heartbeat: Heartbeat) {
    let mut disk = DiskWriter { shared, store, journal: HistoryJournal::default() };
    let mut unsaved_state = None;
    let mut failed_at: Option<Instant> = None;
    loop {
        heartbeat.beat();
        let mut reply = None;
        match jobs.recv_timeout(AUDIT_DELAY) {
            Ok(job) => {
                disk.journal.append(job.journal);
                unsaved_state = Some(job.state);
                reply = job.reply;
            }
            Err(RecvTimeoutError::Timeout) if failed_at.is_some_and(|at| at.elapsed() < RETRY) => continue,
            Err(RecvTimeoutError::Timeout) => {}
            Err(RecvTimeoutError::Disconnected) => return,
        }
        let saved = match &unsaved_state {
            Some(state) => disk.save(state),
            None => disk.save_audit(),
        };
        disk.shared.is_saving.store(false, Ordering::SeqCst);
        if let Err(error) = &saved {
            failed_at = Some(Instant::now());
            disk.shared.metrics.store_failures.inc();
            tracing::error!(%error, "cannot write to the store; answering from memory, and trying again");
        } else {
            unsaved_state = None;
            failed_at = None;
        }
        if let Some(reply) = reply {
            reply.send(saved.and_then(|()| disk.store.reader())).ok();
        }
    }
}
