//! Tidemark's own CAs. The Secret holds each as `ca-TIME.crt` and `ca-TIME.key`; every replica signs a
//! certificate for itself from them, and keeps that in memory.

use std::collections::BTreeMap;
use std::time::Duration;

use k8s_openapi::ByteString;
use k8s_openapi::api::core::v1::Secret;
use kube::api::{ObjectMeta, PostParams};
use kube::{Api, Client};
use rcgen::{
    BasicConstraints, CertificateParams, DnType, ExtendedKeyUsagePurpose, IsCa, Issuer, KeyPair,
    KeyUsagePurpose,
};
use rustls::pki_types::PrivatePkcs8KeyDer;
use tidemark_cluster::names::{MANAGED_BY, TIDEMARK, WEBHOOK};

use super::{Candidate, certificates, expiry};

/// A new CA is made when the newest is half way through this.
pub const DEFAULT_CA_LIFETIME: Duration = Duration::from_secs(365 * 24 * 3600);
/// How far behind the API server's clock may be.
const SKEW_SECONDS: i64 = 3600;

type Data = BTreeMap<String, ByteString>;

pub struct SelfMade {
    secrets: Api<Secret>,
    host: String,
    lifetime: i64,
    /// The Secret as it was last seen, from which it is made again if it is deleted.
    known: Data,
    signed: Vec<Candidate>,
}

fn params(
    names: Vec<String>,
    common_name: &str,
    now: i64,
    until: i64,
) -> Result<CertificateParams, rcgen::Error> {
    let at = |seconds: i64| rcgen::date_time_ymd(1970, 1, 1) + Duration::from_secs(seconds.max(0) as u64);
    let mut params = CertificateParams::new(names)?;
    params.distinguished_name.push(DnType::CommonName, common_name);
    (params.not_before, params.not_after) = (at(now - SKEW_SECONDS), at(until));
    Ok(params)
}

impl SelfMade {
    pub fn new(client: Client, namespace: &str, host: String, lifetime: Duration) -> Self {
        let secrets = Api::namespaced(client, namespace);
        let lifetime = lifetime.as_secs() as i64;
        Self { secrets, host, lifetime, known: Data::new(), signed: Vec::new() }
    }

    /// One for each CA that has not expired, oldest first. With `write`, the Secret is renewed first.
    pub async fn candidates(&mut self, write: bool, now: i64) -> Result<Vec<Candidate>, String> {
        let failed = |error| format!("the Secret {WEBHOOK}: {}", tidemark_cluster::describe(&error));
        let stored = self.secrets.get_opt(WEBHOOK).await.map_err(failed)?;
        let found = stored.as_ref().map(|secret| secret.data.clone().unwrap_or_default());
        let (mut data, mut signed) = self.usable(found.as_ref().unwrap_or(&self.known), now);
        if write {
            if signed.iter().all(|candidate| candidate.expires - now < self.lifetime / 2) {
                data.extend(self.generate(now).map_err(|error| format!("making a CA: {error}"))?);
                (data, signed) = self.usable(&data, now);
            }
            if found.as_ref() != Some(&data) {
                let labels = Some([(MANAGED_BY.into(), TIDEMARK.into())].into());
                let new = ObjectMeta { name: Some(WEBHOOK.into()), labels, ..Default::default() };
                let metadata = stored.map_or(new, |secret| secret.metadata);
                let secret = Secret { metadata, data: Some(data.clone()), ..Default::default() };
                match found {
                    Some(_) => self.secrets.replace(WEBHOOK, &PostParams::default(), &secret).await,
                    None => self.secrets.create(&PostParams::default(), &secret).await,
                }
                .map_err(failed)?;
            }
        }
        (self.known, self.signed) = (data, signed.clone());
        Ok(signed)
    }

    /// Leaves out what has expired or is damaged.
    fn usable(&self, data: &Data, now: i64) -> (Data, Vec<Candidate>) {
        let mut kept = Data::new();
        let mut signed = Vec::new();
        for (name, certificate) in data {
            let key = name.strip_suffix(".crt").and_then(|stem| data.get_key_value(&format!("{stem}.key")));
            let Some((key_name, key)) = key else { continue };
            if let Some(candidate) = self.sign(&certificate.0, &key.0, now).filter(|it| it.expires > now) {
                kept.extend([(name.clone(), certificate.clone()), (key_name.clone(), key.clone())]);
                signed.push(candidate);
            }
        }
        (kept, signed)
    }

    fn generate(&self, now: i64) -> Result<[(String, ByteString); 2], rcgen::Error> {
        let mut params = params(Vec::new(), &format!("Tidemark webhook CA {now}"), now, now + self.lifetime)?;
        params.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
        params.key_usages = vec![KeyUsagePurpose::KeyCertSign];
        let key = KeyPair::generate()?;
        let texts = [("crt", params.self_signed(&key)?.pem()), ("key", key.serialize_pem())];
        Ok(texts.map(|(ending, text)| (format!("ca-{now}.{ending}"), ByteString(text.into()))))
    }

    fn sign(&self, certificate: &[u8], key: &[u8], now: i64) -> Option<Candidate> {
        let roots = certificates(certificate);
        if let Some(signed) = self.signed.iter().find(|signed| signed.roots == roots) {
            return Some(signed.clone());
        }
        let root = roots.first()?;
        let key = KeyPair::from_pem(std::str::from_utf8(key).ok()?).ok()?;
        let public =
            x509_parser::parse_x509_certificate(root).ok()?.1.public_key().subject_public_key.data.to_vec();
        let issuer = (public == key.public_key_raw()).then(|| Issuer::from_ca_cert_der(root, key).ok())??;
        let mut params = params(vec![self.host.clone()], WEBHOOK, now, expiry(root)?).ok()?;
        params.extended_key_usages = vec![ExtendedKeyUsagePurpose::ServerAuth];
        let own = KeyPair::generate().ok()?;
        let chain = vec![params.signed_by(&own, &issuer).ok()?.der().clone()];
        Candidate::new(chain, PrivatePkcs8KeyDer::from(own.serialize_der()).into(), roots).ok()
    }
}
