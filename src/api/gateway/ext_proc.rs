//! Envoy's external processor: one gRPC stream for each HTTP request and its response.

mod processor;
mod wire;

#[allow(clippy::enum_variant_names, reason = "the names are Envoy's")]
mod proto {
    tonic::include_proto!("envoy.service.ext_proc.v3");
}

use std::sync::Arc;

use tokio::sync::mpsc;
use tokio_stream::wrappers::ReceiverStream;
use tonic::{Request, Response, Status, Streaming};

use super::{Gateway, ROUTE_KEY};
use crate::Settings;
use crate::api::Caller;
use processor::{Metadata, process};
use proto::external_processor_server::{ExternalProcessor, ExternalProcessorServer};
use proto::{ProcessingRequest, ProcessingResponse};

const QUEUED_REPLIES: usize = 16;
/// Envoy picks the size of a body's pieces, and one that is refused would cut the body.
const PIECE_SLACK_BYTES: usize = 4 << 20;

pub struct Service {
    gateway: Arc<Gateway>,
}

pub fn service(gateway: Arc<Gateway>, settings: &Settings) -> ExternalProcessorServer<Service> {
    ExternalProcessorServer::new(Service { gateway })
        .max_decoding_message_size(settings.max_message_bytes() + PIECE_SLACK_BYTES)
}

#[tonic::async_trait]
impl ExternalProcessor for Service {
    type ProcessStream = ReceiverStream<Result<ProcessingResponse, Status>>;

    async fn process(
        &self,
        request: Request<Streaming<ProcessingRequest>>,
    ) -> Result<Response<Self::ProcessStream>, Status> {
        let route = request.metadata().get(ROUTE_KEY);
        let route = route.map(|name| String::from_utf8_lossy(name.as_bytes()).into_owned());
        let parent = Caller::of_headers(request.metadata().as_ref()).parent;
        let (gateway, metadata) =
            (Arc::clone(&self.gateway), Metadata { route_name: route.unwrap_or_default(), parent });
        let (replies, outbound) = mpsc::channel(QUEUED_REPLIES);
        let processed = process(gateway, metadata, request.into_inner(), replies.clone());
        tokio::spawn(async move {
            // A panic must become an error: if the stream ends with OK, Envoy passes the rest
            // unchecked.
            let served = tokio::spawn(processed).await;
            if let Err(status) = served.unwrap_or_else(|_| Err(Status::internal("a task failed"))) {
                let _ = replies.send(Err(status)).await;
            }
        });
        Ok(Response::new(ReceiverStream::new(outbound)))
    }
}
