//! The `Verifier` service over gRPC.

use std::sync::Arc;
use std::time::Duration;

use axum::body::Body;
use axum::extract;
use futures::TryStreamExt;
use futures::stream::MapOk;
use tokio::time::Instant;
use tonic::{Request, Response, Status, Streaming};

use super::instance::Instance;
use super::{Caller, Reports, feedback};
use crate::proto::{
    CheckRequest, CheckResponse, FeedbackRequest, FeedbackResponse, Report, VerifyRequest,
    VerifyResponse, verifier_server,
};

pub struct Service {
    pub instance: Arc<Instance>,
}

#[tonic::async_trait]
impl verifier_server::Verifier for Service {
    type VerifyStream = MapOk<Reports, fn(Report) -> VerifyResponse>;

    async fn verify(
        &self,
        request: Request<Streaming<VerifyRequest>>,
    ) -> Result<Response<Self::VerifyStream>, Status> {
        let caller = caller(&request);
        let reports = self.instance.admit(&caller)?.verify_from(request.into_inner(), caller);
        Ok(Response::new(reports.map_ok(|report| VerifyResponse { report: Some(report) })))
    }

    async fn check(
        &self,
        request: Request<Streaming<CheckRequest>>,
    ) -> Result<Response<CheckResponse>, Status> {
        let caller = caller(&request);
        let report = self.instance.admit(&caller)?.check_from(request.into_inner(), caller).await?;
        Ok(Response::new(CheckResponse { report: Some(report) }))
    }

    async fn feedback(
        &self,
        request: Request<FeedbackRequest>,
    ) -> Result<Response<FeedbackResponse>, Status> {
        feedback::add(&self.instance, request.into_inner()).await?;
        Ok(Response::new(FeedbackResponse {}))
    }
}

/// tonic takes a cancelled request for one that has ended, so half an answer would pass for whole.
pub async fn expose_cancellation(request: extract::Request) -> extract::Request {
    let aborted = |_| Status::aborted("the client has cancelled the call, or is gone");
    request.map(|body| Body::from_stream(body.into_data_stream().map_err(aborted)))
}

fn caller<T>(request: &Request<T>) -> Caller {
    Caller { deadline: deadline(request), ..Caller::of_headers(request.metadata().as_ref()) }
}

/// tonic's own handling of deadlines stops at a response's headers, so it would miss `Verify`.
fn deadline<T>(request: &Request<T>) -> Option<Instant> {
    let timeout = request.metadata().get("grpc-timeout")?.to_str().ok()?;
    Instant::now().checked_add(parse_timeout(timeout)?)
}

fn parse_timeout(timeout: &str) -> Option<Duration> {
    let (count, unit) = timeout.split_at_checked(timeout.len().checked_sub(1)?)?;
    let unit = match unit {
        "H" => Duration::from_hours(1),
        "M" => Duration::from_mins(1),
        "S" => Duration::from_secs(1),
        "m" => Duration::from_millis(1),
        "u" => Duration::from_micros(1),
        "n" => Duration::from_nanos(1),
        _ => return None,
    };
    unit.checked_mul(count.parse().ok()?)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_timeout_is_a_count_and_a_unit() {
        for timeout in ["1H", "60M", "3600S", "3600000m"] {
            assert_eq!(parse_timeout(timeout), Some(Duration::from_hours(1)));
        }
        assert_eq!(parse_timeout("5u"), parse_timeout("5000n"));
        assert_eq!(["", "S", "5", "-5S", "5s", "99999999999H"].map(parse_timeout), [None; 6]);
    }
}
