//! Why a call fails. No message here may quote what a client sent.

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
    #[error("threshold must be from 0 to 1, not {0}")]
    Threshold(f32),
    #[error(transparent)]
    Registry(#[from] registry::Error),
    #[error("the {what} is past the limit of {limit} {unit}")]
    TooLong { what: &'static str, limit: usize, unit: &'static str },
    #[error(transparent)]
    Tokenize(#[from] TokenizeError),
    #[error("the model gave NaN for a score")]
    NotANumber,
    #[error(transparent)]
    Engine(#[from] engine::Error),
    /// The transport could not deliver the client's next message.
    #[error(transparent)]
    Transport(#[from] tonic::Status),
    #[error("the call ended unexpectedly")]
    Panicked,
}
