//! One HTTP request and its response, as Envoy shows them. Bytes that need no decision go on first,
//! and are read afterwards.

use std::future::pending;
use std::mem;
use std::sync::Arc;

use envoy_types::pb::envoy::service::ext_proc::v3::processing_request::Request;
use envoy_types::pb::envoy::service::ext_proc::v3::{HttpBody, HttpHeaders, ProcessingRequest};
use tokio::task;
use tonic::{Status, Streaming};

use super::wire::{Replies, Side, Wire, header};
use crate::api::gateway::relay::Relay;
use crate::api::gateway::{ChatRequest, Gateway, misconfigured};
use crate::chat::{Evidence, Splitter};
use crate::settings::{Policy, Target};
use crate::telemetry::gateway::{Gap, Via};

pub struct Exchange {
    gateway: Arc<Gateway>,
    route_name: String,
    wire: Wire,
    /// `None` once the response has begun, and for requests that generate nothing.
    chat: Option<ChatRequest>,
    /// `None` unless it is still being read.
    request_body: Option<Vec<u8>>,
    request_has_ended: bool,
    response: Response,
    has_trailers: bool,
}

enum Response {
    Passing,
    Relayed(Box<Relay>),
    /// We have ended it, and whatever the upstream still sends is dropped.
    Over,
}

impl Exchange {
    pub fn new(gateway: Arc<Gateway>, route_name: String, replies: Replies) -> Self {
        Self {
            gateway,
            route_name,
            wire: Wire::new(replies),
            chat: None,
            request_body: None,
            request_has_ended: false,
            response: Response::Passing,
            has_trailers: false,
        }
    }

    pub async fn serve(mut self, mut messages: Streaming<ProcessingRequest>) -> Result<(), Status> {
        let Some(first) = messages.message().await? else { return Ok(()) };
        self.wire.configure(&first);
        self.open(first.request).await?;
        let ending = loop {
            tokio::select! {
                message = messages.message() => match message {
                    Ok(Some(message)) => self.receive(message.request).await,
                    ending => break ending.map(drop),
                },
                () = self.response.progress() => {}
            }
            self.release().await;
        };
        self.response.close();
        ending
    }

    async fn open(&mut self, first: Option<Request>) -> Result<(), Status> {
        let Some(Request::RequestHeaders(headers)) = first else {
            let cause = "ext_proc needs request_header_mode: SEND";
            return Err(misconfigured(Via::ExtProc, Policy::Observe, cause));
        };
        let mut edits = false;
        if header(&headers, ":method") == "POST" {
            let chat = self.admit(&headers)?;
            edits = chat.route.policy != Policy::Observe && chat.is_sampled();
            self.request_body = (chat.evidence == Err(Gap::Request)).then(Vec::new);
            self.chat = Some(chat);
        }
        self.wire.headers(Side::Request, edits.then_some("accept-encoding")).await;
        Ok(())
    }

    fn admit(&self, headers: &HttpHeaders) -> Result<ChatRequest, Status> {
        let (host, path) = (header(headers, ":authority"), header(headers, ":path"));
        let target = Target { name: &self.route_name, host, path };
        let mut chat = self.gateway.admit(Via::ExtProc, target, header(headers, "x-request-id"))?;
        let policy = chat.route.policy;
        let cause = if self.wire.lacks_a_body() {
            "ext_proc needs a request_body_mode and a response_body_mode"
        } else if policy != Policy::Observe && !self.wire.is_duplex(Side::Response) {
            "annotate and enforce need response_body_mode: FULL_DUPLEX_STREAMED"
        } else {
            chat.read_cache_salt(|name| header(headers, name));
            if chat.is_sampled() {
                // The permit bounds the requests that are kept in memory.
                chat.permit = self.gateway.instance.limiter.acquire().ok();
                if chat.permit.is_none() {
                    chat.evidence = Err(Gap::Overload);
                } else if is_compressed(headers) {
                    chat.evidence = Err(Gap::Compressed);
                }
            }
            return Ok(chat);
        };
        Err(misconfigured(Via::ExtProc, policy, cause))
    }

    async fn receive(&mut self, message: Option<Request>) {
        match message {
            Some(Request::RequestBody(body)) => self.request_piece(body).await,
            Some(Request::RequestTrailers(_)) => {
                self.wire.trailers(Side::Request).await;
                self.end_request().await;
            }
            Some(Request::ResponseHeaders(headers)) => {
                self.wire.headers(Side::Response, None).await;
                self.begin_response(&headers);
            }
            Some(Request::ResponseBody(body)) => self.response_piece(body).await,
            Some(Request::ResponseTrailers(_)) => self.response_trailers().await,
            Some(Request::RequestHeaders(_)) | None => {}
        }
    }

    async fn request_piece(&mut self, HttpBody { body, end_of_stream, .. }: HttpBody) {
        // Some versions of Envoy send the last piece of a long request twice.
        if self.request_has_ended && self.wire.is_duplex(Side::Request) {
            return;
        }
        self.wire.body(Side::Request, &body, end_of_stream).await;
        if let (Some(kept), Some(chat)) = (&mut self.request_body, &mut self.chat) {
            kept.extend(body);
            if kept.len() > self.gateway.byte_limit {
                (self.request_body, chat.evidence) = (None, Err(Gap::TooLong));
            }
        }
        if end_of_stream {
            self.end_request().await;
        }
    }

    async fn end_request(&mut self) {
        self.request_has_ended = true;
        let (Some(body), Some(chat)) = (self.request_body.take(), &mut self.chat) else { return };
        let assistant_turns = chat.route.assistant_turns;
        let read = move || Evidence::read(&serde_json::from_slice(&body).ok()?, assistant_turns);
        chat.evidence = task::spawn_blocking(read).await.ok().flatten().ok_or(Gap::Request);
        // The prompt is encoded while the LLM works on its first token. A gap is counted later.
        let _ = chat.prefill(self.gateway.instance.verifier());
    }

    fn begin_response(&mut self, headers: &HttpHeaders) {
        self.request_body = None;
        let Some(chat) = self.chat.take() else { return };
        let limit = self.gateway.byte_limit;
        match Splitter::new(header(headers, "content-type"), limit) {
            _ if !chat.is_sampled() => chat.pass(Gap::NotSampled),
            _ if !header(headers, ":status").starts_with('2') => chat.pass(Gap::Upstream),
            _ if is_compressed(headers) => chat.pass(Gap::Compressed),
            Some(splitter) if !headers.end_of_stream => {
                if let Some(review) = self.gateway.review(chat) {
                    self.response =
                        Response::Relayed(Box::new(Relay::new(review, splitter, limit)));
                }
            }
            _ => chat.pass(Gap::Format),
        }
    }

    async fn response_piece(&mut self, HttpBody { body, end_of_stream, .. }: HttpBody) {
        // A request is still here only if Envoy is configured not to send the response's headers.
        if let Some(chat) = self.chat.take() {
            chat.pass(Gap::Config);
        }
        if self.response.passes() {
            self.wire.body(Side::Response, &body, end_of_stream).await;
        }
        if let Response::Relayed(relay) = &mut self.response {
            relay.push(&body);
            if end_of_stream {
                relay.end();
            }
        }
    }

    async fn response_trailers(&mut self) {
        self.has_trailers = true;
        if self.response.passes() {
            self.wire.trailers(Side::Response).await;
        }
        if let Response::Relayed(relay) = &mut self.response {
            relay.end();
        }
    }

    async fn release(&mut self) {
        let Response::Relayed(relay) = &mut self.response else { return };
        let (bytes, is_over, edits) = (relay.release(), relay.is_over(), relay.edits());
        let is_last = edits && is_over && !self.has_trailers;
        if !bytes.is_empty() || is_last {
            self.wire.body(Side::Response, &bytes, is_last).await;
        }
        if edits && is_over && self.has_trailers {
            self.wire.trailers(Side::Response).await;
        }
        if is_over {
            self.response.close();
        }
    }
}

impl Response {
    fn passes(&self) -> bool {
        match self {
            Self::Passing => true,
            Self::Relayed(relay) => !relay.edits(),
            Self::Over => false,
        }
    }

    async fn progress(&mut self) {
        match self {
            Self::Relayed(relay) => relay.progress().await,
            _ => pending().await,
        }
    }

    fn close(&mut self) {
        if let Self::Relayed(relay) = mem::replace(self, Self::Over) {
            relay.close();
        }
    }
}

fn is_compressed(headers: &HttpHeaders) -> bool {
    let encoding = header(headers, "content-encoding");
    !encoding.is_empty() && !encoding.eq_ignore_ascii_case("identity")
}
