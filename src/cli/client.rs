//! One interface to a model in this process, and to a server.

use anyhow::Result;
use futures::stream::BoxStream;
use futures::{Stream, StreamExt, TryStreamExt};
use tonic::Status;

use crate::cli::connect::VerifierClient;
use crate::proto::{CheckRequest, Report, VerifyRequest};
use crate::{Settings, Verifier};

#[derive(Clone)]
pub enum Client {
    Local(Verifier),
    Remote(VerifierClient),
}

impl Client {
    pub async fn load(settings: Settings) -> Result<Self> {
        Verifier::load(settings).await.map(Self::Local)
    }

    pub async fn verify(
        &self,
        requests: impl Stream<Item = VerifyRequest> + Send + 'static,
    ) -> Result<BoxStream<'static, Result<Report, Status>>, Status> {
        match self {
            Self::Local(verifier) => Ok(verifier.verify(requests).boxed()),
            Self::Remote(client) => {
                let responses = client.clone().verify(requests).await?.into_inner();
                Ok(responses.map_ok(|response| response.report.unwrap_or_default()).boxed())
            }
        }
    }

    pub async fn check(&self, request: CheckRequest) -> Result<Report, Status> {
        match self {
            Self::Local(verifier) => verifier.check(request).await,
            Self::Remote(client) => {
                Ok(client.clone().check(request).await?.into_inner().report.unwrap_or_default())
            }
        }
    }
}
