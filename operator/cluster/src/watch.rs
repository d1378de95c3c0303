//! The index that the watches keep live, behind its lock.

use std::sync::Arc;

use parking_lot::RwLock;
use tokio::sync::watch;

use crate::index::Index;
use crate::read_lock::ReadGuard;

/// A handle on the live index. Clones share it.
#[derive(Clone, Debug)]
pub struct SharedIndex {
    index: Arc<RwLock<Index>>,
    revisions: watch::Sender<u64>,
}

impl SharedIndex {
    pub fn new(index: Index) -> Self {
        Self { index: Arc::new(RwLock::new(index)), revisions: watch::Sender::new(0) }
    }

    /// Hold this for one namespace's worth of work at most, and never take it twice: a waiting watch
    /// makes every later reader wait, admission included.
    #[track_caller]
    pub fn read(&self) -> ReadGuard<'_, Index> {
        ReadGuard::new(&self.index)
    }

    /// The index as it is now, for work on the whole cluster, which must not hold the lock. The copy shares
    /// each namespace and node with the live index until that changes, and so costs about a millisecond.
    pub fn copy(&self) -> Index {
        self.read().copy()
    }

    pub fn update<T>(&self, change: impl FnOnce(&mut Index) -> T) -> T {
        let mut index = self.index.write();
        let result = change(&mut index);
        let revision = index.revision();
        drop(index);
        self.revisions.send_if_modified(|last| std::mem::replace(last, revision) != revision);
        result
    }

    /// Fires after each change.
    pub fn changes(&self) -> watch::Receiver<u64> {
        self.revisions.subscribe()
    }

    pub async fn loaded(&self) {
        let mut changes = self.changes();
        while !self.read().is_loaded() && changes.changed().await.is_ok() {}
    }
}
