//! Who may reach the admin service.

use std::io::ErrorKind;
use std::net::SocketAddr;
use std::sync::Arc;

use anyhow::{Context, Result, bail, ensure};
use subtle::ConstantTimeEq;
use tokio::net::TcpListener;
use tonic::service::{Interceptor, InterceptorLayer, Routes};
use tonic::transport::server::TcpIncoming;
use tonic::transport::{Certificate, Identity, Server, ServerTlsConfig};
use tonic::{Request, Status};

use crate::settings::DEFAULT_ADMIN_ADDRESS;
use crate::{Settings, decode};

/// A bound admin port that is safe to serve.
pub struct Listener {
    socket: TcpListener,
    server: Server,
    token: BearerToken,
}

impl Listener {
    /// `None` if it is switched off, or if its default address is not free: several servers may
    /// share a host without each being given one.
    pub async fn bind(settings: &Settings) -> Result<Option<Self>> {
        let chosen = settings.admin_listen.as_deref();
        if chosen.is_some_and(|address| address.eq_ignore_ascii_case("off")) {
            return Ok(None);
        }
        let token = settings.admin_token_file.as_deref().map(decode::read_token).transpose();
        let token = BearerToken(token.context("bad admin_token_file")?.map(Arc::from));
        let server = server(settings)?;

        let address = chosen.unwrap_or(DEFAULT_ADMIN_ADDRESS);
        let socket = match TcpListener::bind(address).await {
            Err(error) if chosen.is_none() && error.kind() == ErrorKind::AddrInUse => {
                tracing::warn!("no admin listener, since {address} is in use; set admin_listen");
                return Ok(None);
            }
            bound => {
                bound.with_context(|| format!("cannot listen on {address:?} (admin_listen)"))?
            }
        };
        if !socket.local_addr()?.ip().to_canonical().is_loopback() {
            ensure!(
                token.0.is_some() || settings.admin_client_ca.is_some(),
                "admin_listen is {address}, which is not loopback, \
                 so it needs admin_token_file or admin_client_ca"
            );
            if settings.admin_tls_cert.is_none() {
                tracing::warn!("the admin token travels unencrypted; set admin_tls_cert");
            }
        }
        Ok(Some(Self { socket, server, token }))
    }

    pub fn address(&self) -> Result<SocketAddr> {
        Ok(self.socket.local_addr()?)
    }

    pub async fn serve(self, routes: Routes) -> Result<()> {
        let mut server = self.server.layer(InterceptorLayer::new(self.token));
        let incoming = TcpIncoming::from(self.socket).with_nodelay(Some(true));
        let served = server.add_routes(routes).serve_with_incoming(incoming).await;
        served.context("the admin listener failed")
    }
}

fn server(settings: &Settings) -> Result<Server> {
    let client_ca = settings.admin_client_ca.as_deref();
    let identity = match (&settings.admin_tls_cert, &settings.admin_tls_key) {
        (Some(cert), Some(key)) => {
            Identity::from_pem(decode::read_file(cert)?, decode::read_file(key)?)
        }
        (None, None) if client_ca.is_none() => return Ok(Server::builder()),
        _ => bail!("TLS for the admin listener needs both admin_tls_cert and admin_tls_key"),
    };
    let mut tls = ServerTlsConfig::new().identity(identity);
    if let Some(path) = client_ca {
        tls = tls.client_ca_root(Certificate::from_pem(decode::read_file(path)?));
    }
    Server::builder()
        .tls_config(tls)
        .context("bad admin_tls_cert, admin_tls_key or admin_client_ca")
}

/// Without a token, it lets every request pass.
#[derive(Clone)]
struct BearerToken(Option<Arc<str>>);

impl Interceptor for BearerToken {
    fn call(&mut self, request: Request<()>) -> Result<Request<()>, Status> {
        let Some(expected) = &self.0 else { return Ok(request) };
        let header = request.metadata().get("authorization").and_then(|value| value.to_str().ok());
        let is_right =
            header.and_then(|header| header.split_once(' ')).is_some_and(|(scheme, token)| {
                scheme.eq_ignore_ascii_case("bearer")
                    && bool::from(token.as_bytes().ct_eq(expected.as_bytes()))
            });
        if is_right {
            Ok(request)
        } else {
            Err(Status::unauthenticated("the bearer token is missing or wrong"))
        }
    }
}
