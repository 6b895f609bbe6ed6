//! Serves routes on a socket, and looks after each connection's life.
//!
//! It drives hyper itself. tonic's server cannot change certificates, and it sends no GOAWAY at a
//! connection's maximum age if that age has a grace period.

mod socket;

use std::fmt;
use std::num::NonZeroU32;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use axum::{BoxError, Extension, Router};
use hyper_util::rt::{TokioExecutor, TokioIo, TokioTimer};
use hyper_util::server::conn::auto;
use hyper_util::service::TowerToHyperService;
use socket2::SockRef;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::time::timeout;
use tokio_rustls::TlsAcceptor;
use tokio_util::either::Either;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use super::access::{Access, Peer};
use crate::Settings;
use crate::settings::seconds;
use socket::{Socket, Stream};

const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(10);
/// Extra time, so that a call which ends at its own limit can still deliver its status.
const LAST_WORD: Duration = Duration::from_secs(5);

pub struct Listener {
    socket: Socket,
    pub access: Access,
}

impl Listener {
    pub async fn bind(address: &str, setting: &str, access: Access) -> Result<Self> {
        let socket = Socket::bind(address).await;
        let socket = socket.with_context(|| format!("cannot listen on {address:?} ({setting})"))?;
        if !socket.is_local() && access.has_token() && access.tls().is_none() {
            tracing::warn!("the token travels unencrypted, since {setting} has no TLS");
        }
        Ok(Self { socket, access })
    }

    pub fn is_local(&self) -> bool {
        self.socket.is_local()
    }

    /// At `stop`, it closes the socket and asks its clients to leave. It returns once they have.
    pub async fn serve(self, routes: Router, settings: &Settings, stop: CancellationToken) {
        let Self { mut socket, access } = self;
        let connections = Arc::new(Connections::new(routes, settings, stop.clone()));
        let open = TaskTracker::new();
        while let Some(stream) = stop.run_until_cancelled(socket.accept()).await {
            let (connections, tls) = (Arc::clone(&connections), access.tls());
            open.spawn(async move {
                if let Err(error) = connections.serve(stream, tls).await {
                    tracing::debug!(%error, "a connection failed");
                }
            });
        }
        drop(socket);
        open.close();
        open.wait().await;
    }
}

impl fmt::Display for Listener {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.socket.fmt(formatter)
    }
}

/// What all connections of one listener share.
struct Connections {
    http: auto::Builder<TokioExecutor>,
    routes: Router,
    idle_timeout: Duration,
    max_age: Duration,
    grace: Duration,
    stop: CancellationToken,
}

impl Connections {
    fn new(routes: Router, settings: &Settings, stop: CancellationToken) -> Self {
        let keepalive = seconds(settings.keepalive_seconds);
        let mut http = auto::Builder::new(TokioExecutor::new());
        http.http1().timer(TokioTimer::new());
        http.http2()
            .timer(TokioTimer::new())
            .keep_alive_interval(keepalive)
            .keep_alive_timeout(keepalive)
            // No limit here: a client would queue the calls past it, while max_streams refuses them
            // openly.
            .max_concurrent_streams(None)
            // By default, hyper closes a connection after 20 quick cancellations, which gateways do
            // send.
            .max_pending_accept_reset_streams(settings.max_streams.get() as usize);
        let max_age = seconds(settings.max_connection_seconds.unwrap_or(NonZeroU32::MAX));
        let grace = seconds(settings.max_stream_seconds) + LAST_WORD;
        Self {
            http,
            routes,
            idle_timeout: seconds(settings.idle_timeout_seconds),
            max_age,
            grace,
            stop,
        }
    }

    async fn serve(&self, stream: Stream, tls: Option<TlsAcceptor>) -> Result<(), BoxError> {
        if let Either::Left(tcp) = &stream {
            // hyper's timers cover neither a client that reads nothing, nor one that never begins.
            SockRef::from(tcp).set_tcp_user_timeout(Some(self.idle_timeout + LAST_WORD))?;
            let begun = self.stop.run_until_cancelled(timeout(self.idle_timeout, tcp.readable()));
            begun.await.ok_or("the server stops")???;
        }
        match (stream, tls) {
            (Either::Left(stream), Some(tls)) => {
                let stream = timeout(HANDSHAKE_TIMEOUT, tls.accept(stream)).await??;
                let is_trusted = stream.get_ref().1.peer_certificates().is_some();
                self.speak(stream, Peer { is_trusted }).await
            }
            (stream, _) => {
                let is_trusted = matches!(stream, Either::Right(_));
                self.speak(stream, Peer { is_trusted }).await
            }
        }
    }

    async fn speak(
        &self,
        stream: impl AsyncRead + AsyncWrite + Unpin + Send + 'static,
        peer: Peer,
    ) -> Result<(), BoxError> {
        let service = TowerToHyperService::new(self.routes.clone().layer(Extension(peer)));
        let mut connection = pin!(self.http.serve_connection(TokioIo::new(stream), service));
        // The jitter keeps clients that connected together from all reconnecting together.
        let age = self.max_age.mul_f64(1.0 - fastrand::f64() / 10.0);
        let young = self.stop.run_until_cancelled(timeout(age, connection.as_mut()));
        if let Some(Ok(ended)) = young.await {
            return ended;
        }
        connection.as_mut().graceful_shutdown();
        timeout(self.grace, connection).await?
    }
}
