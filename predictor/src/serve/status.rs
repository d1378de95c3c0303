//! The routes of the status page, which obey the API's access rules.

use axum::extract::{Path, State};
use axum::http::{HeaderValue, StatusCode, header};
use axum::response::{Html, IntoResponse, Response};
use tonic::Status;

use super::http_error;
use crate::access::{Right, Sender};
use crate::{Handle, pages};

const RECORDS: usize = 20;

async fn respond(
    handle: &Handle,
    sender: &Sender,
    right: Right<'_>,
    draw: impl FnOnce() -> Option<String> + Send + 'static,
) -> Response {
    let page = handle.measured("StatusPage", async {
        handle.limit(&handle.authorize(sender, right).await?)?;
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

pub async fn overview(State(handle): State<Handle>, sender: Sender) -> Response {
    let snapshot = handle.snapshot();
    let now = handle.now(&snapshot);
    respond(&handle, &sender, Right::ReadAll, move || Some(pages::overview(&snapshot, now))).await
}

pub async fn namespace(State(handle): State<Handle>, sender: Sender, Path(name): Path<String>) -> Response {
    let (snapshot, records) = (handle.snapshot(), handle.log.lock().newest(Some(&name), u128::MAX, RECORDS));
    let (now, shown) = (handle.now(&snapshot), name.clone());
    respond(&handle, &sender, Right::Read(&name), move || pages::namespace(&snapshot, &shown, now, &records))
        .await
}
