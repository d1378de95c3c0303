//! Starts and stops the parts of the operator.

use std::sync::Arc;
use std::time::Duration;

use kube::Client;
use tidemark_cluster::events::EventWriter;
use tidemark_cluster::index::Index;
use tidemark_cluster::lease::Election;
use tidemark_cluster::review::Reviewer;
use tidemark_cluster::watch::SharedIndex;
use tidemark_predictor::{Handle, Role};
use tokio::sync::watch;
use tokio::task::JoinSet;

use crate::metrics::{Counters, Health, Tenants};
use crate::usage::Source;
use crate::{Context, Settings, Shared, policies, quota, replicas, sampler};

/// How long a replica that is stopping tries to hand over.
const FAREWELL: Duration = Duration::from_secs(3);

#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct StartError(pub String);

pub struct Operator {
    context: Context,
    election: Election,
    source: Source,
    installed: i64,
    tasks: JoinSet<()>,
}

/// The host's name for people, and a random part, since a restarted Pod keeps its name.
fn identity() -> String {
    let host = std::env::var("POD_NAME").or_else(|_| std::env::var("HOSTNAME")).unwrap_or_default();
    let host: String = host.chars().filter(|c| c.is_ascii_alphanumeric() || *c == '-').take(50).collect();
    let host = Some(host.trim_matches('-')).filter(|host| !host.is_empty()).unwrap_or("tidemark");
    format!("{host}-{:08x}", fastrand::u32(..))
}

impl Operator {
    /// Starts the watches. Nothing is written before [`Self::run`]. The other replicas reach this
    /// one's predictor at `address`.
    pub fn new(
        client: Client,
        settings: Settings,
        shared: &Shared,
        predictor: Handle,
        reviewer: Arc<Reviewer>,
        source: Source,
        address: &str,
    ) -> Self {
        predictor.set_ready(false);
        predictor.set_role(Role::Follower { address: None });
        let (identity, index) = (identity(), SharedIndex::new(Index::new(&settings.namespace)));
        let election =
            Election::new(client.clone(), &settings.namespace, &identity, address, settings.lease_duration);
        let (leadership, counters) = (election.leadership(), Counters::default());
        let health =
            Health { counters: counters.clone(), leadership: leadership.clone(), index: index.clone() };
        predictor.register(Box::new(health));
        predictor.register_tenant_metrics(Box::new(Tenants(index.clone())));
        let tasks = index.watch_all(&client);
        let context = Context {
            events: EventWriter::spawn(client.clone(), &identity),
            client,
            settings: Arc::new(settings),
            identity: identity.into(),
            index,
            predictor,
            leadership,
            reviewer,
            signer: shared.signer.clone(),
            usage: watch::Sender::new(None),
            plan: watch::Sender::default(),
            hooks: Arc::default(),
            counters,
        };
        Self { context, election, source, installed: shared.installed, tasks }
    }

    pub fn context(&self) -> &Context {
        &self.context
    }

    /// Adds a task that lasts as long as the operator. If it ends or panics, the operator fails.
    pub fn spawn(&mut self, task: impl Future<Output = ()> + Send + 'static) {
        self.tasks.spawn(task);
    }

    /// Works until `stop`, and then hands the Lease over.
    pub async fn run(mut self, stop: impl Future<Output = ()>) -> Result<(), String> {
        let context = self.context.clone();
        self.spawn(replicas::pass_on_role(context.clone()));
        self.spawn(replicas::count(context.clone()));
        self.spawn(sampler::run(context.clone(), self.source.clone(), self.installed));
        self.spawn(sampler::share_decisions(context.clone()));
        self.spawn(quota::run(context.clone()));
        self.spawn(policies::run(context.clone()));
        self.spawn(crate::peaks::run(context.clone()));
        self.spawn(crate::savings::run(context.clone()));
        crate::eligibility::install(&context);
        let campaign = async {
            // A replica that cannot read the cluster must not take the Lease from one that can.
            context.index.loaded().await;
            tracing::info!("read the cluster: {} namespaces", context.index.read().namespaces().len());
            context.predictor.set_ready(true);
            self.election.run().await
        };
        let outcome = tokio::select! {
            never = campaign => match never {},
            ended = self.tasks.join_next() => match ended {
                Some(Err(error)) => Err(format!("a part of the operator failed: {error}")),
                _ => Err("a part of the operator stopped".to_owned()),
            },
            () = stop => Ok(()),
        };
        self.tasks.shutdown().await;
        let farewell = async { tokio::try_join!(self.election.resign(), replicas::leave(&context)) };
        if !matches!(tokio::time::timeout(FAREWELL, farewell).await, Ok(Ok(_))) {
            tracing::warn!("could not hand the Lease over; the others take it when it runs out");
        }
        outcome
    }
}
