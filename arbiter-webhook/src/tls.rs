//! The certificate that the webhooks serve. A new one is presented only once the API server has had
//! time to trust its CA, so a rotation fails no call.

mod authority;
mod files;

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use arc_swap::ArcSwapOption;
pub use authority::DEFAULT_CA_LIFETIME;
pub(crate) use authority::SelfMade;
pub(crate) use files::from_folder;
use rustls::ServerConfig;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::server::{ClientHello, ResolvesServerCert};
use rustls::sign::CertifiedKey;

pub(crate) type Certificate = CertificateDer<'static>;

pub(crate) fn certificates(pem: &[u8]) -> Vec<Certificate> {
    CertificateDer::pem_slice_iter(pem).filter_map(Result::ok).filter(|it| expiry(it).is_some()).collect()
}

pub(crate) fn pem(certificate: &Certificate) -> String {
    use base64::Engine;
    let lines: Vec<_> =
        certificate.chunks(48).map(|line| base64::engine::general_purpose::STANDARD.encode(line)).collect();
    format!("-----BEGIN CERTIFICATE-----\n{}\n-----END CERTIFICATE-----\n", lines.join("\n"))
}

/// Unix seconds.
pub(crate) fn expiry(certificate: &Certificate) -> Option<i64> {
    Some(x509_parser::parse_x509_certificate(certificate).ok()?.1.validity().not_after.timestamp())
}

/// A certificate that could be served, and what the API server must trust for it.
#[derive(Clone, Debug)]
pub(crate) struct Candidate {
    pub roots: Vec<Certificate>,
    pub key: Arc<CertifiedKey>,
    pub expires: i64,
}

impl Candidate {
    fn new(
        chain: Vec<Certificate>,
        key: PrivateKeyDer<'static>,
        roots: Vec<Certificate>,
    ) -> Result<Self, String> {
        let expires = chain.iter().filter_map(expiry).min().ok_or("it holds no certificate")?;
        let key = CertifiedKey::from_der(chain, key, &tidemark_predictor::tls_provider())
            .map_err(|error| error.to_string())?;
        Ok(Self { roots, key: Arc::new(key), expires })
    }
}

#[derive(Debug, Default)]
pub(crate) struct Presented(pub ArcSwapOption<Candidate>);

impl ResolvesServerCert for Presented {
    fn resolve(&self, _: ClientHello) -> Option<Arc<CertifiedKey>> {
        self.0.load().as_ref().map(|candidate| candidate.key.clone())
    }
}

impl Presented {
    pub fn server_config(self: &Arc<Self>) -> Result<Arc<ServerConfig>, rustls::Error> {
        let mut config = ServerConfig::builder_with_provider(tidemark_predictor::tls_provider())
            .with_safe_default_protocol_versions()?
            .with_no_client_auth()
            .with_cert_resolver(self.clone());
        config.alpn_protocols = vec![b"h2".to_vec(), b"http/1.1".to_vec()];
        Ok(Arc::new(config))
    }
}

/// Since when each CA has been in the registered bundle.
#[derive(Debug, Default)]
pub(crate) struct Trust(HashMap<Vec<u8>, Instant>);

impl Trust {
    pub fn see(&mut self, bundle: &[Certificate]) {
        let since = |root: &Certificate| self.0.get(&**root).copied().unwrap_or_else(Instant::now);
        self.0 = bundle.iter().map(|root| (root.to_vec(), since(root))).collect();
    }

    /// For how long all of its CAs have been trusted, if they are.
    pub fn of(&self, candidate: &Candidate) -> Option<Duration> {
        candidate.roots.iter().map(|root| self.0.get(&**root).map(Instant::elapsed)).min()?
    }

    /// The newest candidate that has been trusted for `settle`; failing that, the one trusted longest.
    pub fn choose<'a>(
        &self,
        oldest_first: &'a [Candidate],
        settle: Duration,
        now: i64,
    ) -> Option<&'a Candidate> {
        let lasting = || oldest_first.iter().filter(|it| it.expires > now + settle.as_secs() as i64);
        let settled = lasting().rfind(|it| self.of(it).is_some_and(|span| span >= settle));
        let trusted = |it: &&Candidate| self.of(it).is_some();
        let valid = || oldest_first.iter().rfind(|it| it.expires > now && trusted(it));
        settled.or_else(|| lasting().find(trusted)).or_else(valid).or(oldest_first.last())
    }
}
