//! Why a call fails. No message here may quote what a client sent.

use std::sync::Arc;

use crate::engine::{self, registry};
use crate::text::TokenizeError;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("the call has no start")]
    NoStart,
    #[error("a chunk came before start")]
    ChunkBeforeStart,
    #[error("start came a second time")]
    SecondStart,
    #[error("a message has neither start nor chunk")]
    EmptyMessage,
    #[error("the body is not the JSON that is expected: {0}")]
    Json(String),
    #[error("threshold must be from 0 to 1, not {0}")]
    Threshold(f32),
    #[error(transparent)]
    Registry(#[from] registry::Error),
    #[error("the {what} is past the limit of {limit} {unit}")]
    TooLong { what: &'static str, limit: usize, unit: &'static str },
    #[error("the model is still loading")]
    Loading,
    #[error("{0} calls are open, which is the limit (max_streams); retry later")]
    Streams(u32),
    #[error("the client has {omission} nothing for {seconds} seconds (idle_timeout_seconds)")]
    Idle { omission: &'static str, seconds: u64 },
    #[error("the call is past the limit of {0} seconds (max_stream_seconds)")]
    Age(u64),
    #[error("the call's deadline has passed")]
    Deadline,
    #[error("the server is shutting down; retry elsewhere")]
    Draining,
    #[error("the server shut down before the answer ended (drain_seconds)")]
    Shutdown,
    #[error(transparent)]
    Tokenize(#[from] TokenizeError),
    #[error("the model gave NaN for a score")]
    NotANumber,
    #[error(transparent)]
    Engine(#[from] engine::Error),
    /// The prompt that an answer was attached to has failed.
    #[error(transparent)]
    Prefill(Arc<Error>),
    /// The transport could not deliver the client's next message.
    #[error(transparent)]
    Transport(tonic::Status),
    #[error("the call ended unexpectedly")]
    Panicked,
}
