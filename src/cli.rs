//! The command line.

mod check;

use std::io;
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::Result;
use clap::{Args, Parser};
use tracing::level_filters::LevelFilter;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::layer::SubscriberExt;

use crate::{Settings, api};

/// Flags the spans of a streaming LLM answer that its prompt does not support.
#[derive(Parser)]
#[command(version)]
enum Command {
    /// Serve gRPC, metrics and probes
    Serve(Serve),
    /// Check one answer, or a file of them
    Check(Box<check::Check>),
    /// Download a model's files, so that it can start offline
    Fetch(ModelFlags),
}

#[derive(Args)]
struct Serve {
    #[command(flatten)]
    engine: EngineFlags,
    /// Address for gRPC [default: 127.0.0.1:50051]
    #[arg(long, value_name = "ADDR")]
    listen: Option<String>,
    /// Address for /metrics, /healthz and /readyz [default: 127.0.0.1:9090]
    #[arg(long, value_name = "ADDR")]
    http_listen: Option<String>,
}

#[derive(Args)]
struct EngineFlags {
    #[command(flatten)]
    files: ModelFlags,
    /// auto, cpu, cuda or cuda:N [default: auto]
    #[arg(long)]
    device: Option<String>,
}

#[derive(Args)]
struct ModelFlags {
    /// TOML file of settings; SPANWATCH_* variables and flags override it
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
    /// A folder, or owner/name[@revision] on the Hugging Face Hub [default: multilingual-base]
    #[arg(long, value_name = "SOURCE")]
    model: Option<String>,
    /// Where an adapter's base model is, if not where the adapter says
    #[arg(long, value_name = "SOURCE")]
    base_model: Option<String>,
}

impl ModelFlags {
    fn settings(&self, more: &[(&str, Option<&str>)]) -> Result<Settings> {
        let own = [("model", self.model.as_deref()), ("base_model", self.base_model.as_deref())];
        Settings::load(self.config.as_deref(), &[&own, more].concat())
    }
}

/// Runs the command that the process's arguments name.
pub fn main() -> ExitCode {
    match run(Command::parse()) {
        Ok(()) => ExitCode::SUCCESS,
        // Whoever reads the output, such as `head`, has seen enough.
        Err(error) if is_broken_pipe(&error) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("error: {error:#}");
            ExitCode::FAILURE
        }
    }
}

#[tokio::main]
async fn run(command: Command) -> Result<()> {
    match command {
        Command::Serve(Serve { engine, listen, http_listen }) => {
            let settings = engine.files.settings(&[
                ("device", engine.device.as_deref()),
                ("listen", listen.as_deref()),
                ("http_listen", http_listen.as_deref()),
            ])?;
            start_logging(settings.log_level)?;
            api::serve(settings).await
        }
        Command::Check(check) => {
            start_logging(LevelFilter::WARN)?;
            check.run().await
        }
        Command::Fetch(flags) => {
            let settings = flags.settings(&[])?;
            start_logging(settings.log_level)?;
            tokio::task::spawn_blocking(move || settings.checkpoint().map(drop)).await?
        }
    }
}

/// Other crates are held to warnings, and the `log` crate is not bridged: at their finest levels,
/// tokenizers and others print the text that they work on.
fn start_logging(level: LevelFilter) -> Result<()> {
    let filter =
        Targets::new().with_default(level.min(LevelFilter::WARN)).with_target("spanwatch", level);
    let output = tracing_subscriber::fmt::layer()
        .with_writer(io::stderr)
        .with_ansi(console::colors_enabled_stderr())
        .with_target(false);
    let subscriber = tracing_subscriber::registry().with(filter).with(output);
    Ok(tracing::subscriber::set_global_default(subscriber)?)
}

fn is_broken_pipe(error: &anyhow::Error) -> bool {
    error.downcast_ref::<io::Error>().is_some_and(|error| error.kind() == io::ErrorKind::BrokenPipe)
}
