//! Where the API server reaches the webhooks.

use std::str::FromStr;

use k8s_openapi::ByteString;
use k8s_openapi::api::admissionregistration::v1::{ServiceReference, WebhookClientConfig};

/// An `https://` address with no user and no query.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct WebhookUrl {
    authority: String,
    host: String,
    port: u16,
    path: String,
}

impl FromStr for WebhookUrl {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let wrong = |why: &str| format!("{why}, as in https://127.0.0.1:9443");
        let url = reqwest::Url::parse(text).map_err(|_| wrong("it must be a URL"))?;
        let host = url.host_str().filter(|_| url.scheme() == "https");
        let host = host.ok_or_else(|| wrong("the API server calls webhooks over HTTPS only"))?;
        let plain = url.path().bytes().all(|byte| byte.is_ascii_alphanumeric() || b"/-_.".contains(&byte));
        let extras =
            url.query().or(url.fragment()).or(url.password()).is_some() || !url.username().is_empty();
        let port = url.port().unwrap_or(443);
        if extras || !plain || port == 0 {
            return Err(wrong("it may have only a host, a port other than 0 and a plain path"));
        }
        Ok(Self {
            authority: format!("{host}:{port}"),
            host: host.trim_matches(['[', ']']).to_owned(),
            port,
            path: url.path().trim_end_matches('/').to_owned(),
        })
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Endpoint {
    /// For an operator outside the cluster.
    Url(WebhookUrl),
    Service {
        namespace: String,
        name: String,
        port: u16,
    },
}

impl Endpoint {
    /// The name that the certificate must hold.
    pub(crate) fn host(&self) -> String {
        match self {
            Self::Url(url) => url.host.clone(),
            Self::Service { namespace, name, .. } => format!("{name}.{namespace}.svc"),
        }
    }

    pub(crate) fn default_listen(&self) -> String {
        match self {
            Self::Url(url) => url.authority.clone(),
            Self::Service { .. } => "0.0.0.0:9443".into(),
        }
    }

    pub(crate) fn prefix(&self) -> &str {
        match self {
            Self::Url(url) => &url.path,
            Self::Service { .. } => "",
        }
    }

    pub(crate) fn client_config(&self, path: &str, bundle: &str) -> WebhookClientConfig {
        let mut config =
            WebhookClientConfig { ca_bundle: Some(ByteString(bundle.into())), ..Default::default() };
        match self.clone() {
            Self::Url(url) => config.url = Some(format!("https://{}{}{path}", url.authority, url.path)),
            Self::Service { namespace, name, port } => {
                config.service = Some(ServiceReference {
                    namespace,
                    name,
                    port: Some(port.into()),
                    path: Some(path.into()),
                })
            }
        }
        config
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_url_is_https_and_plain() {
        let endpoint = Endpoint::Url("https://[::1]/hooks/".parse().unwrap());
        assert_eq!([endpoint.host(), endpoint.default_listen()], ["::1", "[::1]:443"]);
        assert_eq!(endpoint.client_config("/x", "").url.unwrap(), "https://[::1]:443/hooks/x");
        for wrong in
            ["", "127.0.0.1:9443", "http://a", "https://u@a", "https://a?b", "https://a/{x}", "https://a:0"]
        {
            assert!(wrong.parse::<WebhookUrl>().is_err(), "{wrong}");
        }
    }
}
