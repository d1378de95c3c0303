//! The calls as proto JSON over HTTP, and the routes for probes and scrapes.

use std::convert::Infallible;
use std::time::Duration;

use axum::body::Body;
use axum::extract::{FromRequestParts, Request, State};
use axum::http::request::Parts;
use axum::http::{HeaderValue, Method, StatusCode, header};
use axum::response::{IntoResponse, Response};
use axum::routing::{MethodFilter, MethodRouter, get, on};
use axum::{Json, Router};
use futures::{Stream, StreamExt, stream};
use serde::Serialize;
use serde::de::DeserializeOwned;
use tidemark_plumbing::body::{self, BodyError};
use tidemark_proto::v1::PredictResponse;
use tonic::Status;

use super::http_error::http_error;
use crate::access::{RequestSender, Right};
use crate::api::errors::{MAX_MESSAGE_BYTES, error_message};
use crate::api::{admin, audit, backup, forget, observe, predict, savings, watch};
use crate::scrape::scrape;
use crate::service::Service;

/// How much of a body that is too large is still read, so that its sender gets the answer.
const MAX_DISCARDED_BYTES: usize = 32 * MAX_MESSAGE_BYTES;
const BODY_TIMEOUT: Duration = Duration::from_secs(30);

impl<S: Sync> FromRequestParts<S> for RequestSender {
    type Rejection = Infallible;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Result<Self, Infallible> {
        Ok(RequestSender::new(&parts.headers, &parts.extensions))
    }
}

async fn message<T: DeserializeOwned>(request: Request) -> Result<T, Status> {
    // Any web page can make a browser post to loopback, where no token is asked for.
    if request.method() == Method::POST && request.headers().contains_key(header::ORIGIN) {
        return Err(Status::permission_denied(
            "a call with an Origin header comes from a web page, and is refused",
        ));
    }
    let mut incoming = request.into_body();
    let read = async {
        match body::read_capped(&mut incoming, MAX_MESSAGE_BYTES).await {
            Ok(body) => Ok(body),
            Err(BodyError::TooLarge) => {
                body::discard(&mut incoming, MAX_DISCARDED_BYTES).await;
                Err(Status::out_of_range("the body is over the limit of 1 MiB"))
            }
            Err(BodyError::Broken(error)) => {
                Err(Status::invalid_argument(format!("the body is cut short: {error}")))
            }
        }
    };
    let body = tokio::time::timeout(BODY_TIMEOUT, read)
        .await
        .map_err(|_| Status::deadline_exceeded("the body took over 30 s to arrive"))??;
    serde_json::from_slice(if body.trim_ascii().is_empty() { b"{}" } else { &body }).map_err(|error| {
        let cause: String = error.to_string().chars().take(400).collect();
        Status::invalid_argument(format!("the body is not this call's request in JSON: {cause}"))
    })
}

fn route<I, O, F>(
    methods: MethodFilter,
    name: &'static str,
    call: fn(Service, RequestSender, I) -> F,
    respond: fn(O) -> Response,
) -> MethodRouter<Service>
where
    I: DeserializeOwned + Send + 'static,
    O: 'static,
    F: Future<Output = Result<O, Status>> + Send + 'static,
{
    on(methods, move |State(service): State<Service>, sender: RequestSender, request: Request| async move {
        let message = message(request).await;
        let answer =
            service.metrics.measured(name, async { call(service.clone(), sender, message?).await }).await;
        answer.map_or_else(http_error, respond)
    })
}

fn json(message: impl Serialize) -> Response {
    Json(message).into_response()
}

/// A stream that fails ends with a line `{"error": ...}`.
fn lines(answers: impl Stream<Item = Result<PredictResponse, Status>> + Send + 'static) -> Response {
    let line = |answer: Result<PredictResponse, Status>| match answer {
        Ok(answer) => serde_json::to_string(&answer).map(|line| line + "\n"),
        Err(status) => {
            serde_json::to_string(&error_message(&status)).map(|error| format!("{{\"error\":{error}}}\n"))
        }
    };
    ([(header::CONTENT_TYPE, "application/x-ndjson")], Body::from_stream(answers.map(line))).into_response()
}

fn file(download: backup::Download) -> Response {
    let body = Body::from_stream(download.pieces);
    let mut response = ([(header::CONTENT_TYPE, "application/octet-stream")], body).into_response();
    // Escaping leaves only characters that a header may hold.
    let lack = download.lack.map(|lack| HeaderValue::try_from(lack.escape_default().to_string()));
    if let Some(Ok(lack)) = lack {
        response.headers_mut().insert("tidemark-backup-lacks", lack);
    }
    response
}

/// Anyone gets the metrics that name no namespace.
async fn metrics(State(service): State<Service>, sender: RequestSender) -> Response {
    let may_ask = service.config.access.is_none() || sender.has_token();
    let with_tenants = may_ask && service.authorize(&sender, Right::ReadAll).await.is_ok();
    match tokio::task::spawn_blocking(move || scrape(&service, with_tenants)).await {
        Ok(Ok(text)) => {
            ([(header::CONTENT_TYPE, "application/openmetrics-text; version=1.0.0; charset=utf-8")], text)
                .into_response()
        }
        _ => http_error(Status::internal("the metrics cannot be written")),
    }
}

fn probe(trouble: Option<String>) -> (StatusCode, String) {
    (
        if trouble.is_some() { StatusCode::SERVICE_UNAVAILABLE } else { StatusCode::OK },
        format!("{}\n", trouble.as_deref().unwrap_or("ok")),
    )
}

pub fn router(service: &Service) -> Router {
    let (post, any) = (MethodFilter::POST, MethodFilter::POST.or(MethodFilter::GET));
    Router::new()
        .route(
            "/v1/predict",
            route(
                post,
                "Predict",
                |service, sender, message| async move { predict::predict(&service, sender, message).await }, json,
            ),
        )
        .route(
            "/v1/batch-predict",
            route(
                post,
                "BatchPredict",
                |service, sender, message| async move { predict::batch_predict(&service, sender, message).await }, json,
            ),
        )
        .route(
            "/v1/observe",
            route(
                post,
                "Observe",
                |service, sender, message| async move { observe::observe_stream(&service, sender, stream::iter([Ok(message)])).await }, json,
            ),
        )
        .route(
            "/v1/watch",
            route(
                post,
                "Watch",
                |service, sender, message| async move { watch::watch(&service, sender, message).await }, lines,
            ),
        )
        .route(
            "/v1/tensor",
            route(
                any,
                "DescribeTensor",
                |service, sender, message| async move { predict::describe_tensor(&service, sender, message).await }, json,
            ),
        )
        .route(
            "/v1/savings",
            route(
                any,
                "GetSavings",
                |service, sender, message| async move { savings::get_savings(&service, sender, message).await }, json,
            ),
        )
        .route(
            "/v1/audit",
            route(
                any,
                "ListAudit",
                |service, sender, message| async move { audit::list_audit(&service, sender, message).await }, json,
            ),
        )
        .route(
            "/v1/models",
            route(
                any,
                "ListModels",
                |service, sender, message| async move { admin::list_models(&service, sender, message).await }, json,
            ),
        )
        .route(
            "/v1/models/add",
            route(
                post,
                "AddModel",
                |service, sender, message| async move { admin::add_model(&service, sender, message).await }, json,
            ),
        )
        .route(
            "/v1/models/canary",
            route(
                post,
                "SetCanary",
                |service, sender, message| async move { admin::set_canary(&service, sender, message).await }, json,
            ),
        )
        .route(
            "/v1/models/promote",
            route(
                post,
                "PromoteModel",
                |service, sender, message| async move { admin::promote_model(&service, sender, message).await }, json,
            ),
        )
        .route(
            "/v1/models/rollback",
            route(
                post,
                "RollBackModel",
                |service, sender, message| async move { admin::roll_back_model(&service, sender, message).await }, json,
            ),
        )
        .route(
            "/v1/models/remove",
            route(
                post,
                "RemoveModel",
                |service, sender, message| async move { admin::remove_model(&service, sender, message).await }, json,
            ),
        )
        .route(
            "/v1/backup",
            route(
                post,
                "Backup",
                |service, sender, message| async move { backup::backup(&service, sender, message).await }, file,
            ),
        )
        .route("/v1/forget", route(post, "Forget", |service, sender, message| async move { forget::forget(&service, sender, message).await }, json))
        .route("/", get(super::status::overview))
        .route("/namespaces/{name}", get(super::status::namespace))
        .route("/metrics", get(metrics))
        .route("/healthz", get(|State(service): State<Service>| async move { probe(service.why_not_alive()) }))
        .route("/readyz", get(|State(service): State<Service>| async move { probe(service.why_not_ready()) }))
        .fallback(|| async {
            http_error(Status::not_found("there is no such route; forecasts are at POST /v1/predict"))
        })
        .with_state(service.clone())
}
