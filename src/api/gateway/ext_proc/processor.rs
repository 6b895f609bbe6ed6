//! One of Envoy's streams: its messages in, to an exchange, and that one's bytes out. Bytes that
//! need no decision go on first, and are read afterwards.

use std::sync::Arc;

use tonic::{Status, Streaming};

use super::proto::processing_request::Request;
use super::proto::{HttpBody, HttpHeaders, ProcessingRequest};
use super::wire::{Replies, Side, Wire, header};
use crate::api::gateway::exchange::{Exchange, is_compressed};
use crate::api::gateway::{Gateway, misconfigured};
use crate::chat::Api;
use crate::policy::ResponseHead;
use crate::settings::{Policy, Target};
use crate::telemetry::gateway::{Gap, Via};
use crate::telemetry::otel::TraceParent;

/// What Envoy says in the stream's own metadata.
pub struct Metadata {
    pub route_name: String,
    /// Envoy's span, if it traces. It goes before the client's, which the request's headers name.
    pub parent: TraceParent,
}

struct Processor {
    wire: Wire,
    exchange: Exchange,
    request_has_ended: bool,
    /// Envoy takes a body that comes before it has sent any for a fault.
    has_response_body: bool,
    has_trailers: bool,
}

pub async fn process(
    gateway: Arc<Gateway>,
    metadata: Metadata,
    mut messages: Streaming<ProcessingRequest>,
    replies: Replies,
) -> Result<(), Status> {
    let Some(first) = messages.message().await? else { return Ok(()) };
    let wire = Wire::open(replies, &first).await;
    let Some(Request::RequestHeaders(headers)) = first.request else {
        let cause = "ext_proc needs request_header_mode: SEND";
        return Err(misconfigured(Via::ExtProc, Policy::Observe, cause));
    };
    let exchange = admit(gateway, metadata, &headers, &wire)?;
    let may_edit = exchange.policy().is_some_and(|policy| policy != Policy::Observe);
    wire.headers(Side::Request, if may_edit { &["accept-encoding"] } else { &[] }).await;
    let processor = Processor {
        wire,
        exchange,
        request_has_ended: false,
        has_response_body: false,
        has_trailers: false,
    };
    processor.run(messages).await
}

fn admit(
    gateway: Arc<Gateway>,
    Metadata { route_name, parent }: Metadata,
    headers: &HttpHeaders,
    wire: &Wire,
) -> Result<Exchange, Status> {
    let header = |name: &str| header(headers, name);
    let (method, path) = (header(":method"), header(":path"));
    // Any POST may be a chat request, since clouds and gateways have paths of their own.
    if method != "POST" && Api::of_request(method, path).is_none() {
        return Ok(Exchange::passing(gateway));
    }
    let target = Target { name: &route_name, host: header(":authority"), path };
    let mut request = gateway.admit(Via::ExtProc, target, header("x-request-id"))?;
    request.parent = parent;
    let policy = request.route.policy;
    let cause = if wire.lacks_a_body() {
        "ext_proc needs a request_body_mode and a response_body_mode, STREAMED in observability_mode"
    } else if policy != Policy::Observe && !wire.is_duplex(Side::Response) {
        "annotate and enforce need response_body_mode: FULL_DUPLEX_STREAMED"
    } else {
        return Ok(Exchange::checked(gateway, request, header));
    };
    Err(misconfigured(Via::ExtProc, policy, cause))
}

impl Processor {
    async fn run(mut self, mut messages: Streaming<ProcessingRequest>) -> Result<(), Status> {
        let mut is_receiving = true;
        // A gateway may close its side after the last piece, and still wait for what is held.
        while is_receiving || (self.has_response_body && self.exchange.is_complete()) {
            let was_over = self.exchange.is_over();
            tokio::select! {
                message = messages.message(), if is_receiving => match message? {
                    Some(message) => self.receive(message.request).await,
                    None => {
                        is_receiving = false;
                        if self.exchange.is_complete() {
                            self.exchange.end_response();
                        }
                    }
                },
                () = self.exchange.progress() => {}
            }
            if !was_over && (self.has_response_body || self.has_trailers) {
                self.release().await;
            }
        }
        Ok(())
    }

    async fn receive(&mut self, message: Option<Request>) {
        match message {
            Some(Request::RequestBody(body)) => self.request_piece(body).await,
            Some(Request::RequestTrailers(_)) => {
                self.wire.trailers(Side::Request).await;
                self.request_has_ended = true;
                self.exchange.end_request();
            }
            Some(Request::ResponseHeaders(headers)) => self.begin_response(&headers).await,
            Some(Request::ResponseBody(body)) => self.response_piece(body).await,
            Some(Request::ResponseTrailers(_)) => {
                self.has_trailers = true;
                if !self.exchange.edits() {
                    self.wire.trailers(Side::Response).await;
                }
                self.exchange.end_response();
            }
            Some(Request::RequestHeaders(_)) | None => {}
        }
    }

    async fn request_piece(&mut self, HttpBody { body, end_of_stream }: HttpBody) {
        // Some versions of Envoy send the last piece of a long request twice.
        if self.request_has_ended && self.wire.is_duplex(Side::Request) {
            return;
        }
        self.wire.body(Side::Request, &body, end_of_stream).await;
        self.exchange.push_request(&body);
        if end_of_stream {
            self.request_has_ended = true;
            self.exchange.end_request();
        }
    }

    async fn begin_response(&mut self, headers: &HttpHeaders) {
        self.exchange.begin_response(ResponseHead {
            is_success: header(headers, ":status").starts_with('2'),
            content_type: header(headers, "content-type"),
            is_compressed: is_compressed(header(headers, "content-encoding")),
            has_body: !headers.end_of_stream,
        });
        let outdated: &[_] = if self.exchange.edits() { &Exchange::BODY_HEADERS } else { &[] };
        self.wire.headers(Side::Response, outdated).await;
    }

    async fn response_piece(&mut self, HttpBody { body, end_of_stream }: HttpBody) {
        // The response has not begun only if Envoy is configured not to send its headers.
        self.exchange.pass(Gap::Config);
        self.has_response_body = true;
        if !self.exchange.edits() {
            self.wire.body(Side::Response, &body, end_of_stream).await;
        }
        self.exchange.push_response(&body);
        if end_of_stream {
            self.exchange.end_response();
        }
    }

    async fn release(&mut self) {
        let (bytes, is_over) = (self.exchange.release(), self.exchange.is_over());
        let is_last = is_over && !self.has_trailers;
        if !bytes.is_empty() || is_last {
            self.wire.body(Side::Response, &bytes, is_last).await;
        }
        if is_over && self.has_trailers {
            self.wire.trailers(Side::Response).await;
        }
    }
}
