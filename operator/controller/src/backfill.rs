//! Reads the last days from Prometheus when a replica begins to lead, so that the first forecast is
//! already a good one. A model that is only a little behind reads only what it lacks.
//!
//! History is learned only in order, and live samples must not wait for it. So it is learned on a fork of
//! the state, up to the present, and then merged.

use std::time::Duration;

use tidemark_features::{DAY, Slot};
use tidemark_history::{Builder, History, prometheus};
use tidemark_plumbing::backoff::Backoff;
use tidemark_state::{StateError, StateFork};
use tokio::time::{sleep, timeout};

use crate::context::Context;

/// A failover misses fewer slots than this, which is not worth a query.
const SHORTEST_GAP: i64 = 2;
/// The longest wait for one day of history.
const DAY_TIMEOUT: Duration = Duration::from_secs(600);
const FIRST_RETRY: Duration = Duration::from_secs(1);
const LONGEST_RETRY: Duration = Duration::from_secs(300);

#[derive(Debug, thiserror::Error)]
enum BackfillError {
    #[error(transparent)]
    Prometheus(#[from] tidemark_history::Error),
    #[error("Prometheus did not answer in time")]
    TimedOut,
}

/// The present slot is left open for live samples.
fn present_slot() -> Slot {
    Slot::containing(tidemark_cluster::now() * 1000)
}

/// Tries until it is done. `installed` is when Tidemark first ran on this cluster, in Unix seconds.
pub async fn run(context: Context, server: prometheus::Client, mut fork: StateFork, installed: i64) {
    let earliest =
        Slot::containing((present_slot().unix_seconds() - context.settings.backfill.as_secs() as i64) * 1000);
    loop {
        // A model under a day old may be that of a leader which never finished its backfill.
        let start = match fork.newest_usage_if_warm() {
            Some(newest) => (newest + 1).max(earliest),
            None => {
                fork.start_namespaces_afresh();
                earliest
            }
        };
        if present_slot() - start < SHORTEST_GAP {
            return;
        }
        tracing::info!("reading history from Prometheus, from {start}");
        context.counters.backfilling.set(1);
        learn_until_now(&context, &server, &mut fork, start, installed).await;
        match context.state.merge(fork).await {
            Ok(slots) => tracing::info!("learned {slots} slots of history from Prometheus"),
            Err(StateError::ModelsChanged) => {
                let Ok(again) = context.state.fork().await else { return };
                fork = again;
                continue;
            }
            Err(error) => tracing::warn!("dropping the history that was read: {error}"),
        }
        context.counters.backfilling.set(0);
        return;
    }
}

async fn learn_until_now(
    context: &Context,
    server: &prometheus::Client,
    fork: &mut StateFork,
    mut start: Slot,
    installed: i64,
) {
    let mut backoff = Backoff::new(FIRST_RETRY, LONGEST_RETRY);
    while start < present_slot() {
        let stop = (start + DAY).min(present_slot());
        match read(server, start, stop).await {
            Ok(history) => {
                if let Some(history) = history {
                    tokio::task::block_in_place(|| fork.learn(&own_rows(context, &history, installed)));
                }
                start = stop;
                backoff.reset();
            }
            Err(error) => {
                let wait = backoff.next_wait();
                tracing::warn!(
                    "reading the history from {start}, to be tried again in {} s: {error}",
                    wait.as_secs()
                );
                sleep(wait).await;
            }
        }
    }
}

/// `None` if Prometheus has nothing of that time.
async fn read(
    server: &prometheus::Client,
    start: Slot,
    stop: Slot,
) -> Result<Option<History>, BackfillError> {
    let answer =
        timeout(DAY_TIMEOUT, server.piece_of_history(start.unix_seconds(), stop.unix_seconds() - 1)).await;
    match answer.map_err(|_| BackfillError::TimedOut)? {
        Ok(history) => Ok(Some(history)),
        Err(error) if error.is_empty_history() => Ok(None),
        Err(error) => Err(error.into()),
    }
}

/// The rows of the namespaces that exist. One made since Tidemark was installed takes nothing from
/// before it was made: that was another namespace of the same name.
fn own_rows(context: &Context, history: &History, installed: i64) -> History {
    let mut builder = Builder::default();
    let since = |name: &String| {
        let created = context.index.read().namespace(name)?.meta.as_ref()?.created;
        Some((builder.namespace(name), if created > installed { created } else { i64::MIN }))
    };
    let kept: Vec<_> = history.namespaces().iter().map(since).collect();
    for row in history.rows() {
        if let Some((id, _)) = kept[row.namespace].filter(|(_, since)| row.slot.unix_seconds() >= *since) {
            for (signal, value) in row.reading.iter() {
                builder.add(row.slot.unix_millis(), id, signal, value);
            }
        }
    }
    builder.finish()
}
