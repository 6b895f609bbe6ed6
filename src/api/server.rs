//! Binds the listeners, loads the models, and serves.

use std::sync::{Arc, OnceLock};

use anyhow::{Context, Result};
use tokio::net::TcpListener;
use tonic::service::Routes;
use tonic::transport::Server;
use tonic::transport::server::TcpIncoming;
use tonic_health::ServingStatus;
use tonic_health::server::HealthReporter;
use tonic_reflection::server::Builder as ReflectionBuilder;

use super::watch::watch;
use super::{Verifier, admin, grpc, http};
use crate::proto::admin_server::AdminServer;
use crate::proto::verifier_server::{SERVICE_NAME, VerifierServer};
use crate::proto::{ADMIN_DESCRIPTORS, VERIFIER_DESCRIPTORS};
use crate::settings::Layers;
use crate::{Settings, telemetry};

/// Room in a message beyond its limits, so that most long input is refused by a named setting.
const MESSAGE_SLACK_BYTES: usize = 4 << 20;

/// Runs until a listener fails, or one of the first models does not load. `settings` are those
/// of `layers`.
pub async fn serve(settings: Settings, layers: Layers) -> Result<()> {
    let metrics = telemetry::install()?;
    let grpc_listener = bind(&settings.listen, "listen").await?;
    let http_listener = bind(&settings.http_listen, "http_listen").await?;
    let admin_listener = admin::Listener::bind(&settings).await?;
    let admin = admin_listener.as_ref().map(admin::Listener::address).transpose()?;
    let (grpc, http) = (grpc_listener.local_addr()?, http_listener.local_addr()?);
    tracing::info!(%grpc, %http, admin = admin.map(tracing::field::display), "listening");

    let verifier = Arc::new(OnceLock::new());
    let (health, health_service) = tonic_health::server::health_reporter();
    announce(&health, ServingStatus::NotServing).await;

    let message_bytes = settings.max_prompt_bytes.get() as usize
        + settings.max_answer_bytes.get() as usize
        + MESSAGE_SLACK_BYTES;
    let service = VerifierServer::new(grpc::Service { verifier: Arc::clone(&verifier) });
    let routes = reflection(&[VERIFIER_DESCRIPTORS, tonic_health::pb::FILE_DESCRIPTOR_SET])?
        .add_service(service.max_decoding_message_size(message_bytes))
        .add_service(health_service);
    let grpc = Server::builder()
        .add_routes(routes)
        .serve_with_incoming(TcpIncoming::from(grpc_listener).with_nodelay(Some(true)));
    let http = axum::serve(http_listener, http::routes(Arc::clone(&verifier), metrics));

    tokio::try_join!(
        async { grpc.await.context("the gRPC listener failed") },
        async { http.await.context("the HTTP listener failed") },
        async {
            let Some(listener) = admin_listener else { return Ok(()) };
            let service = AdminServer::new(admin::Service { verifier: Arc::clone(&verifier) });
            listener.serve(reflection(&[ADMIN_DESCRIPTORS])?.add_service(service)).await
        },
        async {
            let loaded = Verifier::load(settings.clone()).await?;
            let loaded = verifier.get_or_init(|| loaded);
            announce(&health, ServingStatus::Serving).await;
            tracing::info!("ready");
            watch(layers, &settings, loaded.registry()).await
        },
    )?;
    Ok(())
}

fn reflection(descriptors: &[&'static [u8]]) -> Result<Routes> {
    let builder = || {
        let sets = descriptors.iter().copied();
        sets.fold(
            ReflectionBuilder::configure(),
            ReflectionBuilder::register_encoded_file_descriptor_set,
        )
    };
    Ok(Routes::new(builder().build_v1()?).add_service(builder().build_v1alpha()?))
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
