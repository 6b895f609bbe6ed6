//! Answers that are kept with their evidence, and people's labels on them. This is the one place
//! where the server stores users' text.

mod export;
mod labels;
mod listing;
mod retention;
mod store;
mod strata;
mod worker;

use std::sync::Arc;

pub use export::Export;
pub use labels::{Feedback, Marked};
pub use listing::Filter;
pub use retention::Retention;
pub use store::Store;
pub use worker::Captures;

use crate::proto::Report;
use crate::session::Request;

/// One answer, on its way to the store.
pub struct Capture {
    /// Random, so that the rows of several replicas can be joined.
    pub id: u128,
    pub route: String,
    pub request: Arc<Request>,
    pub answer: String,
    pub report: Report,
}

impl Capture {
    fn bytes(&self) -> usize {
        let Request { start, history, .. } = &*self.request;
        let texts = start.context.iter().chain(history).chain([&start.prompt, &self.answer]);
        texts.map(String::len).sum::<usize>() + prost::Message::encoded_len(&self.report)
    }
}

/// No message here may quote users' text.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("this server captures nothing (capture_file)")]
    Off,
    #[error("no such answer is captured on this server")]
    NotFound,
    #[error("{0} captured answers have this request_id; give the answer too")]
    Ambiguous(usize),
    #[error("the span {start}..{end} is empty, or does not fit an answer of {length} code points")]
    BadSpan { start: u32, end: u32, length: usize },
    #[error("labelled answers fill the store (capture_mib)")]
    Full,
    #[error("the store is too slow; retry later")]
    Busy,
    #[error("it is no store of spanwatch's captures")]
    Foreign,
    #[error("it has the format {0}, which needs a newer spanwatch")]
    Newer(i32),
    #[error("the store failed: {0}")]
    Sqlite(#[from] rusqlite::Error),
    #[error(transparent)]
    Io(#[from] std::io::Error),
}

impl Error {
    /// Whether the disk is at fault, and not the settings or the file's contents.
    fn is_of_the_disk(&self) -> bool {
        use rusqlite::ErrorCode::{DiskFull, SystemIoFailure};

        match self {
            Self::Sqlite(error) => {
                matches!(error.sqlite_error_code(), Some(DiskFull | SystemIoFailure))
            }
            Self::Io(error) => error.kind() == std::io::ErrorKind::StorageFull,
            _ => false,
        }
    }
}

#[cfg(test)]
mod tests;
