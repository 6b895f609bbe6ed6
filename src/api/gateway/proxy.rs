//! A reverse proxy to one LLM provider, for those who have no gateway.

mod headers;
mod response;

use std::pin::pin;
use std::sync::Arc;
use std::task::Poll;
use std::time::Duration;

use anyhow::{Context, Result};
use axum::body::{Body, HttpBody};
use axum::extract::{Request, State};
use axum::http::request::Parts;
use axum::http::{HeaderValue, StatusCode};
use axum::response::{IntoResponse, Response};
use axum::routing::any;
use axum::{BoxError, Json, Router};
use futures::{StreamExt, stream};
use reqwest::{Client, RequestBuilder, redirect};
use serde_json::json;
use tokio::task;
use tokio::time::timeout;
use tonic::Status;

use super::exchange::Exchange;
use super::{Gateway, ROUTE_KEY};
use crate::Settings;
use crate::chat::Api;
use crate::settings::{Target, Upstream, seconds};
use crate::telemetry::gateway::{Gap, Via};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
/// The response's header with the id of its lines in the log.
const ID_HEADER: &str = "x-spanwatch-request-id";

struct Proxy {
    gateway: Arc<Gateway>,
    upstream: Upstream,
    client: Client,
    /// How long a client may send or read nothing.
    patience: Duration,
}

/// Why a request gets no response from the upstream.
struct Failure(StatusCode, String);

pub fn routes(gateway: Arc<Gateway>, upstream: Upstream, settings: &Settings) -> Result<Router> {
    // A redirect or a proxy from the environment would take the client's key to another host.
    let client = Client::builder().redirect(redirect::Policy::none()).no_proxy();
    let client =
        client.no_gzip().no_brotli().no_zstd().no_deflate().connect_timeout(CONNECT_TIMEOUT);
    let client = client.build().context("cannot set up the client for the upstream")?;
    let patience = seconds(settings.idle_timeout_seconds);
    let proxy = Arc::new(Proxy { gateway, upstream, client, patience });
    Ok(Router::new().route("/", any(forward)).route("/{*path}", any(forward)).with_state(proxy))
}

pub fn refuse(status: Status) -> Response {
    Failure(StatusCode::UNAUTHORIZED, status.message().into()).into_response()
}

/// A client that leaves drops this future, or later the response's body. Either ends the upstream's
/// request.
async fn forward(State(proxy): State<Arc<Proxy>>, request: Request) -> Result<Response, Failure> {
    let (head, body) = request.into_parts();
    let outside = || Failure(StatusCode::BAD_REQUEST, "the path leads outside the upstream".into());
    let url = proxy.upstream.url_for(headers::get(&head, ":path")).ok_or_else(outside)?;
    let request_id = match headers::get(&head, "x-request-id") {
        "" => format!("{:032x}", fastrand::u128(..)),
        given => given.into(),
    };
    let mut exchange = proxy.admit(&head, &request_id)?;
    let mut request = proxy.client.request(head.method.clone(), url);
    request = request.headers(headers::for_upstream(head.headers, exchange.policy().is_some()));
    if !body.is_end_stream() {
        request = request.body(proxy.upload(body, &mut exchange).await?);
    }

    let result = send(request, &mut exchange).await;
    let upstream = result.map_err(|error| {
        exchange.pass(Gap::Upstream);
        // The URL may have a key in its query.
        let cause = format!("{:#}", anyhow::Error::from(error.without_url()));
        tracing::warn!(cause, "the upstream gave no response");
        Failure(StatusCode::BAD_GATEWAY, format!("the upstream gave no response: {cause}"))
    })?;
    let mut response = response::relay(upstream, exchange, proxy.patience);
    if let Ok(id) = HeaderValue::try_from(request_id) {
        response.headers_mut().insert(ID_HEADER, id);
    }
    Ok(response)
}

async fn send(
    request: RequestBuilder,
    exchange: &mut Exchange,
) -> reqwest::Result<reqwest::Response> {
    let mut sent = pin!(request.send());
    let early = futures::poll!(sent.as_mut());
    // The connection's task gets to write the request before its prompt is read.
    task::yield_now().await;
    exchange.end_request();
    if let Poll::Ready(result) = early {
        return result;
    }
    loop {
        tokio::select! {
            result = sent.as_mut() => return result,
            () = exchange.progress() => {}
        }
    }
}

impl Proxy {
    fn admit(&self, head: &Parts, request_id: &str) -> Result<Exchange, Failure> {
        let (gateway, header) = (Arc::clone(&self.gateway), |name: &str| headers::get(head, name));
        if Api::of_request(header(":method"), header(":path")).is_none() {
            return Ok(Exchange::passing(gateway));
        }
        let target =
            Target { name: header(ROUTE_KEY), host: header(":authority"), path: header(":path") };
        let request = gateway.admit(Via::Proxy, target, request_id).map_err(|_| {
            Failure(
                StatusCode::BAD_REQUEST,
                format!("{ROUTE_KEY} names a route that is not in the settings"),
            )
        })?;
        Ok(Exchange::checked(gateway, request, header))
    }

    /// Shows the exchange as much of the body as it wants. The rest streams through.
    async fn upload(&self, body: Body, exchange: &mut Exchange) -> Result<reqwest::Body, Failure> {
        let (mut pieces, mut read) = (body.into_data_stream(), Vec::new());
        while exchange.reads_request() {
            let piece = timeout(self.patience, pieces.next()).await.map_err(|_| {
                Failure(
                    StatusCode::REQUEST_TIMEOUT,
                    "the body stalled for idle_timeout_seconds".into(),
                )
            })?;
            let Some(piece) = piece else { return Ok(read.into()) };
            let piece = piece
                .map_err(|_| Failure(StatusCode::BAD_REQUEST, "the body was cut short".into()))?;
            exchange.push_request(&piece);
            read.extend_from_slice(&piece);
        }
        let rest = tokio_stream::StreamExt::timeout(pieces, self.patience);
        let rest = rest.map(|piece| Ok::<_, BoxError>(piece??));
        Ok(reqwest::Body::wrap_stream(stream::iter([Ok(read.into())]).chain(rest)))
    }
}

impl IntoResponse for Failure {
    /// OpenAI's clients and Anthropic's both read this shape.
    fn into_response(self) -> Response {
        let Self(status, cause) = self;
        let kind = if status.is_server_error() { "api_error" } else { "invalid_request_error" };
        let error = json!({ "type": kind, "message": format!("spanwatch: {cause}") });
        (status, Json(json!({ "type": "error", "error": error }))).into_response()
    }
}
