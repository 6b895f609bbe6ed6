//! The `Verifier` service over gRPC.

use std::sync::{Arc, OnceLock};

use futures::TryStreamExt;
use futures::stream::MapOk;
use tonic::{Request, Response, Status, Streaming};

use super::{Reports, Verifier};
use crate::proto::{
    CheckRequest, CheckResponse, Report, VerifyRequest, VerifyResponse, verifier_server,
};
use crate::telemetry::{self, Ending};

/// The listeners open before the model has loaded, so that probes are answered meanwhile.
pub struct Service {
    pub verifier: Arc<OnceLock<Verifier>>,
}

impl Service {
    fn verifier(&self) -> Result<&Verifier, Status> {
        self.verifier.get().ok_or_else(|| {
            telemetry::stream_opened();
            telemetry::stream_ended(Ending::Refused);
            Status::unavailable("the model is still loading")
        })
    }
}

#[tonic::async_trait]
impl verifier_server::Verifier for Service {
    type VerifyStream = MapOk<Reports, fn(Report) -> VerifyResponse>;

    async fn verify(
        &self,
        request: Request<Streaming<VerifyRequest>>,
    ) -> Result<Response<Self::VerifyStream>, Status> {
        let reports = self.verifier()?.verify_from(request.into_inner());
        Ok(Response::new(reports.map_ok(|report| VerifyResponse { report: Some(report) })))
    }

    async fn check(
        &self,
        request: Request<CheckRequest>,
    ) -> Result<Response<CheckResponse>, Status> {
        let report = self.verifier()?.check(request.into_inner()).await?;
        Ok(Response::new(CheckResponse { report: Some(report) }))
    }
}
