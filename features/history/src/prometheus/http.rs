//! One request to the HTTP API, within limits of time and size.

use std::path::PathBuf;
use std::time::Duration;

use reqwest::header::{AUTHORIZATION, HeaderMap, HeaderValue};
use reqwest::redirect::Policy;
use reqwest::{Body, Certificate, StatusCode, Url};
use tidemark_plumbing::body::{BodyError, read_capped};

use super::config::Config;
use crate::error::Error;
use crate::json::{self, Series};
use crate::limits::{MAX_RESPONSE_BYTES, REQUEST_TIMEOUT};
use crate::notes::printable;

const MAX_REDIRECTS: usize = 5;
const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);

pub struct QueryAnswer {
    pub series: Vec<Series>,
    pub warnings: Vec<String>,
}

pub struct QueryError {
    pub message: String,
    /// Whether a shorter range may succeed.
    pub too_much: bool,
}

impl From<String> for QueryError {
    fn from(message: String) -> Self {
        Self { message, too_much: false }
    }
}

fn no_answer(error: &(dyn std::error::Error + 'static)) -> QueryError {
    let causes = std::iter::successors(error.source(), |error| error.source());
    let cause = causes.last().map_or_else(|| "the request failed".into(), ToString::to_string);
    format!("no answer ({cause}); check the address, and that Prometheus is up").into()
}

#[derive(Clone)]
pub struct Http {
    client: reqwest::Client,
    base: Url,
    token_file: Option<PathBuf>,
    /// The address without its password or parameters, for messages.
    pub origin: String,
}

impl Http {
    pub fn new(config: &Config) -> Result<Self, Error> {
        let base = Url::parse(config.url.trim()).ok().filter(|url| matches!(url.scheme(), "http" | "https"));
        let base = base.ok_or_else(|| {
            Error::new("Prometheus", "the address is not an HTTP URL; write it like http://localhost:9090")
        })?;
        let home = base.origin();
        let origin = format!("{}{}", home.ascii_serialization(), base.path().trim_end_matches('/'));
        let mut headers = HeaderMap::new();
        if let Some(tenant) = &config.tenant {
            let tenant = HeaderValue::from_str(tenant)
                .map_err(|_| Error::new(&origin, "the tenant holds a control character; remove it"))?;
            headers.insert("x-scope-orgid", tenant);
        }
        let redirects = Policy::custom(move |attempt| {
            if attempt.url().origin() == home && attempt.previous().len() <= MAX_REDIRECTS {
                attempt.follow()
            } else {
                attempt.stop()
            }
        });
        let mut client = reqwest::Client::builder()
            .default_headers(headers)
            .redirect(redirects)
            .connect_timeout(CONNECT_TIMEOUT)
            .timeout(REQUEST_TIMEOUT);
        // A port-forward is the usual way in, and a company's proxy cannot reach it.
        if matches!(base.host_str(), Some("localhost" | "127.0.0.1" | "[::1]")) {
            client = client.no_proxy();
        }
        if let Some(path) = &config.ca_file {
            let pem = std::fs::read(path)
                .map_err(|e| Error::new(path.display(), format!("cannot read it: {e}")))?;
            let roots = Certificate::from_pem_bundle(&pem).ok().filter(|roots| !roots.is_empty());
            let roots = roots.ok_or_else(|| Error::new(path.display(), "it holds no PEM certificate"))?;
            client = roots.into_iter().fold(client, reqwest::ClientBuilder::add_root_certificate);
        }
        let client = client.build().map_err(|e| Error::new(&origin, format!("cannot set up TLS: {e:?}")))?;
        Ok(Self { client, base, token_file: config.bearer_token_file.clone(), origin })
    }

    pub async fn get(&self, endpoint: &str, parameters: &[(&str, &str)]) -> Result<QueryAnswer, QueryError> {
        let mut url = self.base.clone();
        url.set_path(&format!("{}/api/v1/{endpoint}", self.base.path().trim_end_matches('/')));
        let mut request = self.client.get(url).query(parameters);
        if let Some(path) = self.token_file.clone() {
            request = request.header(AUTHORIZATION, blocking(move || bearer(path)).await??);
        }
        let response = request.send().await.map_err(|error| no_answer(&error))?;
        let status = response.status();
        let body = match read_capped(Body::from(response), MAX_RESPONSE_BYTES).await {
            Ok(body) => body,
            Err(BodyError::TooLarge) => {
                let message =
                    format!("the answer is over {} MiB; ask for fewer series", MAX_RESPONSE_BYTES >> 20);
                return Err(QueryError { message, too_much: true });
            }
            Err(error) => return Err(no_answer(&error)),
        };
        if !status.is_success() {
            return Err(refusal(status, &body));
        }
        Ok(blocking(move || parse(&body)).await??)
    }
}

/// Keeps parsing and disk off the threads that answer calls.
pub async fn blocking<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> Result<T, String> {
    tokio::task::spawn_blocking(work).await.map_err(|error| error.to_string())
}

/// The token is read for each request, because Kubernetes rotates projected tokens.
fn bearer(path: PathBuf) -> Result<HeaderValue, String> {
    let name = path.display();
    let token = std::fs::read_to_string(&path)
        .map_err(|error| format!("cannot read the token in {name}: {error}"))?;
    let header =
        HeaderValue::from_str(&format!("Bearer {}", token.trim())).ok().filter(|_| !token.trim().is_empty());
    let mut header = header.ok_or_else(|| format!("{name} must hold the token alone, on one line"))?;
    header.set_sensitive(true);
    Ok(header)
}

fn parse(body: &[u8]) -> Result<QueryAnswer, String> {
    let mut series = Vec::new();
    let warnings = json::read(body, &mut |one| {
        series.push(one);
        Ok(())
    });
    let warnings = warnings.map_err(|error| match body.trim_ascii_start().first() {
        Some(b'{') => error.message,
        _ => "the answer is not JSON; check that the address is Prometheus's, and not a login page".into(),
    })?;
    Ok(QueryAnswer { series, warnings })
}

fn refusal(status: StatusCode, body: &[u8]) -> QueryError {
    #[derive(serde::Deserialize)]
    struct Refusal {
        error: String,
    }
    let reason = serde_json::from_slice::<Refusal>(body).ok();
    let reason = printable(reason.as_ref().map_or(body.trim_ascii(), |reason| reason.error.as_bytes()), 300);
    let fix = match status.as_u16() {
        300..400 => "redirects are followed only within one host, so give the final address",
        401 | 403 => "check the bearer token and the tenant",
        404 => "give the address up to, and without, /api/v1",
        400 | 422 => "check the query, or use a recording rule",
        _ => "try again later",
    };
    QueryError {
        message: format!("the server answered {status} ({reason}); {fix}"),
        too_much: matches!(status.as_u16(), 422 | 503 | 504),
    }
}
