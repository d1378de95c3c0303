//! The routes of the status page, which obey the API's access rules.

use axum::extract::{Path, State};
use axum::http::{HeaderValue, StatusCode, header};
use axum::response::{Html, IntoResponse, Response};
use tonic::Status;

use super::http_error::http_error;
use crate::access::{RequestSender, Right};
use crate::pages;
use crate::service::Service;

const RECORDS: usize = 20;

async fn respond(
    service: &Service,
    sender: &RequestSender,
    right: Right<'_>,
    draw: impl FnOnce() -> Option<String> + Send + 'static,
) -> Response {
    let page = service.metrics.measured("StatusPage", async {
        service.limit(&service.authorize(sender, right).await?)?;
        let drawn = tokio::task::spawn_blocking(draw)
            .await
            .map_err(|_| Status::internal("the page cannot be drawn"))?;
        drawn.ok_or_else(|| Status::not_found("this namespace is not known"))
    });
    match page.await {
        Ok(page) => ([(header::CACHE_CONTROL, "no-store")], Html(page)).into_response(),
        Err(status) => {
            let (page, (mut parts, _)) = (pages::refusal(&status), http_error(status).into_parts());
            parts.headers.remove(header::CONTENT_TYPE);
            parts.headers.remove(header::CONTENT_LENGTH);
            // This makes a browser ask for the token, as a password.
            if parts.status == StatusCode::UNAUTHORIZED {
                parts
                    .headers
                    .insert(header::WWW_AUTHENTICATE, HeaderValue::from_static("Basic realm=\"Tidemark\""));
            }
            (parts, Html(page)).into_response()
        }
    }
}

pub async fn overview(State(service): State<Service>, sender: RequestSender) -> Response {
    let snapshot = service.state.snapshot();
    let now = service.state.now(&snapshot);
    respond(&service, &sender, Right::ReadAll, move || Some(pages::overview(&snapshot, now))).await
}

pub async fn namespace(
    State(service): State<Service>,
    sender: RequestSender,
    Path(name): Path<String>,
) -> Response {
    let snapshot = service.state.snapshot();
    let records = service.state.audit_entries(Some(&name), u128::MAX, RECORDS);
    let now = service.state.now(&snapshot);
    let shown = name.clone();
    respond(&service, &sender, Right::Read(&name), move || pages::namespace(&snapshot, &shown, now, &records))
        .await
}
