//! `spanwatch admin`.

use std::error::Error;
use std::io::{self, Write};
use std::path::{self, Path};

use anyhow::{Result, anyhow};
use clap::{Args, Subcommand};
use console::{Alignment, measure_text_width, pad_str};
use serde_json::json;
use tonic::{Code, Status};

use super::connect::{Connection, Credentials, explain};
use super::{json, printable};
use crate::checkpoint::Source;
use crate::proto::admin_client::AdminClient;
use crate::proto::{
    DeleteCapturesRequest, ListModelsRequest, LoadModelRequest, Model, PromoteModelRequest,
    RollbackModelRequest, ShadowModelRequest, UnloadModelRequest,
};
use crate::settings::{DEFAULT_ADMIN_ADDRESS, Share};

#[derive(Args)]
pub struct Admin {
    #[command(subcommand)]
    action: Action,
    /// The server's admin listener
    #[arg(long, global = true, value_name = "ADDR", default_value = DEFAULT_ADMIN_ADDRESS)]
    server: String,
    #[command(flatten)]
    credentials: Credentials,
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
    /// Have a loaded model also judge another's answers, unseen by clients
    Shadow {
        name: String,
        /// The model that it shadows [default: the default model]
        #[arg(long, value_name = "NAME")]
        of: Option<String>,
        /// The share of that model's calls; 0 ends the shadowing
        #[arg(long, value_name = "0..1", default_value = "0.1")]
        sample_rate: Share,
    },
    /// Serve the shadow in the place of the model that it shadows; a rollback undoes it
    Promote {
        /// Fail unless this is the shadow
        name: Option<String>,
    },
    /// Delete the captured answers of a request, with their labels
    DeleteCaptures { request_id: String },
}

#[derive(Args)]
struct Load {
    /// What calls and reports call it
    name: String,
    /// A built-in name, a folder, or owner/name[@revision] on the Hugging Face Hub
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
        let mut client = AdminClient::new(self.credentials.connect(&self.server).await?);
        let reply = self.action.call(&mut client).await;
        match reply.map_err(|status| failure(status, &self.server))? {
            Reply::Models(models) if self.json => models.iter().try_for_each(json::print),
            Reply::Models(models) => Ok(print_table(&models)?),
            Reply::Deleted(count) if self.json => json::print(&json!({ "deleted": count })),
            Reply::Deleted(count) => Ok(writeln!(io::stdout(), "Answers deleted: {count}")?),
        }
    }
}

enum Reply {
    Models(Vec<Model>),
    Deleted(u32),
}

impl Action {
    async fn call(self, client: &mut AdminClient<Connection>) -> Result<Reply, Status> {
        let changed = match self {
            Self::Load(load) => client.load_model(load.request()).await?.into_inner().model,
            Self::List => None,
            Self::Rollback { name } => {
                let request = RollbackModelRequest::new(name.unwrap_or_default());
                client.rollback_model(request).await?.into_inner().model
            }
            Self::Unload { name } => {
                client.unload_model(UnloadModelRequest::new(name)).await.map(|_| None)?
            }
            Self::Shadow { name, of, sample_rate } => {
                let (of, sample_rate) = (of.unwrap_or_default(), sample_rate.0);
                client
                    .shadow_model(ShadowModelRequest { name, of, sample_rate })
                    .await
                    .map(|_| None)?
            }
            Self::Promote { name } => {
                let request = PromoteModelRequest::new(name.unwrap_or_default());
                client.promote_model(request).await?.into_inner().model
            }
            Self::DeleteCaptures { request_id } => {
                let reply = client.delete_captures(DeleteCapturesRequest { request_id }).await?;
                return Ok(Reply::Deleted(reply.into_inner().deleted));
            }
        };
        Ok(Reply::Models(match changed {
            Some(model) => vec![model],
            None => client.list_models(ListModelsRequest {}).await?.into_inner().models,
        }))
    }
}

impl Load {
    fn request(self) -> LoadModelRequest {
        let source = |source: String| match source.parse() {
            Ok(Source::BuiltIn(_)) => source,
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
        explain(status).context(server.to_owned())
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
            _ if !model.shadow_of.is_empty() => "shadow",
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
    for Model { name, fallbacks, .. } in models {
        for fallback in fallbacks {
            let line = format!("warning: {name} does not use {fallback}");
            writeln!(out, "{}", line.chars().map(printable).collect::<String>())?;
        }
    }
    Ok(())
}
