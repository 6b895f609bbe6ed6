//! The command line.

mod admin;
mod bench;
mod calibrate;
mod check;
mod client;
mod connect;
mod data;
mod device;
mod doctor;
mod eval;
mod export;
mod json;
mod serve;
mod train;

use std::io;
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Context, Result};
use clap::{Args, Parser};
use tracing::level_filters::LevelFilter;

use crate::Settings;
use crate::settings::{Flag, Layers, LogFormat};
use crate::telemetry::start_logging;

/// Flags the spans of a streaming LLM answer that its prompt does not support.
#[derive(Parser)]
#[command(version)]
enum Command {
    /// Serve gRPC, HTTP and gateways
    Serve(serve::Serve),
    /// Serve, and also check what passes between clients and an OpenAI- or Anthropic-compatible API
    Proxy(serve::Proxy),
    /// Check one answer, or a file of them
    Check(Box<check::Check>),
    /// Download the models' files, so that they can start offline
    Fetch(ModelFlags),
    /// Check and time the device and its kernels, offline
    Doctor(Box<doctor::Doctor>),
    /// Put a running server under load, and measure it
    Bench(Box<bench::Bench>),
    /// Change the models of a running server, or delete its captures
    Admin(Box<admin::Admin>),
    /// Measure a detector on labelled answers
    Eval(Box<eval::Eval>),
    /// Find the threshold that holds a rate of false alarms, for each route
    Calibrate(Box<calibrate::Calibrate>),
    /// Train a detector by a recipe
    Train(Box<train::Train>),
    /// Make labelled answers, or export captured ones
    #[command(subcommand)]
    Data(Box<data::Data>),
}

#[derive(Args)]
struct EngineFlags {
    #[command(flatten)]
    files: ModelFlags,
    /// auto, cpu, cuda, cuda:N, or a list such as cuda:0,cuda:1 [default: auto]
    #[arg(long)]
    device: Option<String>,
    /// A folder of prompt templates, for a pair model
    #[arg(long, value_name = "FOLDER")]
    templates: Option<String>,
}

impl EngineFlags {
    fn layers(&self, more: &[Flag]) -> Result<Layers> {
        let own = [("device", self.device.clone()), ("templates", self.templates.clone())];
        self.files.layers(&[&own, more].concat())
    }
}

#[derive(Args)]
struct ModelFlags {
    /// TOML file of settings; SPANWATCH_* variables and flags override it
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
    /// A folder, owner/name[@revision] on the Hugging Face Hub, or a name from the settings' models
    /// [default: multilingual-chat]
    #[arg(long, value_name = "SOURCE")]
    model: Option<String>,
    /// Where an adapter's base model is, if not where the adapter says
    #[arg(long, value_name = "SOURCE")]
    base_model: Option<String>,
}

impl ModelFlags {
    fn layers(&self, more: &[Flag]) -> Result<Layers> {
        let own = [("model", self.model.clone()), ("base_model", self.base_model.clone())];
        Layers::read(self.config.as_deref(), [&own, more].concat())
    }
}

/// Runs the command that the process's arguments name.
pub fn main() -> ExitCode {
    match run(Command::parse()) {
        Ok(()) => ExitCode::SUCCESS,
        // Whoever reads the output, such as `head`, has seen enough.
        Err(error) if is_broken_pipe(&error) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("error: {}", format!("{error:#}").chars().map(printable).collect::<String>());
            ExitCode::FAILURE
        }
    }
}

#[tokio::main]
async fn run(command: Command) -> Result<()> {
    match command {
        Command::Serve(serve) => serve.run().await,
        Command::Proxy(proxy) => proxy.run().await,
        Command::Check(check) => {
            start_logging(LevelFilter::WARN, LogFormat::Text)?;
            check.run().await
        }
        Command::Fetch(flags) => {
            let settings = flags.layers(&[])?.settings()?;
            start_logging(settings.log_level, settings.log_format)?;
            tokio::task::spawn_blocking(move || fetch(&settings)).await?
        }
        Command::Doctor(doctor) => {
            start_logging(LevelFilter::ERROR, LogFormat::Text)?;
            doctor.run().await
        }
        Command::Bench(bench) => bench.run().await,
        Command::Admin(admin) => admin.run().await,
        Command::Eval(eval) => {
            start_logging(LevelFilter::WARN, LogFormat::Text)?;
            eval.run().await
        }
        Command::Calibrate(calibrate) => {
            start_logging(LevelFilter::WARN, LogFormat::Text)?;
            calibrate.run().await
        }
        Command::Train(train) => {
            start_logging(LevelFilter::INFO, LogFormat::Text)?;
            tokio::task::spawn_blocking(|| train.run()).await?
        }
        Command::Data(data) => {
            start_logging(LevelFilter::WARN, LogFormat::Text)?;
            data.run().await
        }
    }
}

fn fetch(settings: &Settings) -> Result<()> {
    for (name, spec) in settings.model_set()?.models {
        let fetched = spec.checkpoint(&settings.allowed_sources);
        fetched.with_context(|| format!("cannot open the model {name}"))?;
    }
    Ok(())
}

fn is_broken_pipe(error: &anyhow::Error) -> bool {
    error.downcast_ref::<io::Error>().is_some_and(|error| error.kind() == io::ErrorKind::BrokenPipe)
}

/// Keeps text from steering the terminal, or from reordering the marks around it.
fn printable(character: char) -> char {
    match character {
        '\n' => '\n',
        '\t' | '\r' => ' ',
        '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}' => char::REPLACEMENT_CHARACTER,
        control if control.is_control() => char::REPLACEMENT_CHARACTER,
        other => other,
    }
}
