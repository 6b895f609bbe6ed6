//! `spanwatch bench`: a gRPC load generator.

mod call;
mod summary;
mod workload;

use std::num::NonZeroUsize;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use clap::Args;
use futures::{StreamExt, TryStreamExt, future, stream};
use tokio::time::{self, Instant};

use super::connect::{Credentials, VerifierClient as Client, explain};
use super::json;
use crate::proto::{CheckRequest, Start};
use crate::settings::DEFAULT_ADDRESS;
use call::Timings;
use summary::Summary;
use workload::{Job, Sizes, Workload};

/// One connection's task would otherwise be the limit, before the server is.
const STREAMS_PER_CONNECTION: usize = 64;

#[derive(Args)]
pub struct Bench {
    /// The server to measure
    #[arg(long, value_name = "ADDR", default_value = DEFAULT_ADDRESS)]
    server: String,
    #[command(flatten)]
    credentials: Credentials,
    /// One of its models [default: its default]
    #[arg(long, value_name = "NAME")]
    model: Option<String>,
    /// Answers that are being generated at any time
    #[arg(long, value_name = "N", default_value = "8")]
    streams: NonZeroUsize,
    /// Answers in all [default: twice --streams]
    #[arg(long, value_name = "N")]
    answers: Option<NonZeroUsize>,
    /// Send this many tokens a second on each stream, however slow the server is [default: each
    /// chunk waits for its report]
    #[arg(long, value_name = "TOKENS", allow_negative_numbers = true)]
    rate: Option<f64>,
    #[command(flatten)]
    sizes: Sizes,
    /// Give every answer the same prompt
    #[arg(long)]
    same_prompt: bool,
    /// Picks the texts
    #[arg(long, value_name = "N", default_value = "0")]
    seed: u64,
    /// Afterwards, send each answer whole, and give the largest difference in a token's score
    #[arg(long)]
    recheck: bool,
    /// Print the figures as JSON
    #[arg(long)]
    json: bool,
    /// Measure nothing, and print each prompt with its answer's chunks as a JSON line
    #[arg(long)]
    print_work: bool,
}

impl Bench {
    pub async fn run(self) -> Result<()> {
        let pace = self.pace()?;
        let connections = (0..self.streams.get().div_ceil(STREAMS_PER_CONNECTION))
            .map(|_| self.credentials.verifier(&self.server));
        let clients = future::try_join_all(connections).await?;
        let model = self.model.clone().unwrap_or_default();
        let options = Start { model, token_scores: self.recheck, ..Start::default() };
        let workload = Workload::new(clients[0].clone(), &options, self.sizes).await?;
        let count = self.answers.map_or(self.streams.get().saturating_mul(2), usize::from);
        let job = |index: usize| {
            let seed = |index| self.seed.wrapping_shl(32).wrapping_add(index as u64);
            workload.job(seed(if self.same_prompt { 0 } else { index }), seed(index))
        };
        if self.print_work {
            return (0..count).try_for_each(|index| json::print(&job(index)));
        }

        let began = Instant::now();
        let send = |index: usize, pace| {
            let client = clients[index % clients.len()].clone();
            tokio::spawn(call::run(client, options.clone(), job(index), pace))
        };
        let (outcomes, elapsed): (Vec<_>, _) = match pace {
            None => {
                let calls = stream::iter(0..count).map(|index| send(index, None));
                (calls.buffer_unordered(self.streams.get()).try_collect().await?, began.elapsed())
            }
            Some(interval) => {
                let generation = interval.mul_f64(self.sizes.chunks() as f64);
                let spacing = generation.div_f64(self.streams.get() as f64);
                let mut calls = Vec::new();
                for index in 0..count {
                    let start = began + spacing.mul_f64(index as f64);
                    time::sleep_until(start).await;
                    calls.push(send(index, Some(call::Pace { start, interval })));
                }
                let outcomes = future::try_join_all(calls).await?;
                // Leaves out the ramp, so that a server that keeps up shows the rate it was offered.
                (outcomes, (began.elapsed() + spacing).saturating_sub(generation))
            }
        };

        let mut summary = Summary::new(&outcomes, elapsed);
        if self.recheck {
            let completed = outcomes.iter().flatten();
            summary.largest_difference = Some(recheck(&clients[0], &options, completed).await?);
        }
        if self.json {
            json::print(&summary)?
        } else {
            summary.print()?
        }
        match outcomes.into_iter().filter_map(Result::err).find(|status| !call::is_refusal(status))
        {
            Some(failure) => Err(explain(failure).context("calls failed")),
            None => Ok(()),
        }
    }

    /// The time between chunks, unless they go in lockstep.
    fn pace(&self) -> Result<Option<Duration>> {
        let Some(rate) = self.rate else { return Ok(None) };
        ensure!((0.01..=1e6).contains(&rate), "--rate must be from 0.01 to 1000000");
        Ok(Some(Duration::from_secs_f64(f64::from(self.sizes.chunk_tokens) / rate)))
    }
}

async fn recheck(
    client: &Client,
    options: &Start,
    calls: impl Iterator<Item = &Timings>,
) -> Result<f32> {
    let mut largest = 0.0;
    for Timings { job: Job { prompt, chunks }, last, .. } in calls {
        let request =
            CheckRequest::new(Start { prompt: prompt.clone(), ..options.clone() }, chunks.concat());
        let whole = client.clone().check(request).await.map_err(explain)?.into_inner().report;
        let tokens =
            whole.map(|whole| whole.tokens).filter(|tokens| tokens.len() == last.tokens.len());
        let tokens = tokens.context("an answer has other tokens whole than it had streamed")?;
        let differences =
            tokens.iter().zip(&last.tokens).map(|(a, b)| (a.probability - b.probability).abs());
        largest = differences.fold(largest, f32::max);
    }
    Ok(largest)
}
