//! Who may call: bearer tokens and client certificates.

mod files;

use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use axum::Router;
use axum::extract::Request;
use axum::http::header::AUTHORIZATION;
use axum::middleware::{self, Next};
use axum::response::Response;
use parking_lot::RwLock;
use subtle::ConstantTimeEq;
use tokio::{task, time};
use tokio_rustls::TlsAcceptor;
use tonic::Status;

pub use files::Files;

use crate::telemetry;
use files::{Credentials, Texts};

const RELOAD_POLL: Duration = Duration::from_secs(2);

/// Whether a request's connection is authenticated.
#[derive(Clone, Copy)]
pub struct Peer {
    /// It has shown a client certificate, or has come over a Unix socket.
    pub is_trusted: bool,
}

#[derive(Clone)]
pub struct Access {
    files: Arc<Files>,
    credentials: Arc<RwLock<Credentials>>,
    asks_for_token: bool,
}

impl Access {
    /// Reads the files, and goes on reading them, since certificates expire while servers run.
    pub fn start(files: Files) -> Result<Self> {
        let texts = files.read()?;
        let credentials = Arc::new(RwLock::new(files.credentials(&texts)?));
        let access = Self { files: Arc::new(files), credentials, asks_for_token: true };
        if texts != Texts::default() {
            tokio::spawn(access.clone().reload(texts));
        }
        Ok(access)
    }

    /// For a listener whose clients' tokens are meant for another server.
    pub fn without_token(&self) -> Self {
        Self { asks_for_token: false, ..self.clone() }
    }

    pub fn tls(&self) -> Option<TlsAcceptor> {
        self.credentials.read().tls.clone()
    }

    pub fn has_token(&self) -> bool {
        self.asks_for_token && self.credentials.read().token.is_some()
    }

    /// Whether a caller must show anything.
    pub fn has_credentials(&self) -> bool {
        self.has_token() || self.files.has_client_ca()
    }

    /// Puts the gRPC services that `routes` has so far behind the checks.
    pub fn guard_grpc(&self, routes: Router) -> Router {
        self.guard(routes, Status::into_http)
    }

    /// Puts the paths that `routes` has so far behind the checks.
    pub fn guard(&self, routes: Router, refuse: fn(Status) -> Response) -> Router {
        let access = self.clone();
        routes.route_layer(middleware::from_fn(move |request: Request, next: Next| {
            let checked = access.check(&request);
            async move {
                match checked {
                    Ok(()) => next.run(request).await,
                    Err(status) => refuse(status),
                }
            }
        }))
    }

    fn check(&self, request: &Request) -> Result<(), Status> {
        let is_trusted = request.extensions().get::<Peer>().is_some_and(|peer| peer.is_trusted);
        let cause = if self.files.has_client_ca() && !is_trusted {
            "a client certificate is required"
        } else if !self
            .accepts(bearer_token(request).or_else(|| api_key(request)).unwrap_or_default())
        {
            "the bearer token is missing or wrong"
        } else {
            return Ok(());
        };
        telemetry::count_auth_failure(self.files.listener());
        Err(Status::unauthenticated(cause))
    }

    fn accepts(&self, token: &str) -> bool {
        let expected = &self.credentials.read().token;
        expected
            .as_ref()
            .filter(|_| self.asks_for_token)
            .is_none_or(|expected| token.as_bytes().ct_eq(expected.as_bytes()).into())
    }

    async fn reload(self, first: Texts) -> Result<()> {
        let (listener, mut seen) = (self.files.listener(), Some(first));
        loop {
            time::sleep(RELOAD_POLL).await;
            let files = Arc::clone(&self.files);
            let texts = task::spawn_blocking(move || files.read()).await?;
            if texts.as_ref().ok() == seen.as_ref() {
                continue;
            }
            seen = texts.as_ref().ok().cloned();
            match texts.and_then(|texts| self.files.credentials(&texts)) {
                Ok(credentials) => {
                    *self.credentials.write() = credentials;
                    tracing::info!(listener, "new credentials are in use");
                }
                Err(error) => {
                    let cause = format!("{error:#}");
                    tracing::error!(listener, cause, "the old credentials stay in use");
                }
            }
        }
    }
}

fn bearer_token(request: &Request) -> Option<&str> {
    let (scheme, token) = request.headers().get(AUTHORIZATION)?.to_str().ok()?.split_once(' ')?;
    scheme.eq_ignore_ascii_case("bearer").then_some(token)
}

/// Where LiteLLM puts a guardrail's token.
fn api_key(request: &Request) -> Option<&str> {
    request.headers().get("x-api-key")?.to_str().ok()
}
