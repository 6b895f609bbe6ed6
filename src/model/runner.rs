//! Runs one model's batches, on the thread that owns its device.

use std::ops::Range;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use tch::{Device, Kind, TchError, Tensor};

use super::probe::Probe;
use super::{Detector, Model, Score, evidence};
use crate::checkpoint::Calibration;
use crate::device::{
    AttentionHead, AttentionKernel, Batch, CacheShape, ForwardError, Graphs, KernelCheck, KvCache,
    Pass, PassInputs, Precision, RecordedAttention, RecordedLayers,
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
    calibration: Calibration,
    evidence_head: Option<AttentionHead>,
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
        let mut runner = Self {
            graphs: None,
            model,
            cache_shape,
            calibration: detector.calibration,
            evidence_head: detector.evidence_head,
            token_time: Duration::ZERO,
        };
        runner.warm_up(&probe, options.step_tokens)?;
        if options.cuda_graphs && runner.model.kernels.attention == AttentionKernel::Flash {
            runner.capture_graphs(&probe, cache)?;
        }
        Ok(runner)
    }

    /// Fills the batch's slots in `cache`, and returns a score for each token of its scored
    /// segments, in order.
    pub fn score(&self, batch: &Batch, cache: &KvCache) -> Result<Vec<Score>, ForwardError> {
        let wants_evidence = batch.segments().iter().any(|segment| segment.wants_evidence);
        let Some(head) = self.evidence_head.filter(|_| wants_evidence) else {
            let replayed =
                self.graphs.as_ref().and_then(|it| it.replay(self.pass(cache), batch).next());
            let log_odds =
                replayed.unwrap_or_else(|| Ok(self.run_eagerly(batch, cache, 0..0)?.0))?;
            return Ok(self.scores(&log_odds, batch)?);
        };
        // A graph keeps no queries.
        let (log_odds, layers) = self.run_eagerly(batch, cache, head.layer..head.layer + 1)?;
        let mut scores = self.scores(&log_odds, batch)?;
        for [queries, _] in layers.values() {
            evidence::add_attended(&mut scores, batch, head, queries, self.pass(cache))?;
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
        ensure!(
            scores.iter().all(|score| score.probability.is_finite()),
            "its weights give NaN scores"
        );
        self.token_time = elapsed.div_f64(batch.tokens() as f64);
        Ok(())
    }

    fn capture_graphs(&mut self, probe: &Probe, cache: &KvCache) -> Result<()> {
        let mut graphs = None;
        let mut compare = || {
            let pass = self.pass(cache);
            let graphs = graphs.insert(Graphs::capture(pass, |it| Ok(self.forward(it, 0..0)?.0))?);
            let batch = probe.sentence(self.cache_shape.map_or(0, |it| cache.scratch_start(it)));
            // The graphs go first, so that they cannot pass on keys that the eager pass wrote.
            let replayed = graphs.replay(pass, &batch).collect::<Result<Vec<_>, _>>()?;
            ensure!(!replayed.is_empty(), "no bucket takes a short sentence");
            let (expected, _) = self.run_eagerly(&batch, cache, 0..0)?;
            let differences = Tensor::f_stack(&replayed, 0)?.f_sub(&expected)?;
            Ok(differences.f_abs()?.f_max()?.f_double_value(&[])?)
        };
        let tolerance = if self.model.backend.kind() == Kind::Float { 0.01 } else { 0.5 };
        let check = KernelCheck::new("graphs", "cuda".into(), tolerance, compare())?;
        self.graphs = graphs.filter(|_| check.outcome.is_ok());
        self.model.kernels.checks.push(check);
        Ok(())
    }

    /// The log-odds on the CPU, and the queries and keys of `layers`.
    fn run_eagerly(
        &self,
        batch: &Batch,
        cache: &KvCache,
        layers: Range<usize>,
    ) -> Result<(Tensor, RecordedLayers), TchError> {
        let (log_odds, layers) = self.forward(self.pass(cache).inputs(batch)?, layers)?;
        // A batch of prompt windows has no scores to wait for. Its time and its faults would
        // otherwise count as the next batch's.
        self.model.backend.synchronize()?;
        Ok((log_odds.f_to_device(Device::Cpu)?, layers))
    }

    fn forward(
        &self,
        inputs: PassInputs,
        layers: Range<usize>,
    ) -> Result<(Tensor, RecordedLayers), TchError> {
        let _no_grad = tch::no_grad_guard();
        let PassInputs { ids, positions, scored, attention } = inputs;
        let inputs = Inputs { ids, positions, scored: scored as i64, dropout: 0.0 };
        let attention = RecordedAttention::new(&*attention, layers);
        Ok((self.model.encoder.log_odds(&inputs, &attention)?, attention.into_layers()))
    }

    fn scores(&self, log_odds: &Tensor, batch: &Batch) -> Result<Vec<Score>, TchError> {
        let (tokens, heads) = log_odds.size2()?;
        // Text without scores would look clean.
        if tokens as usize != batch.scored_tokens() {
            return Err(TchError::Shape("the pass gave too few or too many scores".into()));
        }
        let score = |heads: &[f32]| Score {
            probability: self.calibration.probability(heads[0]),
            contradiction: heads.get(1).map(|&it| Calibration::default().probability(it)),
            attended: None,
        };
        Ok(Vec::try_from(log_odds.f_flatten(0, 1)?)?.chunks(heads as usize).map(score).collect())
    }

    fn pass<'a>(&self, cache: &'a KvCache) -> Pass<'a> {
        let (kernel, reach) = (self.model.kernels.attention, self.model.encoder.shape().reach);
        Pass { kernel, cache, cache_shape: self.cache_shape, reach }
    }
}
