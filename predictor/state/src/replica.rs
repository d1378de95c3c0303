//! Keeping followers in step. A leader sends its state and then each command that it applies; the
//! engine is deterministic, so a follower publishes the same snapshots, and loses nothing when it
//! takes over. A fresh copy of the state follows every checkpoint.

mod follower;
mod leader;

use tokio::net::TcpListener;

use crate::credentials::ReplicaCredentials;
use crate::handle::StateHandle;

/// Answers followers on `listener` while this replica leads, and follows while it does not.
/// It ends only if it cannot serve.
pub async fn run(
    state: &StateHandle,
    listener: TcpListener,
    credentials: ReplicaCredentials,
) -> std::io::Result<()> {
    tokio::select! {
        served = leader::serve(state.clone(), listener, &credentials) => served,
        never = follower::run(state, &credentials) => match never {},
    }
}
