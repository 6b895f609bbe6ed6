//! `spanwatch admin`.

use std::error::Error;
use std::io::{self, Write};
use std::path::{self, Path, PathBuf};

use anyhow::{Context, Result, anyhow};
use clap::{Args, Subcommand};
use console::{Alignment, measure_text_width, pad_str};
use tonic::metadata::AsciiMetadataValue;
use tonic::transport::{Certificate, ClientTlsConfig, Identity};
use tonic::{Code, Request, Status};

use super::connect::{connect, explain};
use super::{json, printable};
use crate::decode;
use crate::model::Source;
use crate::proto::admin_client::AdminClient;
use crate::proto::{
    ListModelsRequest, LoadModelRequest, Model, RollbackModelRequest, UnloadModelRequest,
};
use crate::settings::DEFAULT_ADMIN_ADDRESS;

#[derive(Args)]
pub struct Admin {
    #[command(subcommand)]
    action: Action,
    /// The server's admin listener
    #[arg(long, global = true, value_name = "ADDR", default_value = DEFAULT_ADMIN_ADDRESS)]
    server: String,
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
    /// Print one JSON object for each model, instead of a table
    #[arg(long, global = true)]
    json: bool,
}

#[derive(Subcommand)]
enum Action {
    /// Add a model, or replace the one of this name
    Load(Load),
    /// List the models in memory
    List,
    /// Return a name to the source that it had before
    Rollback {
        /// [default: the default model]
        name: Option<String>,
    },
    /// Remove a model; its open streams end on it
    Unload { name: String },
}

#[derive(Args)]
struct Load {
    /// What calls and reports call it
    name: String,
    /// multilingual-base, a folder, or owner/name[@revision] on the Hugging Face Hub
    source: String,
    /// Also give it the calls that name no model
    #[arg(long)]
    default: bool,
    /// Fail unless the model has this digest
    #[arg(long, value_name = "SHA256")]
    digest: Option<String>,
    /// Where an adapter's base model is, if not where the adapter says
    #[arg(long, value_name = "SOURCE")]
    base_model: Option<String>,
    /// A folder of prompt templates, for a pair model
    #[arg(long, value_name = "FOLDER")]
    templates: Option<String>,
    /// The template for calls whose language has none [default: en]
    #[arg(long, value_name = "TAG")]
    template_language: Option<String>,
    /// The most tokens in one pass of a pair model [default: all that it can read]
    #[arg(long, value_name = "TOKENS")]
    window: Option<u32>,
}

impl Admin {
    pub async fn run(self) -> Result<()> {
        let authorization = self.authorization()?;
        let channel = connect(&self.server, self.tls()?).await?;
        let mut client = AdminClient::with_interceptor(channel, |mut request: Request<()>| {
            if let Some(value) = &authorization {
                request.metadata_mut().insert("authorization", value.clone());
            }
            Ok(request)
        });
        let models = async {
            Ok(match self.action {
                Action::Load(load) => {
                    Vec::from_iter(client.load_model(load.request()).await?.into_inner().model)
                }
                Action::List => client.list_models(ListModelsRequest {}).await?.into_inner().models,
                Action::Rollback { name } => {
                    let request = RollbackModelRequest::new(name.unwrap_or_default());
                    Vec::from_iter(client.rollback_model(request).await?.into_inner().model)
                }
                Action::Unload { name } => {
                    client.unload_model(UnloadModelRequest::new(name)).await?;
                    client.list_models(ListModelsRequest {}).await?.into_inner().models
                }
            })
        };
        let models = models.await.map_err(|status| failure(status, &self.server))?;
        if self.json { models.iter().try_for_each(json::print) } else { Ok(print_table(&models)?) }
    }

    fn authorization(&self) -> Result<Option<AsciiMetadataValue>> {
        let header = |path| Ok(format!("Bearer {}", decode::read_token(path)?).parse()?);
        self.token_file.as_deref().map(header).transpose()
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

impl Load {
    fn request(self) -> LoadModelRequest {
        let source = |source: String| match source.parse() {
            Ok(Source::BuiltIn) => source,
            _ => located(source),
        };
        LoadModelRequest {
            name: self.name,
            source: source(self.source),
            digest: self.digest.unwrap_or_default(),
            make_default: self.default,
            base_model: self.base_model.map(source).unwrap_or_default(),
            templates: self.templates.map(located).unwrap_or_default(),
            template_language: self.template_language.unwrap_or_default(),
            window: self.window.unwrap_or_default(),
        }
    }
}

/// A folder that exists here goes by its absolute path, since the server may run in another.
fn located(source: String) -> String {
    let absolute = path::absolute(Path::new(&source)).ok().filter(|path| path.is_dir());
    absolute.and_then(|path| path.into_os_string().into_string().ok()).unwrap_or(source)
}

fn failure(status: Status, server: &str) -> anyhow::Error {
    if status.code() == Code::Unimplemented {
        anyhow!("{server} is not an admin listener (admin_listen)")
    } else if status.source().is_some() {
        // Only the transport's own failures have a source.
        let cause = anyhow!(status).root_cause().to_string();
        anyhow!(
            "the connection to {server} failed: {cause}; with TLS, check --ca, --cert and --key"
        )
    } else {
        explain(status)
    }
}

fn print_table(models: &[Model]) -> io::Result<()> {
    let header = ["NAME", "STATE", "STREAMS", "LAYOUT", "DEVICE", "DTYPE", "DIGEST", "SOURCE"];
    let rows = models.iter().map(|model| {
        let state = match (model.is_default, model.is_retired) {
            (true, _) => "default",
            (_, true) => "retired",
            _ => "serving",
        };
        let streams = model.open_streams.to_string();
        let digest = model.digest.get(.."sha256:".len() + 12).unwrap_or(&model.digest);
        let Model { name, layout, device, dtype, source, .. } = model;
        [name, state, &streams, layout, device, dtype, digest, source]
            .map(|cell| cell.chars().map(|c| printable(c).max(' ')).collect())
    });
    let rows: Vec<[String; 8]> = [header.map(String::from)].into_iter().chain(rows).collect();
    let width = |column: usize| rows.iter().map(|row| measure_text_width(&row[column])).max();
    let mut out = io::stdout().lock();
    for row in &rows {
        let cells = row.iter().enumerate();
        let cells =
            cells.map(|(i, cell)| pad_str(cell, width(i).unwrap_or(0), Alignment::Left, None));
        writeln!(out, "{}", cells.collect::<Vec<_>>().join("  ").trim_end())?;
    }
    Ok(())
}
