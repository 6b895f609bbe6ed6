//! A server's life: it binds the listeners, loads the models, serves, and drains.

use std::convert::Infallible;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use axum::Router;
use axum::middleware::map_request;
use futures::future::{OptionFuture, join};
use futures::{FutureExt, Stream, StreamExt, stream};
use tokio::signal::unix::{SignalKind, signal};
use tokio::task;
use tokio::time::{sleep, timeout};
use tokio_stream::wrappers::SignalStream;
use tokio_util::sync::CancellationToken;
use tonic::service::Routes;
use tonic_reflection::server::Builder as ReflectionBuilder;

use super::access::{Access, Files};
use super::followup::Followup;
use super::gateway::{Gateway, ext_proc, proxy};
use super::instance::Instance;
use super::limiter::CallLimiter;
use super::listener::Listener;
use super::watch::{Live, watch};
use super::{Verifier, admin, grpc, http};
use crate::Settings;
use crate::proto::admin_server::AdminServer;
use crate::proto::verifier_server::VerifierServer;
use crate::proto::{ADMIN_DESCRIPTORS, VERIFIER_DESCRIPTORS};
use crate::settings::{Layers, seconds};
use crate::telemetry::{self, otel};

/// Time for the last statuses to reach their clients.
const FLUSH: Duration = Duration::from_secs(1);
/// Then, time for the last captures and traces.
const EXPORT: Duration = Duration::from_millis(700);

/// Runs until a signal has come and the calls have ended, or one of the first models does not load.
/// `settings` are those of `layers`. The instance is returned because dropping it waits for its
/// workers, which may be stuck.
pub async fn serve(settings: Settings, layers: Layers) -> Result<impl Sized> {
    let mut signals = signals()?;
    let metrics = telemetry::install(&settings)?;
    // A platform may set these variables for all of its programs.
    if let Err(error) = otel::install() {
        tracing::error!(cause = format!("{error:#}"), "nothing is sent to OpenTelemetry");
    }
    let followup = Followup::start(&settings)?;
    let access = Access::start(Files::data(&settings))?;
    let grpc = Listener::bind(&settings.listen, "listen", access.clone()).await?;
    let http = Listener::bind(&settings.http_listen, "http_listen", access.clone()).await?;
    let admin = admin::bind(&settings).await?;
    let proxy = settings
        .upstream
        .as_ref()
        .map(|_| Listener::bind(&settings.proxy_listen, "proxy_listen", access.without_token()));
    let proxy = OptionFuture::from(proxy).await.transpose()?;
    tracing::info!(
        %grpc,
        %http,
        admin = admin.as_ref().map(display),
        proxy = proxy.as_ref().map(display),
        upstream = settings.upstream.as_ref().map(display),
        "listening"
    );

    let (health, health_service) = tonic_health::server::health_reporter();
    let instance = Arc::new(Instance::new(health, CallLimiter::new(&settings), followup).await);
    let gateway = Gateway::new(Arc::clone(&instance), &settings);
    let grpc_routes = data_routes(&instance, Arc::clone(&gateway), &settings)?;
    let grpc_routes = Routes::from(access.guard_grpc(grpc_routes));
    let grpc_routes = grpc_routes.add_service(health_service).into_axum_router();
    let admin_routes = admin_routes(&instance)?;
    let proxy_routes = settings
        .upstream
        .clone()
        .map(|upstream| proxy::routes(Arc::clone(&gateway), upstream, &settings));
    let http_routes = http::routes(&instance, Arc::clone(&gateway), &access, metrics, &settings);

    // HTTP stops last, so that probes and scrapes are answered while calls drain.
    let (stop_calls, stop_http) = (CancellationToken::new(), CancellationToken::new());
    let grpc = grpc.serve(grpc_routes, &settings, stop_calls.clone());
    let proxy = OptionFuture::from(proxy.zip(proxy_routes.transpose()?).map(|(proxy, routes)| {
        let routes = proxy.access.guard(routes, proxy::refuse);
        proxy.serve(routes, &settings, stop_calls.clone())
    }));
    let calls = join(grpc, proxy).map(drop).shared();
    let http = http.serve(http_routes, &settings, stop_http.clone());
    let admin = OptionFuture::from(admin.map(|admin| {
        let review = admin::review::routes(Arc::clone(&instance.followup), &admin.access);
        let routes = admin.access.guard_grpc(admin_routes).merge(review);
        admin.serve(routes, &settings, stop_calls.clone())
    }));
    let mut listeners = pin!(async { tokio::join!(calls.clone(), http, admin) });

    let life = async {
        tokio::select! {
            Err(error) = run_models(&instance, &gateway, &settings, layers) => return Err(error),
            _ = signals.next() => tracing::info!("draining"),
        }
        tokio::select! {
            () = drain(&instance, &settings, &stop_calls, calls.clone()) => {}
            _ = signals.next() => tracing::warn!("a second signal ends the open calls"),
        }
        Ok(())
    };
    tokio::select! {
        ended = life => ended?,
        _ = &mut listeners => {}
    }
    instance.limiter.shut_down();
    stop_calls.cancel();
    stop_http.cancel();
    let _ = timeout(FLUSH, listeners).await;
    let traces = task::spawn_blocking(|| otel::shut_down(EXPORT));
    let _ = timeout(EXPORT, join(instance.followup.flush(), traces)).await;
    tracing::info!("stopped");
    Ok(Arc::clone(&instance))
}

fn signals() -> Result<impl Stream + Unpin> {
    let listen = |kind| signal(kind).map(SignalStream::new);
    Ok(stream::select(listen(SignalKind::terminate())?, listen(SignalKind::interrupt())?))
}

async fn run_models(
    instance: &Instance,
    gateway: &Arc<Gateway>,
    settings: &Settings,
    layers: Layers,
) -> Result<Infallible> {
    let Instance { limiter, followup, .. } = instance;
    let verifier = Verifier::load_under(limiter.clone(), Some(followup.clone()), settings.clone());
    let registry = instance.begin(verifier.await?).await.registry();
    tracing::info!("ready");
    tokio::select! {
        Err(error) = watch(layers, Live { started: settings, registry, gateway, followup }) => Err(error),
        never = instance.follow_faults() => Ok(never),
    }
}

async fn drain(
    instance: &Instance,
    settings: &Settings,
    stop_calls: &CancellationToken,
    connections: impl Future<Output = ()>,
) {
    instance.begin_draining().await;
    if instance.verifier().is_none() {
        return;
    }
    // Load balancers go on sending calls until they hear that readiness has failed.
    sleep(seconds(settings.drain_delay_seconds)).await;
    stop_calls.cancel();
    instance.end_watches().await;
    let ended = connections.then(|()| instance.limiter.until_idle());
    if timeout(seconds(settings.drain_seconds), ended).await.is_err() {
        tracing::warn!("drain_seconds has passed, which ends the open calls");
    }
}

fn data_routes(
    instance: &Arc<Instance>,
    gateway: Arc<Gateway>,
    settings: &Settings,
) -> Result<Router> {
    let verifier = VerifierServer::new(grpc::Service { instance: Arc::clone(instance) });
    let routes = reflection(&[VERIFIER_DESCRIPTORS, tonic_health::pb::FILE_DESCRIPTOR_SET])?
        .add_service(verifier.max_decoding_message_size(settings.max_message_bytes()))
        .add_service(ext_proc::service(gateway, settings));
    Ok(routes.into_axum_router().layer(map_request(grpc::expose_cancellation)))
}

fn admin_routes(instance: &Arc<Instance>) -> Result<Router> {
    let admin = AdminServer::new(admin::Service { instance: Arc::clone(instance) });
    Ok(reflection(&[ADMIN_DESCRIPTORS])?.add_service(admin).into_axum_router())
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
