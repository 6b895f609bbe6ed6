//! Reads Envoy's headers, and writes the replies that its processing modes ask for.

use tokio::sync::mpsc;
use tonic::Status;

use super::proto::body_mutation::Mutation;
use super::proto::processing_response::{Response, ServerWindowUpdate};
use super::proto::{
    BodyMutation, BodyResponse, BodySendMode, CommonResponse, HeaderMutation, HeadersResponse,
    HttpHeaders, ProcessingRequest, ProcessingResponse, StreamedBodyResponse, TrailersResponse,
};

/// The largest piece of a body that Envoy's documentation recommends.
const MAX_PIECE_BYTES: usize = 64 << 10;
/// A gateway with flow control gets one window for all that it will send. HTTP/2's own windows and
/// our limits bound the memory already.
const WINDOW_BYTES: i64 = 1 << 60;

pub type Replies = mpsc::Sender<Result<ProcessingResponse, Status>>;

#[derive(Clone, Copy)]
pub enum Side {
    Request,
    Response,
}

/// Empty if it is missing. Older versions of Envoy fill `value`.
pub fn header<'a>(headers: &'a HttpHeaders, name: &str) -> &'a str {
    let mut all = headers.headers.iter().flat_map(|map| &map.headers);
    all.find(|header| header.key.eq_ignore_ascii_case(name)).map_or("", |header| {
        str::from_utf8(&header.raw_value)
            .ok()
            .filter(|raw| !raw.is_empty())
            .unwrap_or(&header.value)
    })
}

pub struct Wire {
    replies: Replies,
    /// Envoy's observability mode, in which it reads no replies.
    is_one_way: bool,
    /// By [`Side`].
    modes: [Option<BodySendMode>; 2],
}

impl Wire {
    /// Only a stream's first message names the modes, and older versions of Envoy never do.
    pub async fn open(replies: Replies, first: &ProcessingRequest) -> Self {
        let modes = first.protocol_config.map_or([None; 2], |config| {
            [Some(config.request_body_mode()), Some(config.response_body_mode())]
        });
        let wire = Self { replies, is_one_way: first.observability_mode, modes };
        if first.flow_control_init.is_some() {
            let server_window_update = Some(ServerWindowUpdate {
                window_increment_downstream_to_sidestream: WINDOW_BYTES,
                window_increment_upstream_to_sidestream: WINDOW_BYTES,
            });
            wire.reply(ProcessingResponse { server_window_update, ..Default::default() }).await;
        }
        wire
    }

    /// Whether the body that goes on is the one that we send back.
    pub fn is_duplex(&self, side: Side) -> bool {
        !self.is_one_way && self.modes[side as usize] == Some(BodySendMode::FullDuplexStreamed)
    }

    pub fn lacks_a_body(&self) -> bool {
        self.modes.iter().flatten().any(|mode| match mode {
            BodySendMode::None => true,
            BodySendMode::Streamed | BodySendMode::Grpc => false,
            _ => self.is_one_way,
        })
    }

    pub async fn headers(&self, side: Side, removed: &[&str]) {
        let header_mutation = (!removed.is_empty()).then(|| HeaderMutation {
            remove_headers: removed.iter().map(|&name| name.into()).collect(),
        });
        let response = Some(CommonResponse { header_mutation, ..CommonResponse::default() });
        self.send(match side {
            Side::Request => Response::RequestHeaders(HeadersResponse { response }),
            Side::Response => Response::ResponseHeaders(HeadersResponse { response }),
        })
        .await;
    }

    /// Sends these bytes on. Outside full duplex, they must be those of the last message.
    pub async fn body(&self, side: Side, mut bytes: &[u8], is_last: bool) {
        if !self.is_duplex(side) {
            return self.send_body(side, None).await;
        }
        loop {
            let (piece, rest) = bytes.split_at(bytes.len().min(MAX_PIECE_BYTES));
            let (body, end_of_stream) = (piece.to_vec(), is_last && rest.is_empty());
            let piece = StreamedBodyResponse { body, end_of_stream };
            self.send_body(side, Some(Mutation::StreamedResponse(piece))).await;
            if rest.is_empty() {
                return;
            }
            bytes = rest;
        }
    }

    pub async fn trailers(&self, side: Side) {
        self.send(match side {
            Side::Request => Response::RequestTrailers(TrailersResponse::default()),
            Side::Response => Response::ResponseTrailers(TrailersResponse::default()),
        })
        .await;
    }

    async fn send_body(&self, side: Side, mutation: Option<Mutation>) {
        let body_mutation = mutation.map(|mutation| BodyMutation { mutation: Some(mutation) });
        let response = Some(CommonResponse { body_mutation, ..CommonResponse::default() });
        self.send(match side {
            Side::Request => Response::RequestBody(BodyResponse { response }),
            Side::Response => Response::ResponseBody(BodyResponse { response }),
        })
        .await;
    }

    async fn send(&self, response: Response) {
        self.reply(ProcessingResponse { response: Some(response), ..Default::default() }).await;
    }

    async fn reply(&self, reply: ProcessingResponse) {
        if !self.is_one_way {
            // If Envoy is gone, the next read shows it.
            let _ = self.replies.send(Ok(reply)).await;
        }
    }
}
