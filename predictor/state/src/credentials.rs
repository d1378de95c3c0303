//! How replicas know each other.

use tonic::transport::{Certificate, ClientTlsConfig, Identity, ServerTlsConfig};

const SERVER_NAME: &str = "tidemark-replica";

/// The one self-signed certificate that every replica presents and trusts, in PEM.
#[derive(Clone, PartialEq, Eq)]
pub struct ReplicaCredentials {
    pub certificate: String,
    pub key: String,
}

impl ReplicaCredentials {
    pub fn generate() -> Result<Self, rcgen::Error> {
        let made = rcgen::generate_simple_self_signed([SERVER_NAME.to_owned()])?;
        Ok(Self { certificate: made.cert.pem(), key: made.signing_key.serialize_pem() })
    }

    pub(crate) fn client_tls(&self) -> ClientTlsConfig {
        ClientTlsConfig::new()
            .identity(Identity::from_pem(&self.certificate, &self.key))
            .ca_certificate(Certificate::from_pem(&self.certificate))
            .domain_name(SERVER_NAME)
    }

    pub(crate) fn server_tls(&self) -> ServerTlsConfig {
        ServerTlsConfig::new()
            .identity(Identity::from_pem(&self.certificate, &self.key))
            .client_ca_root(Certificate::from_pem(&self.certificate))
    }
}
