//! TLS from PEM files, which are read again when they change.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use axum_server::tls_rustls::RustlsConfig;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::server::WebPkiClientVerifier;
use rustls::{RootCertStore, ServerConfig};

#[derive(Clone, Debug)]
pub struct Tls {
    pub certificate: PathBuf,
    pub key: PathBuf,
    /// With it, clients need a certificate that it has signed.
    pub client_ca: Option<PathBuf>,
}

fn certificates(path: &Path) -> Result<Vec<CertificateDer<'static>>, String> {
    let read = CertificateDer::pem_file_iter(path).and_then(|all| all.collect::<Result<Vec<_>, _>>());
    let all = read.map_err(|error| format!("{}: {error}", path.display()))?;
    if all.is_empty() { Err(format!("{} holds no PEM certificate", path.display())) } else { Ok(all) }
}

/// The cryptography of every server. The Kubernetes, gRPC and HTTP clients use the same.
#[expect(
    deprecated,
    reason = "ring lacks post-quantum key exchange, but aws-lc-rs would add a large C build"
)]
pub fn tls_provider() -> Arc<rustls::crypto::CryptoProvider> {
    Arc::new(rustls::crypto::ring::default_provider())
}

impl Tls {
    pub(super) fn load(&self) -> Result<Arc<ServerConfig>, String> {
        let verifier = match &self.client_ca {
            Some(path) => {
                let mut roots = RootCertStore::empty();
                roots.add_parsable_certificates(certificates(path)?);
                let verifier =
                    WebPkiClientVerifier::builder_with_provider(roots.into(), tls_provider()).build();
                verifier.map_err(|error| format!("{}: {error}", path.display()))?
            }
            None => WebPkiClientVerifier::no_client_auth(),
        };
        let chain = certificates(&self.certificate)?;
        let key = PrivateKeyDer::from_pem_file(&self.key)
            .map_err(|error| format!("{} holds no usable PEM key: {error}", self.key.display()))?;

        let mut config = ServerConfig::builder_with_provider(tls_provider())
            .with_safe_default_protocol_versions()
            .map_err(|error| error.to_string())?
            .with_client_cert_verifier(verifier)
            .with_single_cert(chain, key)
            .map_err(|error| {
                format!(
                    "{} and {} are not a certificate and its key: {error}",
                    self.certificate.display(),
                    self.key.display()
                )
            })?;
        config.alpn_protocols = vec![b"h2".to_vec(), b"http/1.1".to_vec()];
        Ok(Arc::new(config))
    }

    pub(super) async fn keep_fresh(&self, config: &RustlsConfig) {
        let contents = || {
            [&self.certificate, &self.key]
                .into_iter()
                .chain(&self.client_ca)
                .map(|path| std::fs::read(path).ok())
                .collect::<Vec<_>>()
        };
        let mut seen = contents();
        loop {
            tokio::time::sleep(Duration::from_secs(2)).await;
            if std::mem::replace(&mut seen, contents()) != seen {
                match self.load() {
                    Ok(fresh) => config.reload_from_config(fresh),
                    Err(error) => tracing::warn!(error, "keeping the old certificate"),
                }
            }
        }
    }
}
