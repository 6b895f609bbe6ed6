//! Reaching a server, and what to tell a person when that fails.

use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use tonic::Status;
use tonic::transport::{Channel, ClientTlsConfig, Endpoint};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);

pub async fn connect(address: &str, tls: Option<ClientTlsConfig>) -> Result<Channel> {
    let scheme = if tls.is_some() { "https://" } else { "http://" };
    let url = format!("{scheme}{}", address.trim_start_matches(scheme));
    let mut endpoint = Endpoint::from_shared(url).context("--server must be HOST:PORT")?;
    if let Some(tls) = tls {
        endpoint = endpoint.tls_config(tls).context("bad --ca, --cert or --key")?;
    }
    endpoint.connect_timeout(CONNECT_TIMEOUT).connect().await.map_err(|error| {
        anyhow!("cannot reach a server at {address}: {}", anyhow!(error).root_cause())
    })
}

/// A status's message names the cause, and the rest of it is noise to a person.
pub fn explain(status: Status) -> anyhow::Error {
    anyhow!("{}", status.message())
}
