//! Which gRPC status each failure gets, and how it is counted.

use std::error::Error as _;

use tonic::{Code, Status};

use crate::capture;
use crate::checkpoint::NotAllowed;
use crate::device::NoMemory;
use crate::engine::{self, registry};
use crate::session::Error;
use crate::telemetry::Failure;

/// A message travels in a header, whose size clients limit.
const MAX_MESSAGE_BYTES: usize = 1500;

impl From<Error> for Status {
    fn from(error: Error) -> Self {
        match error {
            Error::Transport(status) => status,
            Error::Registry(error) => error.into(),
            _ => Self::new(classify(&error).0, error.to_string()),
        }
    }
}

pub fn classify(error: &Error) -> (Code, Failure) {
    use engine::Error as Engine;

    match error {
        // tonic gives a decoding error no source, unlike a fault of the connection.
        Error::Transport(status)
            if status.source().is_none() && status.code() == Code::Internal =>
        {
            (Code::Internal, Failure::Malformed)
        }
        Error::Transport(status) => (status.code(), Failure::Client),
        Error::Prefill(error) => classify(error),
        Error::NoStart
        | Error::ChunkBeforeStart
        | Error::SecondStart
        | Error::EmptyMessage
        | Error::Json(_)
        | Error::Threshold(_) => (Code::InvalidArgument, Failure::Malformed),
        Error::Registry(_) => (Code::NotFound, Failure::UnknownModel),
        // As tonic does for a message past its limit. RESOURCE_EXHAUSTED would invite retries.
        Error::TooLong { .. } | Error::Engine(Engine::LargerThanCache { .. }) => {
            (Code::OutOfRange, Failure::TooLong)
        }
        Error::Streams(_) => (Code::ResourceExhausted, Failure::Streams),
        Error::Engine(Engine::CacheFull) => (Code::ResourceExhausted, Failure::Cache),
        Error::Engine(Engine::Overloaded) => (Code::ResourceExhausted, Failure::Backlog),
        Error::Deadline => (Code::DeadlineExceeded, Failure::Deadline),
        Error::Idle { .. } => (Code::DeadlineExceeded, Failure::Idle),
        Error::Age(_) => (Code::DeadlineExceeded, Failure::Age),
        Error::Loading => (Code::Unavailable, Failure::Loading),
        Error::Draining => (Code::Unavailable, Failure::Draining),
        Error::Shutdown => (Code::Unavailable, Failure::Shutdown),
        Error::Engine(Engine::Stopped) => (Code::Unavailable, Failure::Stopped),
        Error::Engine(Engine::Forward(_)) => (Code::Internal, Failure::Forward),
        Error::NotANumber => (Code::Internal, Failure::NotANumber),
        Error::Tokenize(_) | Error::Panicked => (Code::Internal, Failure::Internal),
    }
}

impl From<registry::Error> for Status {
    fn from(error: registry::Error) -> Self {
        use registry::Error;

        let code = match &error {
            Error::Unknown { .. } => Code::NotFound,
            Error::Invalid(_) => Code::InvalidArgument,
            Error::Load { cause, .. } if cause.is::<NotAllowed>() => Code::PermissionDenied,
            Error::Load { cause, .. } if cause.is::<NoMemory>() => Code::ResourceExhausted,
            Error::Load { .. }
            | Error::NoPrevious(_)
            | Error::NoShadow
            | Error::IsDefault(_)
            | Error::ServesLanguage { .. } => Code::FailedPrecondition,
            Error::Panicked => Code::Internal,
        };
        let message = error.to_string();
        Self::new(code, &message[..message.floor_char_boundary(MAX_MESSAGE_BYTES)])
    }
}

impl From<capture::Error> for Status {
    fn from(error: capture::Error) -> Self {
        use capture::Error;

        let code = match error {
            Error::NotFound => Code::NotFound,
            Error::BadSpan { .. } => Code::InvalidArgument,
            Error::Off | Error::Ambiguous(_) => Code::FailedPrecondition,
            Error::Full | Error::Busy => Code::ResourceExhausted,
            Error::Foreign | Error::Newer(_) | Error::Sqlite(_) | Error::Io(_) => Code::Internal,
        };
        Self::new(code, error.to_string())
    }
}
