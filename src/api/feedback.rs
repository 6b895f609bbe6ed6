//! An application's labels on the answers that were captured.

use tonic::Status;

use super::instance::Instance;
use crate::capture::{Feedback, Marked};
use crate::proto::{FeedbackRequest, Judgement};

pub async fn add(instance: &Instance, request: FeedbackRequest) -> Result<(), Status> {
    let (judgement, FeedbackRequest { request_id, answer, spans, .. }) =
        (request.judgement(), request);
    let spans = Vec::from_iter(spans.iter().map(|it| Marked { start: it.start, end: it.end }));
    let spans = match (judgement, spans.is_empty()) {
        _ if request_id.is_empty() => Err("request_id is empty"),
        (Judgement::Unspecified, _) => Err("judgement must be clean or wrong"),
        (Judgement::Clean, false) => Err("a clean answer has no spans"),
        (Judgement::Wrong, true) => Ok(None),
        (Judgement::Clean | Judgement::Wrong, _) => Ok(Some(spans)),
    };
    let feedback = Feedback { request_id, answer, spans: spans.map_err(Status::invalid_argument)? };
    // It holds users' text while it waits for the store.
    let _permit = instance.limiter.acquire()?;
    Ok(instance.followup.captures()?.with_store(|store| store.add_feedback(feedback)).await?)
}
