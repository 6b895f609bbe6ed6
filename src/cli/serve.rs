//! `spanwatch serve` and `spanwatch proxy`, which is the same server with an upstream.

use anyhow::{Result, ensure};
use clap::Args;

use super::EngineFlags;
use crate::api;
use crate::device::exit_at_once;
use crate::settings::{Flag, Layers, LogFormat};
use crate::telemetry::start_buffered_logging;

#[derive(Args)]
pub struct Serve {
    #[command(flatten)]
    engine: EngineFlags,
    /// Address for gRPC: HOST:PORT or unix:PATH [default: 127.0.0.1:50051]
    #[arg(long, value_name = "ADDR")]
    listen: Option<String>,
    /// Address for the HTTP API, the playground, metrics and probes [default: 127.0.0.1:9090]
    #[arg(long, value_name = "ADDR")]
    http_listen: Option<String>,
    /// Address for the admin service, or off [default: 127.0.0.1:50052]
    #[arg(long, value_name = "ADDR")]
    admin_listen: Option<String>,
}

#[derive(Args)]
pub struct Proxy {
    /// The API's base URL, such as https://api.openai.com or http://127.0.0.1:8000
    #[arg(long, value_name = "URL")]
    upstream: Option<String>,
    /// observe, annotate or enforce, for the requests that no route matches [default: observe]
    #[arg(long, value_name = "POLICY")]
    policy: Option<String>,
    /// Address for the clients' base_url [default: 127.0.0.1:8787]
    #[arg(long, value_name = "ADDR")]
    proxy_listen: Option<String>,
    #[command(flatten)]
    serve: Serve,
}

impl Serve {
    pub async fn run(self) -> Result<()> {
        serve(self.layers(&[])?).await
    }

    fn layers(self, more: &[Flag]) -> Result<Layers> {
        let own = [
            ("listen", self.listen),
            ("http_listen", self.http_listen),
            ("admin_listen", self.admin_listen),
        ];
        self.engine.layers(&[&own, more].concat())
    }
}

impl Proxy {
    pub async fn run(self) -> Result<()> {
        let layers = self.serve.layers(&[
            ("upstream", self.upstream),
            ("default_policy", self.policy),
            ("proxy_listen", self.proxy_listen),
        ])?;
        ensure!(
            layers.settings()?.upstream.is_some(),
            "give --upstream URL, or the setting upstream"
        );
        serve(layers).await
    }
}

async fn serve(layers: Layers) -> Result<()> {
    let settings = layers.settings()?;
    let log = start_buffered_logging(settings.log_level, settings.log_format)?;
    let is_logged = settings.log_format == LogFormat::Json;
    let served = api::serve(settings, layers).await;
    let status = match served {
        Ok(ref _instance) => 0,
        Err(error) if is_logged => {
            tracing::error!(cause = format!("{error:#}"), "cannot serve");
            1
        }
        Err(error) => return Err(error),
    };
    // This writes the lines that still wait.
    drop(log);
    exit_at_once(status)
}
