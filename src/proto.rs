//! The `spanwatch.v1` messages and a gRPC client, generated from `proto/`.

use serde::Serializer;

#[allow(missing_docs, reason = "tonic leaves some of its own items undocumented")]
mod generated {
    tonic::include_proto!("spanwatch.v1");
}

pub(crate) use generated::verifier_server;
pub use generated::{
    CheckRequest, CheckResponse, Coverage, Report, Span, Start, Token, VerifyRequest,
    VerifyResponse, verifier_client, verify_request,
};

pub(crate) const DESCRIPTORS: &[u8] = tonic::include_file_descriptor_set!("descriptors");

impl Start {
    /// A start with this prompt, no context and the default options.
    pub fn new(prompt: impl Into<String>) -> Self {
        Self { prompt: prompt.into(), ..Self::default() }
    }
}

impl CheckRequest {
    /// A request to check `answer` against the evidence in `start`.
    pub fn new(start: Start, answer: impl Into<String>) -> Self {
        Self { start: Some(start), answer: answer.into() }
    }
}

impl VerifyRequest {
    /// The first message of a call.
    pub fn start(start: Start) -> Self {
        Self { event: Some(verify_request::Event::Start(start)) }
    }

    /// The next piece of the answer.
    pub fn chunk(text: impl Into<String>) -> Self {
        Self { event: Some(verify_request::Event::Chunk(text.into())) }
    }
}

/// Writes the enum by name, as protobuf's own JSON does.
fn coverage_name<S: Serializer>(coverage: &i32, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.serialize_str(Coverage::try_from(*coverage).unwrap_or_default().as_str_name())
}
