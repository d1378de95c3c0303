//! What every part of a running operator shares.

use std::sync::Arc;
use std::time::Duration;

use kube::Client;
use parking_lot::RwLock;
use tidemark_cluster::events::EventWriter;
use tidemark_cluster::index::Index;
use tidemark_cluster::lease::Leadership;
use tidemark_cluster::review::Reviewer;
use tidemark_cluster::watch::SharedIndex;
use tidemark_features::Reading;
use tidemark_predictor::Handle;
use tokio::sync::watch;

use crate::metrics::Counters;
use crate::overrides::Signer;
use crate::quota::Plan;
use crate::usage::Measurement;

#[derive(Clone, Debug)]
pub struct Settings {
    /// Where Tidemark keeps its Leases and Secrets. No policy selects it.
    pub namespace: String,
    pub lease_duration: Duration,
    pub sample_interval: Duration,
    /// How long Pods wait for a node before that counts as contention.
    pub unschedulable_after: Duration,
    /// How much history to read from Prometheus.
    pub backfill: Duration,
}

/// Clones share everything.
#[derive(Clone)]
pub struct Context {
    pub client: Client,
    pub settings: Arc<Settings>,
    /// Unique to this process.
    pub identity: Arc<str>,
    pub index: SharedIndex,
    pub predictor: Handle,
    pub leadership: Leadership,
    pub events: EventWriter,
    pub reviewer: Arc<Reviewer>,
    /// The same on every replica.
    pub signer: Signer,
    /// The leader's newest reading of usage, from all sources. `None` while none of them answers.
    pub usage: watch::Sender<Option<Arc<Measurement>>>,
    /// The leader's newest plan; empty on a follower, which reads [`crate::Managed`] instead.
    pub plan: watch::Sender<Arc<Plan>>,
    pub hooks: Arc<RwLock<Hooks>>,
    pub(crate) counters: Counters,
}

/// Where other parts of the operator add to the work of this one. Each runs on the leader. Those that
/// are given the index run under its lock, and must not take it again.
#[derive(Default)]
pub struct Hooks {
    /// More sources of usage, asked with the time at each sample. They fill what the main one lacks.
    pub usage: Vec<UsageSource>,
    /// Add signals to a namespace's sample before it is learned.
    pub sample: Vec<SampleHook>,
}

pub type UsageSource = Box<dyn Fn(i64) -> Option<Measurement> + Send + Sync>;
pub type SampleHook = Box<dyn Fn(&Index, &str, Option<&Measurement>, &mut Reading) + Send + Sync>;

impl Context {
    /// Stores state with the model. What fails to get there is made again from the next sample.
    pub async fn attach(&self, attachments: Vec<tidemark_predictor::Attachment>) {
        if !attachments.is_empty()
            && let Err(status) = self.predictor.attach(attachments).await
        {
            tracing::debug!("storing state with the model: {}", status.message());
        }
    }

    /// The term in which this replica may write: it leads, and its index is complete. Pass the term to
    /// [`Leadership::fenced`] with each write. This takes the index's lock.
    pub fn writable(&self) -> Option<u64> {
        self.leadership.term().filter(|_| self.index.read().is_synced())
    }
}
