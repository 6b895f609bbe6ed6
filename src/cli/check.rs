//! `spanwatch check`.

mod input;
mod jsonl;
mod live;
mod marked;

use std::io::{self, IsTerminal};
use std::path::PathBuf;

use anyhow::{Context, Result, bail};
use clap::{ArgGroup, Args};
use futures::channel::mpsc;
use futures::stream::BoxStream;
use futures::{SinkExt, StreamExt, TryStreamExt, stream};

use super::client::Client;
use super::connect::{Credentials, explain};
use super::{EngineFlags, json};
use crate::proto::{Report, Start, VerifyRequest};
use marked::Marked;

#[derive(Args)]
#[command(group(ArgGroup::new("one").multiple(true).conflicts_with("jsonl").args([
    "prompt", "prompt_file", "context", "context_file", "answer", "answer_file", "text",
])))]
#[command(group(ArgGroup::new("remote").multiple(true).requires("server").args([
    "token_file", "ca", "cert", "key",
])))]
pub struct Check {
    /// What the LLM was asked
    #[arg(long, value_name = "TEXT", allow_hyphen_values = true)]
    prompt: Option<String>,
    /// The same, from a file
    #[arg(long, value_name = "FILE", conflicts_with = "prompt")]
    prompt_file: Option<PathBuf>,
    /// A passage that the LLM was given; repeat for more
    #[arg(long, value_name = "TEXT", allow_hyphen_values = true)]
    context: Vec<String>,
    /// The same, from a file; these follow those of --context
    #[arg(long, value_name = "FILE")]
    context_file: Vec<PathBuf>,
    /// The answer to check [default: standard input, checked as it arrives]
    #[arg(long, value_name = "TEXT", allow_hyphen_values = true)]
    answer: Option<String>,
    /// The same, from a file
    #[arg(long, value_name = "FILE", conflicts_with = "answer")]
    answer_file: Option<PathBuf>,
    /// Check JSON lines of prompt, context and answer, and print one report a line; - is stdin
    #[arg(long, value_name = "FILE")]
    jsonl: Option<PathBuf>,

    /// Flag text that scores above this, from 0 to 1 [default: the model's own]
    #[arg(long, value_name = "SCORE", allow_negative_numbers = true)]
    threshold: Option<f32>,
    /// The answer's language, which may pick the model and its template
    #[arg(long, value_name = "TAG")]
    language: Option<String>,
    /// Add each token's probability to JSON reports
    #[arg(long)]
    token_scores: bool,
    /// Add the evidence that bears on each span to JSON reports. Marked text always has it
    #[arg(long)]
    evidence: bool,
    /// Print the last report as JSON [default, unless the output is a terminal]
    #[arg(long)]
    json: bool,
    /// Print the answer with its spans marked [default on a terminal]
    #[arg(long, conflicts_with = "json")]
    text: bool,

    /// Ask the server at HOST:PORT or unix:PATH, and load nothing here; --model then names one of its models
    #[arg(long, value_name = "ADDR", conflicts_with_all = ["config", "base_model", "device", "templates"])]
    server: Option<String>,
    #[command(flatten)]
    credentials: Credentials,
    #[command(flatten)]
    engine: EngineFlags,
}

impl Check {
    pub async fn run(self) -> Result<()> {
        // Files are opened before the model loads, so that a wrong path fails at once.
        let start = self.start()?;
        if let Some(path) = &self.jsonl {
            let lines = input::lines(path)?;
            return jsonl::run(&self.client().await?, lines, &start).await;
        }
        let chunks = match (&self.answer, &self.answer_file) {
            (Some(answer), _) => stream::iter([Ok(answer.clone())]).boxed(),
            (None, Some(path)) => stream::iter([Ok(input::text(path)?)]).boxed(),
            (None, None) if io::stdin().is_terminal() => {
                bail!("give an answer with --answer or --answer-file, or pipe one in")
            }
            (None, None) => input::piped_chunks(),
        };
        let client = self.client().await?;
        if self.text || (!self.json && io::stdout().is_terminal()) {
            let mut marked = Marked::new();
            let start = Start { settled_only: !marked.is_live(), evidence: true, ..start };
            let report = verify(&client, start, chunks, Some(&mut marked)).await?;
            Ok(marked.summarize(&report)?)
        } else {
            let start = Start { settled_only: true, ..start };
            json::print(&verify(&client, start, chunks, None).await?)
        }
    }

    fn start(&self) -> Result<Start> {
        let prompt = self.prompt_file.as_deref().map(input::text).transpose()?;
        let files = self.context_file.iter().map(|path| input::text(path));
        Ok(Start {
            prompt: prompt.or_else(|| self.prompt.clone()).unwrap_or_default(),
            context: self.context.iter().cloned().map(Ok).chain(files).collect::<Result<_>>()?,
            model: self.server.as_ref().and(self.engine.files.model.clone()).unwrap_or_default(),
            threshold: self.threshold,
            language: self.language.clone().unwrap_or_default(),
            token_scores: self.token_scores,
            evidence: self.evidence,
            ..Start::default()
        })
    }

    async fn client(&self) -> Result<Client> {
        match &self.server {
            Some(address) => self.credentials.verifier(address).await.map(Client::Remote),
            None => Client::load(self.engine.layers(&[])?.settings()?).await,
        }
    }
}

/// Streams the answer through `client`, showing it on the way, and returns the last report.
async fn verify(
    client: &Client,
    start: Start,
    mut chunks: BoxStream<'static, Result<String>>,
    mut marked: Option<&mut Marked>,
) -> Result<Report> {
    let (mut sender, requests) = mpsc::channel(1);
    sender.feed(VerifyRequest::start(start)).await?;
    let mut reports = client.verify(requests).await.map_err(explain)?;
    loop {
        tokio::select! {
            chunk = chunks.try_next(), if !sender.is_closed() => match chunk? {
                Some(chunk) => {
                    marked.as_mut().map_or(Ok(()), |marked| marked.push(&chunk))?;
                    // If the call has ended, its status says why.
                    let _ = sender.feed(VerifyRequest::chunk(chunk)).await;
                }
                None => sender.close_channel(),
            },
            report = reports.try_next() => {
                let report = report.map_err(explain)?;
                let report = report.context("the call ended without its last report")?;
                marked.as_mut().map_or(Ok(()), |marked| marked.update(&report))?;
                if report.done {
                    return Ok(report);
                }
            }
        }
    }
}
