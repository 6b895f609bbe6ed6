//! `spanwatch bench`: a gRPC load generator.

mod call;
mod load;
mod summary;
mod workload;

use std::num::NonZeroUsize;
use std::time::Duration;

use anyhow::{Result, ensure};
use clap::Args;
use futures::{TryFutureExt, future};

pub use load::Load;
pub use summary::Summary;
pub use workload::Sizes;

use super::client::Client;
use super::connect::{Credentials, explain};
use super::json;
use crate::proto::Start;
use crate::settings::DEFAULT_ADDRESS;
use workload::TURNS;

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
    /// Answers in all [default: twice --streams, or one conversation for each]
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
    /// Send the conversation workload: six turns over one system prompt and changing passages
    #[arg(long, conflicts_with_all = ["rate", "same_prompt", "prompt_tokens", "answer_tokens"])]
    conversations: bool,
    /// Ask for no provisional spans, as gateways do
    #[arg(long)]
    settled_only: bool,
    /// Share the server's cache with other runs of this salt [default: with none]
    #[arg(long, value_name = "TEXT")]
    cache_salt: Option<String>,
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
        let streams = self.streams.get();
        let connections = (0..streams.div_ceil(STREAMS_PER_CONNECTION))
            .map(|_| self.credentials.verifier(&self.server).map_ok(Client::Remote));
        let clients = future::try_join_all(connections).await?;
        let options = Start {
            model: self.model.clone().unwrap_or_default(),
            token_scores: self.recheck,
            settled_only: self.settled_only,
            ..Start::default()
        };
        let mut load = Load::new(clients.clone(), options).await?;
        match &self.cache_salt {
            Some(salt) => load.options.cache_salt.clone_from(salt),
            None => load.renew_cache_salt(),
        }

        let (turns, rounds) = if self.conversations { (TURNS, 1) } else { (1, 2) };
        let count =
            self.answers.map_or(streams.saturating_mul(rounds), |it| it.get().div_ceil(turns));
        let seed = |index: usize| self.seed.wrapping_shl(32).wrapping_add(index as u64);
        let conversations = (0..count).map(|index| {
            if self.conversations {
                return load.workload.conversation(self.sizes.chunk_tokens, seed(index));
            }
            vec![load.workload.job(
                self.sizes,
                seed(if self.same_prompt { 0 } else { index }),
                seed(index),
            )]
        });
        if self.print_work {
            return conversations.flatten().try_for_each(|job| json::print(&job));
        }

        let (outcomes, elapsed) = match pace {
            None => load.in_lockstep(conversations, streams).await?,
            Some(interval) => {
                let generation = interval.mul_f64(self.sizes.chunks().into());
                load.paced(conversations.flatten(), streams, interval, generation).await?
            }
        };
        let mut summary = Summary::new(&outcomes, elapsed);
        if self.recheck {
            // Otherwise the answers would be checked against the very windows that they had.
            load.renew_cache_salt();
            summary.largest_difference =
                Some(load.recheck(&clients[0], outcomes.iter().flatten()).await?);
        }
        if self.json {
            json::print(&summary)?
        } else {
            summary.print()?
        }
        match outcomes.into_iter().filter_map(Result::err).find(|failure| !failure.is_refusal()) {
            Some(failure) => Err(explain(failure.status).context("calls failed")),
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
