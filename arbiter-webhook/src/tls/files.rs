//! A certificate that something else renews, such as cert-manager.

use std::path::Path;

use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{PrivateKeyDer, ServerName};

use super::{Candidate, certificates};

/// Reads `tls.crt`, `tls.key` and `ca.crt`. Without the last, the end of the chain is the CA.
pub fn from_folder(folder: &Path, host: &str) -> Result<Candidate, String> {
    let wrong = |name: &str, why: &dyn std::fmt::Display| format!("{}: {why}", folder.join(name).display());
    let read = |name: &str| std::fs::read(folder.join(name)).map_err(|error| wrong(name, &error));
    let chain = certificates(&read("tls.crt")?);
    let (leaf, end) =
        chain.first().zip(chain.last()).ok_or_else(|| wrong("tls.crt", &"it holds no PEM certificate"))?;
    let parsed =
        rustls::server::ParsedCertificate::try_from(leaf).map_err(|error| wrong("tls.crt", &error))?;
    let name = ServerName::try_from(host).map_err(|error| format!("{host}: {error}"))?;
    rustls::client::verify_server_name(&parsed, &name).map_err(|error| wrong("tls.crt", &error))?;

    let key = PrivateKeyDer::from_pem_slice(&read("tls.key")?)
        .map_err(|_| wrong("tls.key", &"it holds no PEM key"))?;
    let roots = Some(certificates(&read("ca.crt").unwrap_or_default())).filter(|roots| !roots.is_empty());
    let roots = roots.unwrap_or_else(|| vec![end.clone()]);
    Candidate::new(chain, key, roots)
        .map_err(|error| wrong("tls.key", &format!("it does not go with tls.crt: {error}")))
}
