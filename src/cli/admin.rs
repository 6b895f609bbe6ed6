//! `spanwatch admin`.

use std::error::Error;
use std::io::{self, Write};
use std::path::{self, Path};

use anyhow::{Result, anyhow};
use clap::{Args, Subcommand};
use console::{Alignment, measure_text_width, pad_str};
use tonic::{Code, Status};

use super::connect::{Credentials, explain};
use super::{json, printable};
use crate::checkpoint::Source;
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
