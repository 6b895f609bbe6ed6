//! Binds the listeners, loads the model, and serves.

use std::sync::{Arc, OnceLock};

use anyhow::{Context, Result};
use tokio::net::TcpListener;
use tonic::transport::Server;
use tonic::transport::server::TcpIncoming;
use tonic_health::ServingStatus;
use tonic_health::server::HealthReporter;

use super::{Verifier, grpc, http};
use crate::proto::DESCRIPTORS;
use crate::proto::verifier_server::{SERVICE_NAME, VerifierServer};
use crate::{Settings, telemetry};

/// Room in a message beyond its limits, so that most long input is refused by a named setting.
const MESSAGE_SLACK_BYTES: usize = 4 << 20;

/// Runs until a listener fails, or the model does not load.
pub async fn serve(settings: Settings) -> Result<()> {
    let metrics = telemetry::install()?;
    let grpc_listener = bind(&settings.listen, "listen").await?;
    let http_listener = bind(&settings.http_listen, "http_listen").await?;
    let (grpc, http) = (grpc_listener.local_addr()?, http_listener.local_addr()?);
    tracing::info!(%grpc, %http, "listening");

    let verifier = Arc::new(OnceLock::new());
    let (health, health_service) = tonic_health::server::health_reporter();
    announce(&health, ServingStatus::NotServing).await;

    let reflection = || {
        tonic_reflection::server::Builder::configure()
            .register_encoded_file_descriptor_set(DESCRIPTORS)
            .register_encoded_file_descriptor_set(tonic_health::pb::FILE_DESCRIPTOR_SET)
    };
    let message_bytes = settings.max_prompt_bytes.get() as usize
        + settings.max_answer_bytes.get() as usize
        + MESSAGE_SLACK_BYTES;
    let service = VerifierServer::new(grpc::Service { verifier: Arc::clone(&verifier) });
    let grpc = Server::builder()
        .add_service(service.max_decoding_message_size(message_bytes))
        .add_service(health_service)
        .add_service(reflection().build_v1()?)
        .add_service(reflection().build_v1alpha()?)
        .serve_with_incoming(TcpIncoming::from(grpc_listener).with_nodelay(Some(true)));
    let http = axum::serve(http_listener, http::routes(Arc::clone(&verifier), metrics));

    tokio::try_join!(
        async { grpc.await.context("the gRPC listener failed") },
        async { http.await.context("the HTTP listener failed") },
        async {
            let loaded = Verifier::load(settings).await?;
            verifier.get_or_init(|| loaded);
            announce(&health, ServingStatus::Serving).await;
            tracing::info!("ready");
            Ok(())
        },
    )?;
    Ok(())
}

async fn bind(address: &str, setting: &str) -> Result<TcpListener> {
    let listener = TcpListener::bind(address).await;
    listener.with_context(|| format!("cannot listen on {address:?} ({setting})"))
}

async fn announce(health: &HealthReporter, status: ServingStatus) {
    for service in [SERVICE_NAME, ""] {
        health.set_service_status(service, status).await;
    }
}
