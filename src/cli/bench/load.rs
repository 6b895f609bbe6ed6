//! Sends a workload's jobs to a server, or to a model in this process.

use std::time::Duration;

use anyhow::{Context, Result};
use futures::{StreamExt, TryStreamExt, future, stream};
use tokio::time::{self, Instant};
use tokio_util::task::AbortOnDropHandle;

use super::call::{self, Outcome, Pace, Timings};
use super::workload::{Job, Workload};
use crate::cli::client::Client;
use crate::cli::connect::explain;
use crate::proto::{CheckRequest, Start};

pub struct Load {
    /// Taken in turn. There is at least one.
    clients: Vec<Client>,
    /// What each call's `Start` has beside its prompt.
    pub options: Start,
    pub workload: Workload,
}

impl Load {
    pub async fn new(clients: Vec<Client>, options: Start) -> Result<Self> {
        Ok(Self { workload: Workload::new(&clients[0], &options).await?, clients, options })
    }

    /// From now on, no prompt finds those of earlier runs in the cache.
    pub fn renew_cache_salt(&mut self) {
        self.options.cache_salt = fastrand::u64(..).to_string();
    }

    /// Runs `streams` conversations at a time. Each job waits for the one before it in its
    /// conversation, and each chunk for the report on the one before.
    pub async fn in_lockstep(
        &self,
        conversations: impl Iterator<Item = Vec<Job>>,
        streams: usize,
    ) -> Result<(Vec<Outcome>, Duration)> {
        let began = Instant::now();
        let runs = stream::iter(conversations.enumerate())
            .map(|(index, jobs)| self.spawn(index, jobs, None));
        let outcomes = runs.buffer_unordered(streams).try_concat().await?;
        Ok((outcomes, began.elapsed()))
    }

    /// Sends a chunk every `interval` on each stream however slow the server is, and starts jobs so
    /// that `streams` would be open if it kept up. Each takes `generation` to send.
    pub async fn paced(
        &self,
        jobs: impl Iterator<Item = Job>,
        streams: usize,
        interval: Duration,
        generation: Duration,
    ) -> Result<(Vec<Outcome>, Duration)> {
        let (began, spacing) = (Instant::now(), generation.div_f64(streams as f64));
        let mut calls = Vec::new();
        for (index, job) in jobs.enumerate() {
            let start = began + spacing.mul_f64(index as f64);
            time::sleep_until(start).await;
            calls.push(self.spawn(index, vec![job], Some(Pace { start, interval })));
        }
        let outcomes = future::try_join_all(calls).await?.into_iter().flatten().collect();
        // Leaves out the ramp, so that a server that keeps up shows the rate it was offered.
        Ok((outcomes, (began.elapsed() + spacing).saturating_sub(generation)))
    }

    /// Sends each answer whole to `client`, and gives the largest difference in a token's score.
    pub async fn recheck(
        &self,
        client: &Client,
        calls: impl Iterator<Item = &Timings>,
    ) -> Result<f32> {
        let mut largest = 0.0;
        for Timings { job, last, .. } in calls {
            let request = CheckRequest::new(job.start(&self.options), job.chunks.concat());
            let tokens = Some(client.check(request).await.map_err(explain)?.tokens);
            let tokens = tokens.filter(|tokens| tokens.len() == last.tokens.len());
            let tokens = tokens.context("an answer has other tokens whole than it had streamed")?;
            let differences =
                tokens.iter().zip(&last.tokens).map(|(a, b)| (a.probability - b.probability).abs());
            largest = differences.fold(largest, f32::max);
        }
        Ok(largest)
    }

    fn spawn(
        &self,
        index: usize,
        jobs: Vec<Job>,
        pace: Option<Pace>,
    ) -> AbortOnDropHandle<Vec<Outcome>> {
        let (client, options) =
            (self.clients[index % self.clients.len()].clone(), self.options.clone());
        AbortOnDropHandle::new(tokio::spawn(async move {
            stream::iter(jobs).then(|job| call::run(&client, &options, job, pace)).collect().await
        }))
    }
}
