//! The `spanwatch.v1` messages and gRPC clients, generated from `proto/`.

use std::ops::Range;

use serde::Serializer;

#[allow(missing_docs, reason = "tonic leaves some of its own items undocumented")]
mod generated {
    tonic::include_proto!("spanwatch.v1");
}

mod servers {
    tonic::include_proto!("servers/spanwatch.v1");
}

pub use generated::{
    CheckRequest, CheckResponse, Coverage, DeleteCapturesRequest, DeleteCapturesResponse, Evidence,
    FeedbackRequest, FeedbackResponse, Judgement, Label, ListModelsRequest, ListModelsResponse,
    LoadModelRequest, LoadModelResponse, Model, PromoteModelRequest, PromoteModelResponse, Report,
    RollbackModelRequest, RollbackModelResponse, ShadowModelRequest, ShadowModelResponse, Span,
    SpanKind, Start, Token, UnloadModelRequest, UnloadModelResponse, VerifyRequest, VerifyResponse,
    admin_client, verifier_client, verify_request,
};
pub(crate) use servers::{admin_server, verifier_server};

pub(crate) const VERIFIER_DESCRIPTORS: &[u8] = tonic::include_file_descriptor_set!("verifier");
pub(crate) const ADMIN_DESCRIPTORS: &[u8] = tonic::include_file_descriptor_set!("admin");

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

impl FeedbackRequest {
    /// Feedback with no spans.
    pub fn new(request_id: impl Into<String>, judgement: Judgement) -> Self {
        Self { request_id: request_id.into(), judgement: judgement.into(), ..Self::default() }
    }
}

impl Label {
    /// A label on these code points.
    pub fn new(Range { start, end }: Range<u32>) -> Self {
        Self { start, end }
    }
}

impl LoadModelRequest {
    /// A request to serve `source` as `name`, with the default options.
    pub fn new(name: impl Into<String>, source: impl Into<String>) -> Self {
        Self { name: name.into(), source: source.into(), ..Self::default() }
    }
}

impl RollbackModelRequest {
    /// A request to return `name` to its source before.
    pub fn new(name: impl Into<String>) -> Self {
        Self { name: name.into() }
    }
}

impl UnloadModelRequest {
    /// A request to remove `name`.
    pub fn new(name: impl Into<String>) -> Self {
        Self { name: name.into() }
    }
}

impl ShadowModelRequest {
    /// A request that `name` shadow this share of the default model's calls.
    pub fn new(name: impl Into<String>, sample_rate: f64) -> Self {
        Self { name: name.into(), sample_rate, ..Self::default() }
    }
}

impl PromoteModelRequest {
    /// A request to promote the shadow `name`.
    pub fn new(name: impl Into<String>) -> Self {
        Self { name: name.into() }
    }
}

impl DeleteCapturesRequest {
    /// A request to delete what was captured under `request_id`.
    pub fn new(request_id: impl Into<String>) -> Self {
        Self { request_id: request_id.into() }
    }
}

impl Span {
    pub(crate) fn bytes(&self) -> Range<usize> {
        self.start_byte as usize..self.end_byte as usize
    }
}

impl SpanKind {
    /// For people.
    pub(crate) fn word(self) -> Option<&'static str> {
        match self {
            Self::Unspecified => None,
            Self::Contradicted => Some("contradicted"),
            Self::Unsupported => Some("unsupported"),
        }
    }
}

/// Writes the enum by name, as protobuf's own JSON does.
fn coverage_name<S: Serializer>(coverage: &i32, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.serialize_str(Coverage::try_from(*coverage).unwrap_or_default().as_str_name())
}

fn kind_name<S: Serializer>(kind: &i32, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.serialize_str(SpanKind::try_from(*kind).unwrap_or_default().as_str_name())
}

fn is_unspecified(value: &i32) -> bool {
    *value == 0
}
