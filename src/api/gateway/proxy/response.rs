//! Carries the upstream's response through an exchange to the client.

use std::time::Duration;
use std::{io, mem};

use axum::body::{Body, Bytes};
use axum::response::Response;
use futures::{StreamExt, stream};
use tokio::sync::{mpsc, oneshot};
use tokio_stream::wrappers::ReceiverStream;

use super::headers::{end_to_end, text};
use crate::api::gateway::exchange::{Exchange, is_compressed};
use crate::policy::ResponseHead;

const QUEUED_PIECES: usize = 8;

/// Of the upstream's body.
#[derive(Clone, Copy, PartialEq)]
enum Ending {
    Whole,
    Broken,
}

/// The body is read by a task of its own, so that a client which reads nothing runs out of
/// `patience`.
pub fn relay(
    mut upstream: reqwest::Response,
    mut exchange: Exchange,
    patience: Duration,
) -> Response {
    let mut headers = end_to_end(mem::take(upstream.headers_mut()));
    exchange.begin_response(ResponseHead {
        is_success: upstream.status().is_success(),
        content_type: text(&headers, "content-type"),
        is_compressed: is_compressed(text(&headers, "content-encoding")),
        has_body: upstream.content_length() != Some(0),
    });
    if exchange.edits() {
        Exchange::BODY_HEADERS.into_iter().for_each(|name| drop(headers.remove(name)));
    }
    let status = upstream.status();
    let ((client, pieces), (whole, was_whole)) = (mpsc::channel(QUEUED_PIECES), oneshot::channel());
    tokio::spawn(async move {
        if pump(upstream, exchange, &client, patience).await.is_some() {
            let _ = whole.send(());
        }
    });
    // An error breaks the connection, so that a body which was cut does not pass for whole. The
    // pause before it lets hyper flush what it has.
    let cut = stream::once(was_whole).filter_map(async |ending| {
        let error = ending.err()?;
        tokio::task::yield_now().await;
        Some(Err(io::Error::other(error)))
    });
    let mut response =
        Response::new(Body::from_stream(ReceiverStream::new(pieces).map(Ok).chain(cut)));
    (*response.status_mut(), *response.headers_mut()) = (status, headers);
    response
}

/// `None` if the upstream breaks off, or the client leaves or stalls.
async fn pump(
    mut upstream: reqwest::Response,
    mut exchange: Exchange,
    client: &mpsc::Sender<Bytes>,
    patience: Duration,
) -> Option<()> {
    let send = async |bytes: Bytes| client.send_timeout(bytes, patience).await.ok();
    let mut ending = None;
    loop {
        let released = exchange.release();
        if !released.is_empty() {
            send(released.into()).await?;
        }
        match ending {
            Some(ending) if exchange.is_over() || !exchange.edits() => {
                return (ending == Ending::Whole).then_some(());
            }
            None if exchange.is_over() => return Some(()),
            _ => {}
        }
        tokio::select! {
            piece = upstream.chunk(), if ending.is_none() => match piece {
                Ok(Some(piece)) => {
                    if !exchange.edits() {
                        send(piece.clone()).await?;
                    }
                    exchange.push_response(&piece);
                    // With a length, the client's side closes as soon as it has this piece.
                    if upstream.content_length() == Some(0) {
                        exchange.end_response();
                        ending = Some(Ending::Whole);
                    }
                }
                Ok(None) => {
                    exchange.end_response();
                    ending = Some(Ending::Whole);
                }
                Err(_) => {
                    exchange.abort_response();
                    ending = Some(Ending::Broken);
                }
            },
            () = exchange.progress() => {}
            () = client.closed() => return None,
        }
    }
}
