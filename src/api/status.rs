//! Which gRPC status each failure gets.

use tonic::{Code, Status};

use crate::engine;
use crate::session::Error;
use crate::telemetry::Ending;

impl From<Error> for Status {
    fn from(error: Error) -> Self {
        let code = match error {
            Error::Transport(status) => return status,
            Error::NoStart
            | Error::ChunkBeforeStart
            | Error::SecondStart
            | Error::EmptyMessage
            | Error::Threshold(_) => Code::InvalidArgument,
            Error::UnknownModel { .. } => Code::NotFound,
            // As tonic does for a message past its limit. RESOURCE_EXHAUSTED would invite retries.
            Error::TooLong { .. } | Error::Engine(engine::Error::LargerThanCache { .. }) => {
                Code::OutOfRange
            }
            Error::Engine(engine::Error::CacheFull | engine::Error::Backlog) => {
                Code::ResourceExhausted
            }
            Error::Engine(engine::Error::Stopped) => Code::Unavailable,
            Error::Engine(engine::Error::Forward(_))
            | Error::Tokenize(_)
            | Error::NotANumber
            | Error::Panicked => Code::Internal,
        };
        Self::new(code, error.to_string())
    }
}

pub fn ending(status: &Status) -> Ending {
    match status.code() {
        Code::InvalidArgument | Code::NotFound | Code::OutOfRange => Ending::Invalid,
        Code::ResourceExhausted => Ending::Refused,
        // A connection that breaks mid-call shows as UNKNOWN.
        Code::Cancelled | Code::Unknown => Ending::Cancelled,
        _ => Ending::Failed,
    }
}
