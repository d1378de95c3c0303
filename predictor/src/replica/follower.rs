//! The follower's side.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use tidemark_features::{DAY, Slot};
use tidemark_proto::replica::replica_service_client::ReplicaServiceClient;
use tonic::Status;
use tonic::transport::{Channel, ClientTlsConfig, Endpoint};

use super::{Credentials, Piece, SERVER_NAME, seal, unseal};
use crate::clock::wall_millis;
use crate::learn::command::{Command, Outcome};
use crate::learn::learner::Job;
use crate::learn::state::State;
use crate::{Handle, Role};

const PATIENCE: Duration = Duration::from_secs(5);
const RETRY: Duration = Duration::from_millis(500);
/// A leader that began from nothing within this time takes a follower's model.
const YOUNG_MILLIS: i64 = 600_000;

/// A connection to the leader.
pub struct Link(ReplicaServiceClient<Channel>);

impl Link {
    async fn connect(address: &str, credentials: &Credentials) -> Result<Self, tonic::transport::Error> {
        let (identity, root) = credentials.for_tonic();
        let endpoint = Endpoint::from_shared(format!("https://{address}"))?
            .tls_config(
                ClientTlsConfig::new().identity(identity).ca_certificate(root).domain_name(SERVER_NAME),
            )?
            .connect_timeout(PATIENCE)
            .http2_keep_alive_interval(PATIENCE)
            .keep_alive_timeout(2 * PATIENCE);
        Ok(Self(ReplicaServiceClient::new(endpoint.connect().await?).max_decoding_message_size(usize::MAX)))
    }

    pub async fn forward(&self, command: &Command) -> Result<Outcome, Status> {
        let reply = self.0.clone().forward(seal(command)?).await;
        unseal(
            reply
                .map_err(|status| {
                    Status::unavailable(format!("the leader did not take that: {}", status.message()))
                })?
                .get_ref(),
        )
    }
}

/// A replica that starts with no disk may win the Lease from one that holds weeks of learning.
fn outranks(own: &State, leader: &State, wall_millis: i64) -> bool {
    let recent = own.engine.now().is_some_and(|now| Slot::containing(wall_millis) - now < DAY);
    recent
        && own.born < leader.born
        && wall_millis - leader.born < YOUNG_MILLIS
        && own.sequence > leader.sequence
}

async fn follow_one(
    handle: &Handle,
    address: &str,
    credentials: &Credentials,
) -> Result<(), Box<dyn std::error::Error + Send + Sync>> {
    let link = Arc::new(Link::connect(address, credentials).await?);
    let mut stream = link.0.clone().follow(seal(&())?).await?.into_inner();
    let (mut received, mut met) = (Vec::new(), false);
    while let Some(envelope) = stream.message().await? {
        match unseal(&envelope)? {
            Piece::Command(command) => {
                handle.jobs.send(Job::Apply(command, None)).await.map_err(|_| "stopping")?
            }
            Piece::State { bytes, last: false } => received.extend(bytes),
            Piece::State { bytes, last: true } => {
                received.extend(bytes);
                let bytes = std::mem::take(&mut received);
                let state = tokio::task::spawn_blocking(move || State::decode(&bytes)).await??;
                let own = if met { None } else { Some(handle.ask(Job::Copy).await?) };
                if let Some(own) = own.filter(|own| outranks(own, &state, wall_millis())) {
                    tracing::info!(
                        address,
                        "the leader has only just started learning, and gets this replica's model"
                    );
                    link.forward(&Command::Install(
                        tokio::task::spawn_blocking(move || own.to_bytes()).await??,
                    ))
                    .await?;
                }
                handle.jobs.send(Job::Adopt(Box::new(state))).await.map_err(|_| "stopping")?;
                if !std::mem::replace(&mut met, true) {
                    handle.leader.store(Some(link.clone()));
                    let records = handle.log.lock().all();
                    link.forward(&Command::Audit(records)).await?;
                    tracing::info!(address, "following the leader");
                }
            }
        }
    }
    Err("the leader ended the stream".into())
}

pub async fn follow(handle: &Handle, credentials: &Credentials) -> Infallible {
    let mut roles = handle.role.subscribe();
    loop {
        let role = roles.borrow_and_update().clone();
        let following = async {
            let Role::Follower { address: Some(address) } = &role else {
                return std::future::pending().await;
            };
            let mut last = String::new();
            loop {
                let error = follow_one(handle, address, credentials)
                    .await
                    .err()
                    .map(|error| error.to_string())
                    .unwrap_or_default();
                if handle.leader.swap(None).is_some() || error != last {
                    tracing::warn!(
                        address,
                        error,
                        "not following the leader; answering from the last snapshot"
                    );
                }
                last = error;
                tokio::time::sleep(RETRY).await;
            }
        };
        tokio::select! {
            () = following => {}
            _ = roles.changed() => handle.leader.store(None),
        }
    }
}
