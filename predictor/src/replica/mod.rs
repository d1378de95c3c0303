//! Keeping followers in step. A leader sends its state and then each command that it applies; the
//! engine is deterministic, so a follower publishes the same snapshots, and loses nothing when it
//! takes over. A fresh copy of the state follows every checkpoint.

mod follower;
mod leader;

use serde::Serialize;
use serde::de::DeserializeOwned;
use tidemark_proto::replica::Envelope;
use tidemark_storage::FORMAT;
use tokio::net::TcpListener;
use tonic::Status;
use tonic::transport::{Certificate, Identity};

pub(crate) use self::follower::Link;
use crate::Handle;

const SERVER_NAME: &str = "tidemark-replica";

/// The one self-signed certificate that every replica presents and trusts, in PEM.
#[derive(Clone, PartialEq, Eq)]
pub struct Credentials {
    pub certificate: String,
    pub key: String,
}

impl Credentials {
    pub fn generate() -> Result<Self, rcgen::Error> {
        let made = rcgen::generate_simple_self_signed([SERVER_NAME.to_owned()])?;
        Ok(Self { certificate: made.cert.pem(), key: made.signing_key.serialize_pem() })
    }

    fn for_tonic(&self) -> (Identity, Certificate) {
        (Identity::from_pem(&self.certificate, &self.key), Certificate::from_pem(&self.certificate))
    }
}

fn seal(value: &impl Serialize) -> Result<Envelope, Status> {
    let payload = postcard::to_stdvec(value).map_err(|error| Status::internal(error.to_string()))?;
    Ok(Envelope { format: FORMAT, payload })
}

fn unseal<T: DeserializeOwned>(envelope: &Envelope) -> Result<T, Status> {
    if envelope.format != FORMAT {
        return Err(Status::failed_precondition(format!(
            "one replica speaks format {} and the other {FORMAT}",
            envelope.format
        )));
    }
    postcard::from_bytes(&envelope.payload)
        .map_err(|error| Status::internal(format!("a replica's message cannot be read: {error}")))
}

/// A message of the leader's stream.
#[derive(Serialize, serde::Deserialize)]
enum Piece {
    State { bytes: Vec<u8>, last: bool },
    Command(std::sync::Arc<crate::learn::command::Command>),
}

impl Handle {
    /// Answers followers on `listener` while this replica leads, and follows while it does not.
    /// Ends only if it cannot serve.
    pub async fn replicate(
        &self,
        listener: TcpListener,
        credentials: Credentials,
    ) -> Result<(), tonic::transport::Error> {
        tokio::select! {
            served = leader::serve(self.clone(), listener, &credentials) => served,
            never = follower::follow(self, &credentials) => match never {},
        }
    }
}
