//! Reads the last days from Prometheus when a replica begins to lead, so that the first forecast is
//! already a good one. A model that is only a little behind reads only what it lacks.

use std::collections::HashMap;

use tidemark_cluster::slim::Name;
use tidemark_features::{DAY, Slot};
use tidemark_history::{Builder, History, prometheus};
use tidemark_state::{Identity, StateError};

use crate::context::Context;

const ATTEMPTS: u32 = 3;
/// A failover misses less than this, which is not worth a query.
const SHORTEST_GAP: i64 = 2;

#[derive(Debug, thiserror::Error)]
pub enum BackfillError {
    #[error("reading history, to be tried again: {0}")]
    Prometheus(tidemark_history::Error),
    #[error(transparent)]
    State(#[from] StateError),
}

pub struct Backfill {
    installed: i64,
    attempts_left: u32,
    /// The first slot that is still to be read, once that is known.
    next: Option<Slot>,
}

impl Backfill {
    pub fn new(installed: i64) -> Self {
        Self { installed, attempts_left: ATTEMPTS, next: None }
    }

    pub fn is_pending(&self) -> bool {
        self.attempts_left > 0
    }

    pub async fn run(
        &mut self,
        context: &Context,
        server: &prometheus::Client,
        identified: &HashMap<Name, Identity>,
    ) -> Result<(), BackfillError> {
        self.attempts_left -= 1;
        // The present slot is left open for live samples.
        let end = Slot::containing(tidemark_cluster::now() * 1000);
        let earliest =
            Slot::containing((end.unix_seconds() - context.settings.backfill.as_secs() as i64) * 1000);
        let snapshot = context.state.snapshot();
        let measured = |name: &str| snapshot.forecast(name)?.resources.cpu.as_ref()?.usage_at;
        let newest = identified.keys().filter_map(|name| measured(name)).max();
        let mut start = self.next.or(newest.map(|newest| newest + 1)).unwrap_or(earliest).max(earliest);
        if end - start < SHORTEST_GAP {
            self.attempts_left = 0;
            return Ok(());
        }
        // History is learned only in order. A few samples of demand, taken while Prometheus was away,
        // would otherwise shut out the whole week.
        let blind = identified
            .values()
            .filter(|it| snapshot.forecast(&it.name).is_some() && measured(&it.name).is_none());
        let blind: Vec<_> = blind.filter(|_| newest.is_none()).cloned().collect();
        let (mut blind, mut rows) = (Some(blind).filter(|blind| !blind.is_empty()), 0);
        tracing::info!("reading history from Prometheus, from {start}");
        while start < end {
            let stop = (start + DAY).min(end);
            match server.piece_of_history(start.unix_seconds(), stop.unix_seconds() - 1).await {
                Ok(history) => {
                    if let Some(blind) = blind.take() {
                        context.state.forget(blind.iter().map(|it| it.name.clone()).collect()).await?;
                        context.state.identify(blind).await?;
                    }
                    rows += context.state.replay(&self.own(context, &history)).await?.accepted;
                }
                Err(error) if error.is_empty_history() => {}
                Err(error) if self.is_pending() => {
                    self.next = Some(start);
                    return Err(BackfillError::Prometheus(error));
                }
                Err(error) => tracing::warn!("going on without the history from {start} to {stop}: {error}"),
            }
            start = stop;
        }
        self.attempts_left = 0;
        tracing::info!("learned {rows} slots of history from Prometheus");
        Ok(())
    }

    /// The rows of the namespaces that exist. One made since Tidemark was installed takes nothing from
    /// before it was made: that was another namespace of the same name.
    fn own(&self, context: &Context, history: &History) -> History {
        let mut builder = Builder::default();
        let since = |name: &String| {
            let created = context.index.read().namespace(name)?.meta.as_ref()?.created;
            Some((builder.namespace(name), if created > self.installed { created } else { i64::MIN }))
        };
        let kept: Vec<_> = history.namespaces().iter().map(since).collect();
        for row in history.rows() {
            if let Some((id, _)) = kept[row.namespace].filter(|(_, since)| row.slot.unix_seconds() >= *since)
            {
                row.reading
                    .iter()
                    .for_each(|(signal, value)| builder.add(row.slot.unix_millis(), id, signal, value));
            }
        }
        builder.finish()
    }
}
