//! An OpenTelemetry collector, made of the protocol's own server types.

use std::sync::Arc;

use axum::body::Bytes;
use axum::routing::post;
use opentelemetry_proto::tonic::collector::logs::v1::logs_service_server::{
    LogsService, LogsServiceServer,
};
use opentelemetry_proto::tonic::collector::logs::v1::{
    ExportLogsServiceRequest, ExportLogsServiceResponse,
};
use opentelemetry_proto::tonic::collector::trace::v1::trace_service_server::{
    TraceService, TraceServiceServer,
};
use opentelemetry_proto::tonic::collector::trace::v1::{
    ExportTraceServiceRequest, ExportTraceServiceResponse,
};
use opentelemetry_proto::tonic::logs::v1::LogRecord;
use opentelemetry_proto::tonic::trace::v1::Span;
use parking_lot::Mutex;
use prost::Message;
use tokio::net::TcpListener;
use tonic::service::Routes;
use tonic::{Request, Response, Status};

#[derive(Clone, Default)]
pub struct Collector {
    pub spans: Arc<Mutex<Vec<Span>>>,
    pub events: Arc<Mutex<Vec<LogRecord>>>,
}

impl Collector {
    /// Gives its URL too, which takes gRPC and HTTP.
    pub async fn start() -> (Self, String) {
        let (collector, listener) =
            (Self::default(), TcpListener::bind("127.0.0.1:0").await.unwrap());
        let url = format!("http://{}", listener.local_addr().unwrap());
        let [traces, logs] = [collector.clone(), collector.clone()];
        let routes = Routes::new(TraceServiceServer::new(collector.clone()))
            .add_service(LogsServiceServer::new(collector.clone()))
            .into_axum_router()
            .route(
                "/v1/traces",
                post(async move |it: Bytes| traces.add_spans(Message::decode(it).unwrap())),
            )
            .route(
                "/v1/logs",
                post(async move |it: Bytes| logs.add_events(Message::decode(it).unwrap())),
            );
        tokio::spawn(axum::serve(listener, routes).into_future());
        (collector, url)
    }

    /// All that it has got, as text.
    pub fn dump(&self) -> String {
        format!("{:?} {:?}", self.spans.lock(), self.events.lock())
    }

    fn add_spans(&self, request: ExportTraceServiceRequest) {
        let scopes = request.resource_spans.into_iter().flat_map(|it| it.scope_spans);
        self.spans.lock().extend(scopes.flat_map(|it| it.spans));
    }

    fn add_events(&self, request: ExportLogsServiceRequest) {
        let scopes = request.resource_logs.into_iter().flat_map(|it| it.scope_logs);
        self.events.lock().extend(scopes.flat_map(|it| it.log_records));
    }
}

#[tonic::async_trait]
impl TraceService for Collector {
    async fn export(
        &self,
        request: Request<ExportTraceServiceRequest>,
    ) -> Result<Response<ExportTraceServiceResponse>, Status> {
        self.add_spans(request.into_inner());
        Ok(Response::new(ExportTraceServiceResponse::default()))
    }
}

#[tonic::async_trait]
impl LogsService for Collector {
    async fn export(
        &self,
        request: Request<ExportLogsServiceRequest>,
    ) -> Result<Response<ExportLogsServiceResponse>, Status> {
        self.add_events(request.into_inner());
        Ok(Response::new(ExportLogsServiceResponse::default()))
    }
}
