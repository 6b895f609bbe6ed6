//! Runs one model's batches, on the thread that owns its device.

use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use tch::{Kind, TchError, Tensor};

use super::probe::Probe;
use super::{Detector, Model};
use crate::device::{
    AttentionKernel, Batch, CacheShape, ForwardError, Graphs, KernelCheck, KvCache, Pass,
    PassInputs, Precision,
};
use crate::encoder::Inputs;

/// The most tokens of a warm-up. A CPU has no memory of its own to run out of, so it needs few.
const MAX_CPU_WARM_UP: usize = 512;
const MAX_GPU_WARM_UP: usize = 1 << 16;

#[derive(Clone, Copy)]
pub struct RunnerOptions {
    pub step_tokens: usize,
    pub cuda_graphs: bool,
}

pub struct ModelRunner {
    /// Declared first, since they point into the weights.
    graphs: Option<Graphs>,
    model: Model,
    cache_shape: Option<CacheShape>,
    /// What a token took in a full step of the warm-up.
    pub token_time: Duration,
}

impl ModelRunner {
    /// Checks and warms up the model. The runner must always be given this `cache`, and be dropped
    /// before it.
    pub fn start(
        model: Model,
        detector: &Detector,
        cache: &KvCache,
        options: RunnerOptions,
    ) -> Result<Self> {
        let (cache_shape, probe) = (detector.cache_shape(), Probe::new(detector)?);
        let mut runner = Self { graphs: None, model, cache_shape, token_time: Duration::ZERO };
        runner.warm_up(&probe, options.step_tokens)?;
        if options.cuda_graphs && runner.model.kernels.attention == AttentionKernel::Flash {
            runner.capture_graphs(&probe, cache)?;
        }
        Ok(runner)
    }

    /// Fills the batch's slots in `cache`, and returns for each token of its scored segments, in
    /// order, the probability that it is unsupported.
    pub fn score(&self, batch: &Batch, cache: &KvCache) -> Result<Vec<f32>, ForwardError> {
        let replayed =
            self.graphs.as_ref().and_then(|it| it.replay(self.pass(cache), batch).next());
        let scores = replayed.unwrap_or_else(|| self.score_eagerly(batch, cache))?;
        // Text without scores would look clean.
        if scores.len() != batch.scored_tokens() {
            return Err(TchError::Shape("the pass gave too few or too many scores".into()).into());
        }
        Ok(scores)
    }

    pub fn precision(&self) -> Precision {
        self.model.kernels.precision(self.model.backend)
    }

    /// Each kernel in use, as `operation=kernel`.
    pub fn kernel_names(&self) -> Vec<String> {
        let kernels = &self.model.kernels;
        let graphs = self.graphs.as_ref().map(|_| "graphs=cuda".into());
        [
            format!("linear={}", kernels.linear.name()),
            format!("attention={}", kernels.attention.name()),
        ]
        .into_iter()
        .chain(graphs)
        .collect()
    }

    pub fn checks(&self) -> &[KernelCheck] {
        &self.model.kernels.checks
    }

    /// Drops the graphs, so that another thread may free the weights.
    pub fn into_model(self) -> Model {
        self.model
    }

    /// One full step prepares libtorch's kernels, exposes broken weights, and shows that the
    /// activations fit. It has a cache of its own, since streams may be using the real one.
    fn warm_up(&mut self, probe: &Probe, step_tokens: usize) -> Result<()> {
        let backend = self.model.backend;
        let tokens =
            step_tokens.min(if backend.is_gpu() { MAX_GPU_WARM_UP } else { MAX_CPU_WARM_UP });
        let (batch, cache_bytes) = probe.full_step(tokens);
        let timed = || {
            let cache = KvCache::new(cache_bytes, backend)?;
            let began = Instant::now();
            anyhow::Ok((self.score(&batch, &cache)?, began.elapsed()))
        };
        let (scores, elapsed) = timed()
            .context("a full step fails; if memory is short, lower cache_mib or step_tokens")?;
        ensure!(scores.iter().all(|score| score.is_finite()), "its weights give NaN scores");
        self.token_time = elapsed.div_f64(batch.tokens() as f64);
        Ok(())
    }

    fn capture_graphs(&mut self, probe: &Probe, cache: &KvCache) -> Result<()> {
        let mut graphs = None;
        let mut compare = || {
            let pass = self.pass(cache);
            let graphs = graphs.insert(Graphs::capture(pass, |inputs| self.forward(inputs))?);
            let batch = probe.sentence(self.cache_shape.map_or(0, |it| cache.scratch_start(it)));
            // The graphs go first, so that they cannot pass on keys that the eager pass wrote.
            let replayed = graphs.replay(pass, &batch).collect::<Result<Vec<_>, _>>()?;
            let expected = self.score_eagerly(&batch, cache)?;
            let pairs = replayed.iter().flat_map(|scores| scores.iter().zip(&expected));
            let differences = pairs.map(|(&a, &b)| (log_odds(a) - log_odds(b)).abs());
            differences.max_by(f64::total_cmp).context("no bucket takes a short sentence")
        };
        let tolerance = if self.model.backend.kind() == Kind::Float { 0.01 } else { 0.5 };
        let check = KernelCheck::new("graphs", "cuda".into(), tolerance, compare())?;
        self.graphs = graphs.filter(|_| check.outcome.is_ok());
        self.model.kernels.checks.push(check);
        Ok(())
    }

    fn score_eagerly(&self, batch: &Batch, cache: &KvCache) -> Result<Vec<f32>, TchError> {
        let scores = self.forward(self.pass(cache).inputs(batch)?)?;
        // A batch of prompt windows has no scores to wait for. Its time and its faults would
        // otherwise count as the next batch's.
        self.model.backend.synchronize()?;
        Vec::try_from(scores)
    }

    fn forward(&self, inputs: PassInputs) -> Result<Tensor, TchError> {
        let _no_grad = tch::no_grad_guard();
        let PassInputs { ids, positions, scored, attention } = inputs;
        let inputs = Inputs { ids, positions, scored: scored as i64, dropout: 0.0 };
        self.model.encoder.log_odds(&inputs, &*attention)?.f_select(1, 0)?.f_sigmoid()
    }

    fn pass<'a>(&self, cache: &'a KvCache) -> Pass<'a> {
        let (kernel, reach) = (self.model.kernels.attention, self.model.encoder.shape().reach);
        Pass { kernel, cache, cache_shape: self.cache_shape, reach }
    }
}

/// Probabilities near 0 or 1 would agree however wrong they were.
fn log_odds(probability: f32) -> f64 {
    let probability = f64::from(probability).clamp(1e-5, 1.0 - 1e-5);
    (probability / (1.0 - probability)).ln()
}
