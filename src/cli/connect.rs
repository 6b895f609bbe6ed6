//! Reaching a server, and what to tell a person when that fails.

use std::error::Error;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use clap::Args;
use tonic::metadata::AsciiMetadataValue;
use tonic::service::Interceptor;
use tonic::service::interceptor::InterceptedService;
use tonic::transport::{Certificate, Channel, ClientTlsConfig, Endpoint, Identity};
use tonic::{Request, Status};

use crate::decode;
use crate::proto::verifier_client;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);

pub type Connection = InterceptedService<Channel, Authorization>;
pub type VerifierClient = verifier_client::VerifierClient<Connection>;

#[derive(Args)]
pub struct Credentials {
    /// A file with the server's bearer token
    #[arg(long, global = true, value_name = "FILE")]
    token_file: Option<PathBuf>,
    /// Use TLS, and trust the authority in this PEM file
    #[arg(long, global = true, value_name = "FILE")]
    ca: Option<PathBuf>,
    /// A client certificate, in PEM
    #[arg(long, global = true, value_name = "FILE")]
    cert: Option<PathBuf>,
    /// Its private key, in PEM
    #[arg(long, global = true, value_name = "FILE")]
    key: Option<PathBuf>,
}

impl Credentials {
    pub async fn connect(&self, address: &str) -> Result<Connection> {
        let (authorization, tls) = (self.authorization()?, self.tls()?);
        let scheme = match tls {
            _ if address.starts_with("unix:") => "unix:",
            Some(_) => "https://",
            None => "http://",
        };
        let url = format!("{scheme}{}", address.trim_start_matches(scheme));
        let mut endpoint =
            Endpoint::from_shared(url).context("--server must be HOST:PORT or unix:PATH")?;
        if let Some(tls) = tls {
            endpoint = endpoint.tls_config(tls).context("bad --ca, --cert or --key")?;
        }
        let channel =
            endpoint.connect_timeout(CONNECT_TIMEOUT).connect().await.map_err(|error| {
                anyhow!("cannot reach a server at {address}: {}", anyhow!(error).root_cause())
            })?;
        Ok(InterceptedService::new(channel, authorization))
    }

    pub async fn verifier(&self, address: &str) -> Result<VerifierClient> {
        // The last report on a long answer can pass gRPC's usual 4 MiB.
        Ok(VerifierClient::new(self.connect(address).await?).max_decoding_message_size(usize::MAX))
    }

    fn authorization(&self) -> Result<Authorization> {
        let header = |path| anyhow::Ok(format!("Bearer {}", decode::read_token(path)?).parse()?);
        self.token_file.as_deref().map(header).transpose().map(Authorization)
    }

    fn tls(&self) -> Result<Option<ClientTlsConfig>> {
        let read = |path: &Option<PathBuf>| {
            decode::read_file(
                path.as_deref().context("a client certificate needs --ca, --cert and --key")?,
            )
        };
        let has_identity = self.cert.is_some() || self.key.is_some();
        if self.ca.is_none() && !has_identity {
            return Ok(None);
        }
        let mut tls = ClientTlsConfig::new().ca_certificate(Certificate::from_pem(read(&self.ca)?));
        if has_identity {
            tls = tls.identity(Identity::from_pem(read(&self.cert)?, read(&self.key)?));
        }
        Ok(Some(tls))
    }
}

#[derive(Clone)]
pub struct Authorization(Option<AsciiMetadataValue>);

impl Interceptor for Authorization {
    fn call(&mut self, mut request: Request<()>) -> Result<Request<()>, Status> {
        if let Some(value) = &self.0 {
            request.metadata_mut().insert("authorization", value.clone());
        }
        Ok(request)
    }
}

/// A status's message names the cause, and the rest of it is noise to a person.
pub fn explain(status: Status) -> anyhow::Error {
    // Only the transport's own failures have a source.
    if status.source().is_none() {
        return anyhow!("{}", status.message());
    }
    let cause = anyhow!(status).root_cause().to_string();
    anyhow!("the connection failed: {cause}; with TLS, check --ca, --cert and --key")
}
