//! Which gRPC status each failure gets.

use tonic::{Code, Status};

use crate::engine::{self, registry};
use crate::model::{NoMemory, NotAllowed};
use crate::session::Error;
use crate::telemetry::Ending;

/// A message travels in a header, whose size clients limit.
const MAX_MESSAGE_BYTES: usize = 1500;

impl From<Error> for Status {
    fn from(error: Error) -> Self {
        let code = match error {
            Error::Transport(status) => return status,
            Error::Registry(error) => return error.into(),
            Error::NoStart
            | Error::ChunkBeforeStart
            | Error::SecondStart
            | Error::EmptyMessage
            | Error::Threshold(_) => Code::InvalidArgument,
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
            | Error::IsDefault(_)
            | Error::ServesLanguage { .. } => Code::FailedPrecondition,
            Error::Panicked => Code::Internal,
        };
        let message = error.to_string();
        Self::new(code, &message[..message.floor_char_boundary(MAX_MESSAGE_BYTES)])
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
