//! What the webhooks need from the rest of the operator.

use std::sync::Arc;

use kube::Client;
use tidemark_cluster::events::EventWriter;
use tidemark_cluster::overrides::Signer;
use tidemark_cluster::review::Reviewer;
use tidemark_cluster::watch::SharedIndex;
use tidemark_state::StateHandle;

/// Every replica has all of this, whether it leads or not. Clones share everything.
#[derive(Clone)]
pub struct WebhookContext {
    pub client: Client,
    pub index: SharedIndex,
    pub state: StateHandle,
    pub events: EventWriter,
    pub reviewer: Arc<Reviewer>,
    pub signer: Signer,
    /// This is unique to this process.
    pub identity: Arc<str>,
    /// Says how many replicas are running, this one included.
    pub replicas: Arc<dyn Fn() -> u32 + Send + Sync>,
}
