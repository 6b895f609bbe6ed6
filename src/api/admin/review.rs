//! The review page, and the routes by which it reads captures and writes labels.

use std::net::IpAddr;
use std::sync::Arc;

use axum::body::Body;
use axum::extract::{Path, Query, Request, State};
use axum::http::header::{CACHE_CONTROL, CONTENT_TYPE, HOST, X_CONTENT_TYPE_OPTIONS};
use axum::http::uri::Authority;
use axum::http::{HeaderValue, StatusCode};
use axum::middleware::{map_request, map_response};
use axum::response::{IntoResponse, Redirect, Response};
use axum::routing::{get, put};
use axum::{Json, Router};
use futures::stream;
use serde::Deserialize;
use serde_json::json;
use tonic::Status;

use crate::api::access::Access;
use crate::api::followup::Followup;
use crate::api::http::{Refusal, page};
use crate::capture::{self, Export, Filter, Marked};

/// They hold no captures, and a browser cannot send a token for them.
const FILES: [page::File; 7] = [
    ("/review", "text/html", include_str!("review/index.html")),
    ("/review/base.css", "text/css", include_str!("../http/playground/style.css")),
    ("/review/style.css", "text/css", include_str!("review/style.css")),
    ("/review/app.js", "text/javascript", include_str!("review/app.js")),
    ("/review/api.js", "text/javascript", include_str!("review/api.js")),
    ("/review/draft.js", "text/javascript", include_str!("review/draft.js")),
    ("/review/view.js", "text/javascript", include_str!("review/view.js")),
];

type Shared = State<Arc<Followup>>;

pub fn routes(followup: Arc<Followup>, access: &Access) -> Router {
    // A page of another site cannot PUT without a preflight, which is refused.
    let mut calls = Router::new()
        .route("/review/queue", get(queue))
        .route("/review/captures/{number}", get(one))
        .route("/review/captures/{number}/label", put(label))
        .route("/review/rows", get(rows))
        .with_state(followup)
        .layer(map_response(keep_private));
    if !access.has_credentials() {
        calls = calls.route_layer(map_request(refuse_host_names));
    }
    let calls = access.guard(calls, |status| Refusal::from(status).into_response());
    calls.merge(page::routes(&FILES)).route("/", get(Redirect::temporary("review")))
}

async fn queue(followup: Shared, Query(filter): Query<Filter>) -> Result<Response, Refusal> {
    let queue = followup.captures()?.with_store(move |store| store.queue(&filter)).await?;
    Ok(Json(queue).into_response())
}

async fn one(followup: Shared, Path(number): Path<i64>) -> Result<Response, Refusal> {
    let stored = followup.captures()?.with_store(move |store| store.get(number)).await?;
    Ok(Json(stored).into_response())
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Label {
    spans: Option<Vec<Marked>>,
}

async fn label(
    followup: Shared,
    Path(number): Path<i64>,
    Json(Label { spans }): Json<Label>,
) -> Result<StatusCode, Refusal> {
    followup.captures()?.with_store(move |store| store.review(number, spans)).await?;
    Ok(StatusCode::NO_CONTENT)
}

/// What `data export` prints, for a store whose file is out of reach.
async fn rows(followup: Shared, Query(export): Query<Export>) -> Result<Response, Refusal> {
    let captures = followup.captures()?.clone();
    let cursor = captures.with_store(|store| export.begin(store)).await?;
    let pages = stream::try_unfold((captures, cursor), async |(captures, mut cursor)| {
        let next = captures.with_store(|store| Ok((cursor.next_page(store)?, cursor)));
        let (rows, cursor) = next.await?;
        let lines = String::from_iter(rows.iter().map(|row| format!("{}\n", json!(row))));
        Ok::<_, capture::Error>((!rows.is_empty()).then_some((lines, (captures, cursor))))
    });
    Ok(([(CONTENT_TYPE, "application/x-ndjson")], Body::from_stream(pages)).into_response())
}

async fn keep_private(mut response: Response) -> Response {
    for (name, value) in [(CACHE_CONTROL, "no-store"), (X_CONTENT_TYPE_OPTIONS, "nosniff")] {
        response.headers_mut().insert(name, HeaderValue::from_static(value));
    }
    response
}

/// Any web page could otherwise read the captures, by making its own name resolve to loopback.
async fn refuse_host_names(request: Request) -> Result<Request, Refusal> {
    let header = || Authority::try_from(request.headers().get(HOST)?.as_bytes()).ok();
    let is_direct = request.uri().authority().cloned().or_else(header).is_some_and(|authority| {
        let host = authority.host().trim_matches(['[', ']']);
        host.eq_ignore_ascii_case("localhost") || host.parse::<IpAddr>().is_ok()
    });
    let cause = "without admin_token_file, open this page by an IP address or as localhost";
    if is_direct { Ok(request) } else { Err(Status::permission_denied(cause).into()) }
}
