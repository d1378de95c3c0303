//! The calls as proto JSON over HTTP, and the routes for probes and scrapes.

use std::convert::Infallible;
use std::time::Duration;

use axum::body::Body;
use axum::extract::{FromRequestParts, Request, State};
use axum::http::request::Parts;
use axum::http::{Method, StatusCode, header};
use axum::response::{IntoResponse, Response};
use axum::routing::{MethodFilter, MethodRouter, get, on};
use axum::{Json, Router};
use futures::{Stream, StreamExt, stream};
use serde::Serialize;
use serde::de::DeserializeOwned;
use tidemark_proto::v1::PredictResponse;
use tonic::{Code, Status};

use crate::Handle;
use crate::access::{Right, Sender};
use crate::api::{MAX_MESSAGE_BYTES, error_message};

const BODY_TIMEOUT: Duration = Duration::from_secs(30);

impl<S: Sync> FromRequestParts<S> for Sender {
    type Rejection = Infallible;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Result<Self, Infallible> {
        Ok(Sender::new(&parts.headers, &parts.extensions))
    }
}

/// A gRPC status as an HTTP response with an `Error` in JSON.
pub fn http_error(status: Status) -> Response {
    let code = match status.code() {
        Code::InvalidArgument => StatusCode::BAD_REQUEST,
        Code::Unauthenticated => StatusCode::UNAUTHORIZED,
        Code::PermissionDenied => StatusCode::FORBIDDEN,
        Code::NotFound => StatusCode::NOT_FOUND,
        Code::DeadlineExceeded => StatusCode::REQUEST_TIMEOUT,
        Code::AlreadyExists | Code::FailedPrecondition => StatusCode::CONFLICT,
        Code::OutOfRange => StatusCode::PAYLOAD_TOO_LARGE,
        Code::ResourceExhausted => StatusCode::TOO_MANY_REQUESTS,
        Code::Unavailable => StatusCode::SERVICE_UNAVAILABLE,
        _ => StatusCode::INTERNAL_SERVER_ERROR,
    };
    let error = error_message(&status);
    let retry = error.retry_after_ms.map(|millis| [(header::RETRY_AFTER, millis.div_ceil(1000).to_string())]);
    let challenge = (code == StatusCode::UNAUTHORIZED).then_some([(header::WWW_AUTHENTICATE, "Bearer")]);
    (code, retry, challenge, Json(error)).into_response()
}

async fn message<T: DeserializeOwned>(request: Request) -> Result<T, Status> {
    // Any web page can make a browser post to loopback, where no token is asked for.
    if request.method() == Method::POST && request.headers().contains_key(header::ORIGIN) {
        return Err(Status::permission_denied(
            "a call with an Origin header comes from a web page, and is refused",
        ));
    }
    let (mut chunks, mut body) = (request.into_body().into_data_stream(), Vec::new());
    let read = async {
        let mut length = 0;
        // A little is read past the limit, since a client that is still sending would miss the answer.
        while let Some(chunk) = chunks.next().await.filter(|_| length <= 32 * MAX_MESSAGE_BYTES) {
            let chunk =
                chunk.map_err(|error| Status::invalid_argument(format!("the body is cut short: {error}")))?;
            length += chunk.len();
            if length <= MAX_MESSAGE_BYTES {
                body.extend_from_slice(&chunk);
            }
        }
        if length > MAX_MESSAGE_BYTES {
            Err(Status::out_of_range("the body is over the limit of 1 MiB"))
        } else {
            Ok(())
        }
    };
    tokio::time::timeout(BODY_TIMEOUT, read)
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
    call: fn(Handle, Sender, I) -> F,
    respond: fn(O) -> Response,
) -> MethodRouter<Handle>
where
    I: DeserializeOwned + Send + 'static,
    O: 'static,
    F: Future<Output = Result<O, Status>> + Send + 'static,
{
    on(methods, move |State(handle): State<Handle>, sender: Sender, request: Request| async move {
        let message = message(request).await;
        let answer = handle.measured(name, async { call(handle.clone(), sender, message?).await }).await;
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

fn file(pieces: impl Stream<Item = Result<Vec<u8>, Status>> + Send + 'static) -> Response {
    ([(header::CONTENT_TYPE, "application/octet-stream")], Body::from_stream(pieces)).into_response()
}

/// Anyone gets the metrics that name no namespace.
async fn metrics(State(handle): State<Handle>, sender: Sender) -> Response {
    let may_ask = handle.config.access.is_none() || sender.has_token();
    let with_tenants = may_ask && handle.authorize(&sender, Right::ReadAll).await.is_ok();
    match tokio::task::spawn_blocking(move || handle.scrape(with_tenants)).await {
        Ok(Ok(text)) => {
            ([(header::CONTENT_TYPE, "application/openmetrics-text; version=1.0.0; charset=utf-8")], text)
                .into_response()
        }
        _ => http_error(Status::internal("the metrics cannot be written")),
    }
}

fn probe(trouble: Option<&str>) -> (StatusCode, String) {
    (
        if trouble.is_some() { StatusCode::SERVICE_UNAVAILABLE } else { StatusCode::OK },
        format!("{}\n", trouble.unwrap_or("ok")),
    )
}

pub fn router(handle: &Handle) -> Router {
    let (post, any) = (MethodFilter::POST, MethodFilter::POST.or(MethodFilter::GET));
    let dead = |handle: &Handle| {
        (handle.jobs.is_closed() && !handle.stopping.is_cancelled()).then_some("the learner has stopped")
    };
    Router::new()
        .route("/v1/predict", route(post, "Predict", |h, s, m| async move { h.predict(s, m).await }, json))
        .route(
            "/v1/batch-predict",
            route(post, "BatchPredict", |h, s, m| async move { h.batch_predict(s, m).await }, json),
        )
        .route(
            "/v1/observe",
            route(
                post,
                "Observe",
                |h, s, m| async move { h.observe_stream(s, stream::iter([Ok(m)])).await },
                json,
            ),
        )
        .route("/v1/watch", route(post, "Watch", |h, s, m| async move { h.watch(s, m).await }, lines))
        .route(
            "/v1/tensor",
            route(any, "DescribeTensor", |h, s, m| async move { h.describe_tensor(s, m).await }, json),
        )
        .route(
            "/v1/savings",
            route(any, "GetSavings", |h, s, m| async move { h.get_savings(s, m).await }, json),
        )
        .route("/v1/audit", route(any, "ListAudit", |h, s, m| async move { h.list_audit(s, m).await }, json))
        .route(
            "/v1/models",
            route(any, "ListModels", |h, s, m| async move { h.list_models(s, m).await }, json),
        )
        .route(
            "/v1/models/add",
            route(post, "AddModel", |h, s, m| async move { h.add_model(s, m).await }, json),
        )
        .route(
            "/v1/models/canary",
            route(post, "SetCanary", |h, s, m| async move { h.set_canary(s, m).await }, json),
        )
        .route(
            "/v1/models/promote",
            route(post, "PromoteModel", |h, s, m| async move { h.promote_model(s, m).await }, json),
        )
        .route(
            "/v1/models/rollback",
            route(post, "RollBackModel", |h, s, m| async move { h.roll_back_model(s, m).await }, json),
        )
        .route(
            "/v1/models/remove",
            route(post, "RemoveModel", |h, s, m| async move { h.remove_model(s, m).await }, json),
        )
        .route("/v1/backup", route(post, "Backup", |h, s, m| async move { h.backup(s, m).await }, file))
        .route("/", get(super::status::overview))
        .route("/namespaces/{name}", get(super::status::namespace))
        .route("/metrics", get(metrics))
        .route("/healthz", get(move |State(handle): State<Handle>| async move { probe(dead(&handle)) }))
        .route("/readyz", get(|State(handle): State<Handle>| async move { probe(handle.unready()) }))
        .fallback(|| async {
            http_error(Status::not_found("there is no such route; forecasts are at POST /v1/predict"))
        })
        .with_state(handle.clone())
}
