//! Feeds the index from the API server.

use std::fmt::Debug;
use std::sync::Arc;
use std::time::Duration;

use futures::StreamExt;
use k8s_openapi::api::{
    apps::v1 as apps, autoscaling::v2 as autoscaling, batch::v1 as batch, core::v1 as core,
};
use kube::runtime::watcher::{self, Config};
use kube::{Api, Client};
use parking_lot::RwLock;
use serde::de::DeserializeOwned;
use tidemark_plumbing::backoff::Backoff;
use tokio::sync::watch;
use tokio::task::JoinSet;

use crate::clock::now;
use crate::crd::{NodePolicy, QuotaForecast, QuotaPolicy};
use crate::errors::{describe, has_code};
use crate::index::{Index, Indexed};
use crate::read_lock::ReadGuard;
use crate::slim::VerticalPodAutoscaler;

const FIRST_RETRY: Duration = Duration::from_millis(250);
/// This is short, because Pods may be waiting on a quota for as long as a watch is down.
const LONGEST_RETRY: Duration = Duration::from_secs(4);

/// A watch that resumes says nothing, so only this long without a failure shows that it has.
const RECOVERED_AFTER: Duration = Duration::from_secs(16);
/// How often a kind whose CRD may be absent is asked for again.
const ABSENT_POLL: Duration = Duration::from_secs(2);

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

    pub fn update(&self, change: impl FnOnce(&mut Index)) {
        let mut index = self.index.write();
        change(&mut index);
        let revision = index.revision();
        drop(index);
        self.revisions.send_if_modified(|last| std::mem::replace(last, revision) != revision);
    }

    /// Fires after each change.
    pub fn changes(&self) -> watch::Receiver<u64> {
        self.revisions.subscribe()
    }

    pub async fn loaded(&self) {
        let mut changes = self.changes();
        while !self.read().is_loaded() && changes.changed().await.is_ok() {}
    }

    /// Starts every watch. They end when the set is dropped.
    pub fn watch_all(&self, client: &Client) -> JoinSet<()> {
        let mut tasks = JoinSet::new();
        let all = Config::default;
        tasks.spawn(self.watch::<core::Namespace>(client, all()));
        tasks.spawn(self.watch::<core::Node>(client, all()));
        tasks.spawn(self.watch::<core::Pod>(client, all()));
        tasks.spawn(self.watch::<core::ResourceQuota>(client, all()));
        tasks.spawn(self.watch::<core::LimitRange>(client, all()));
        tasks.spawn(self.watch::<core::ReplicationController>(client, all()));
        tasks.spawn(self.watch::<core::Event>(client, all().fields("reason=FailedCreate")));
        tasks.spawn(self.watch::<apps::Deployment>(client, all()));
        tasks.spawn(self.watch::<apps::ReplicaSet>(client, all()));
        tasks.spawn(self.watch::<apps::StatefulSet>(client, all()));
        tasks.spawn(self.watch::<apps::DaemonSet>(client, all()));
        tasks.spawn(self.watch::<batch::Job>(client, all()));
        tasks.spawn(self.watch::<autoscaling::HorizontalPodAutoscaler>(client, all()));
        tasks.spawn(self.watch_if_served::<VerticalPodAutoscaler>(client));
        tasks.spawn(self.watch::<NodePolicy>(client, all()));
        tasks.spawn(self.watch::<QuotaPolicy>(client, all()));
        tasks.spawn(self.watch::<QuotaForecast>(client, all()));
        tasks
    }

    /// Follows a kind whose CRD may be absent. Until it is served, there are none.
    pub fn watch_if_served<K>(&self, client: &Client) -> impl Future<Output = ()> + use<K>
    where
        K: Indexed + Clone + Debug + DeserializeOwned + Send + Sync + 'static,
    {
        self.update(Index::expect::<K>);
        let shared = self.clone();
        let api = Api::<K>::all(client.clone());
        async move {
            let mut absent = false;
            let mut last_complaint = String::new();
            loop {
                let mut events = watcher::watcher(api.clone(), Config::default()).boxed();
                let error = loop {
                    match events.next().await {
                        // This comes before each attempt to list, and would stop all writes until its end.
                        Some(Ok(watcher::Event::Init)) => {}
                        Some(Ok(event)) => {
                            absent = false;
                            shared.update(|index| index.handle(&event, now()));
                        }
                        Some(Err(error)) => break error,
                        None => return,
                    }
                };
                let refused =
                    |code| matches!(&error, watcher::Error::InitialListFailed(it) if has_code(it, code));
                if (refused(404) || refused(403)) && !absent {
                    absent = true;
                    shared.update(|index| index.handle(&watcher::Event::<K>::InitDone, now()));
                }
                let complaint = explain(&error);
                if !refused(404) && complaint != last_complaint {
                    tracing::warn!("watching {}: {complaint}", K::plural(&()));
                }
                last_complaint = complaint;
                tokio::time::sleep(ABSENT_POLL).await;
            }
        }
    }

    /// Follows one kind for ever. The index is not loaded from this call until its first list ends.
    pub fn watch<K>(&self, client: &Client, config: Config) -> impl Future<Output = ()> + use<K>
    where
        K: Indexed + Clone + Debug + DeserializeOwned + Send + Sync + 'static,
    {
        self.update(Index::expect::<K>);
        let shared = self.clone();
        let mut events = watcher::watcher(Api::<K>::all(client.clone()), config).boxed();
        async move {
            let mut backoff = Backoff::new(FIRST_RETRY, LONGEST_RETRY);
            let mut failed_at = tokio::time::Instant::now();
            while let Some(event) = events.next().await {
                match event {
                    Ok(event) => shared.update(|index| index.handle(&event, now())),
                    Err(error) => {
                        if failed_at.elapsed() > RECOVERED_AFTER {
                            backoff.reset();
                        }
                        tracing::warn!("watching {}: {}", K::plural(&()), explain(&error));
                        tokio::time::sleep(backoff.next_wait()).await;
                        failed_at = tokio::time::Instant::now();
                    }
                }
            }
        }
    }
}

fn explain(error: &watcher::Error) -> String {
    use watcher::Error::{InitialListFailed, WatchError, WatchFailed, WatchStartFailed};
    match error {
        InitialListFailed(error) | WatchStartFailed(error) | WatchFailed(error) => describe(error),
        WatchError(status) => status.message.clone(),
        other => other.to_string(),
    }
}
