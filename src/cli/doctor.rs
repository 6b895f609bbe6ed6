//! `spanwatch doctor`: checks and times the models on this machine's device, with no network.

use std::fmt::Display;
use std::io::{self, Write};
use std::num::NonZeroU32;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use clap::Args;
use tokio::time::timeout;

use super::bench::{Load, Sizes, Summary};
use super::client::Client;
use super::{EngineFlags, printable};
use crate::device::{Backend, DeviceChoice, Devices, KernelCheck, Precision};
use crate::engine::registry::Listing;
use crate::proto::Start;
use crate::settings::Seconds;
use crate::{Settings, Verifier, checkpoint};

/// Each figure is measured for about this long, and given up after the longer time.
const MEASURE_TIME: Duration = Duration::from_secs(4);
const MEASURE_LIMIT: Duration = Duration::from_secs(20);
const PREFILL_TOKENS: u32 = 2000;

#[derive(Args)]
pub struct Doctor {
    #[command(flatten)]
    engine: EngineFlags,
    /// auto, f32, bf16, int16 or int8 [default: auto]
    #[arg(long)]
    dtype: Option<String>,
    /// Use seeded random weights of the default model's size, so that nothing need be downloaded
    #[arg(long, conflicts_with_all = ["model", "base_model", "templates"])]
    random_weights: bool,
}

impl Doctor {
    pub async fn run(self) -> Result<()> {
        checkpoint::stay_offline();
        let mut settings = self.engine.layers(&[("dtype", self.dtype)])?.settings()?;
        settings.random_weights = self.random_weights;
        // It measures what the device can do, so it must not be refused for its own load.
        settings.max_queue_seconds = Seconds(Duration::from_hours(1));
        settings.max_backlog_steps = NonZeroU32::MAX;

        let mut findings = Findings::default();
        if settings.device.0 == [DeviceChoice::Auto]
            && let Some(cause) = Backend::unusable_gpu()
        {
            findings.fail("gpu", format!("{cause:#}"), "mend that, or set device = \"cpu\"")?;
        }
        match Verifier::load(settings.clone()).await {
            Ok(verifier) => examine(verifier, settings, &mut findings).await?,
            Err(error) => {
                let cause = format!("{error:#}");
                findings.fail("load", &cause, remedy_for_load(&cause))?;
            }
        }
        ensure!(findings.failures == 0, "{} of the checks failed", findings.failures);
        Ok(())
    }
}

async fn examine(verifier: Verifier, settings: Settings, findings: &mut Findings) -> Result<()> {
    let capacities: Vec<_> = verifier.preparer().engine.capacities().collect();
    for capacity in &capacities {
        let (backend, mib) = (capacity.backend, capacity.cache_bytes >> 20);
        findings.note(
            "device",
            format!("{}: {}; KV cache of {mib} MiB", backend.device_name(), backend.describe()?),
        )?;
    }
    let mut models = verifier.preparer().registry.list();
    // The figures below are the default model's, so it comes last.
    models.sort_by_key(|listing| listing.is_default);
    for Listing { detector, execution, .. } in &models {
        findings.note("model", format!("{} in {}", detector.name, execution.dtype))?;
        findings.note("kernels", execution.kernels.join(", "))?;
        execution.checks.iter().try_for_each(|check| findings.kernel(check))?;
    }

    let dtype = models.last().context("no model is loaded")?.execution.dtype;
    let options = Start { token_scores: true, ..Start::default() };
    let mut load = Load::new(vec![Client::Local(verifier)], options).await?;
    match difference_from_f32(&load, settings).await {
        Ok(difference) if difference <= tolerance(dtype) => {
            findings.pass("scores", format!("within {difference:.1e} of plain f32 on the CPU"))?;
        }
        Ok(difference) => {
            let cause = format!(
                "they differ from plain f32 by {difference:.1e}, past {}",
                tolerance(dtype)
            );
            findings.fail(
                "scores",
                cause,
                "set dtype = \"f32\"; if that fails too, use another device",
            )?;
        }
        Err(error) => findings.fail("scores", format!("{error:#}"), remedy_for_load(""))?,
    }

    load.options.token_scores = false;
    let streams = capacities.len() * if capacities[0].backend.is_gpu() { 256 } else { 4 };
    let prefill = Sizes { prompt_tokens: PREFILL_TOKENS, answer_tokens: 1, ..Sizes::STANDARD };
    let latency = measure(&mut load, Sizes::STANDARD, 1).await;
    findings.figure("update latency", latency, |run| {
        let median = run.report_lag_ms.as_ref().map_or(f64::NAN, |lag| lag.p50);
        format!("{median:.2} ms at the median, for one stream")
    })?;
    let rate = measure(&mut load, prefill, streams.div_ceil(8)).await;
    findings.figure("prefill", rate, |run| {
        format!("{:.0} tokens/s", run.answers_per_second * f64::from(PREFILL_TOKENS))
    })?;
    let throughput = measure(&mut load, Sizes::STANDARD, streams).await;
    findings.figure("answers/s", throughput, |run| {
        format!("{:.2} of the standard workload, {streams} at a time", run.answers_per_second)
    })
}

/// Streams answers that share part of their prompt, so that every path through the cache runs, then
/// scores each whole with libtorch's own kernels.
async fn difference_from_f32(load: &Load, settings: Settings) -> Result<f32> {
    let sizes = Sizes { prompt_tokens: 300, answer_tokens: 48, chunk_tokens: 16 };
    let jobs = (0..3).map(|index| vec![load.workload.job(sizes, index / 2, index)]);
    let (outcomes, _) = load.in_lockstep(jobs, 3).await?;
    let calls = outcomes.into_iter().collect::<Result<Vec<_>, _>>().map_err(|it| it.status)?;

    let mut plain = settings;
    (plain.device, plain.dtype) = (Devices(vec![DeviceChoice::Cpu]), Precision::F32);
    (plain.plain_kernels, plain.prefix_caching, plain.cache_mib) = (true, false, None);
    load.recheck(&Client::load(plain).await?, calls.iter()).await
}

/// The largest difference in a probability that a format's rounding explains.
fn tolerance(dtype: &str) -> f32 {
    match dtype.parse() {
        Ok(Precision::Int8) => 0.2,
        Ok(Precision::Bf16) => 0.1,
        Ok(Precision::Int16) => 0.01,
        _ => 0.001,
    }
}

/// `None` if the model is too slow for that many answers.
async fn measure(load: &mut Load, sizes: Sizes, streams: usize) -> Result<Option<Summary>> {
    load.renew_cache_salt();
    let began = std::time::Instant::now();
    let jobs = (0..).take_while(|_| began.elapsed() < MEASURE_TIME);
    let jobs = jobs.map(|index| vec![load.workload.job(sizes, index, index)]);
    let Ok(run) = timeout(MEASURE_LIMIT, load.in_lockstep(jobs, streams)).await else {
        return Ok(None);
    };
    let (outcomes, elapsed) = run?;
    match outcomes.iter().find_map(|outcome| outcome.as_ref().err()) {
        Some(failure) => Err(anyhow::Error::msg(failure.status.message().to_owned())),
        None => Ok(Some(Summary::new(&outcomes, elapsed))),
    }
}

fn remedy_for_load(cause: &str) -> &'static str {
    if cause.contains("in the Hub's cache") {
        "run `spanwatch fetch` first, or pass --random-weights"
    } else if cause.contains("cannot use the device") {
        "see that nvidia-smi lists the GPU, or set device = \"cpu\""
    } else {
        "mend the setting or file that is named; --random-weights tells whether the device is at fault"
    }
}

/// Prints each line as it is known, since the whole takes a while.
#[derive(Default)]
struct Findings {
    failures: usize,
}

impl Findings {
    fn kernel(&mut self, check: &KernelCheck) -> Result<()> {
        let remedy = match check.operation {
            "graphs" => {
                "scores are right, but small steps are slower; cuda_graphs = false accepts that"
            }
            "attention" if check.kernel == "flash" => {
                "flash needs an Ampere GPU or newer, and a head size that is a multiple of 8; \
                 dtype = \"f32\" does without it"
            }
            _ => "scores are right, but slower; try another dtype",
        };
        match &check.outcome {
            Ok(difference) => self.pass(
                check.operation,
                format!("{} is within {difference:.1e} of the plain path", check.kernel),
            ),
            Err(cause) => self.fail(check.operation, format!("{}: {cause}", check.kernel), remedy),
        }
    }

    fn figure(
        &mut self,
        name: &str,
        run: Result<Option<Summary>>,
        describe: impl Fn(&Summary) -> String,
    ) -> Result<()> {
        match run {
            Ok(Some(run)) => self.note(name, describe(&run)),
            Ok(None) => self.note(name, format!("too slow to measure in {MEASURE_LIMIT:?}")),
            Err(error) => {
                self.fail(name, error, "raise the setting that is named, if there is one")
            }
        }
    }

    fn note(&self, name: &str, text: impl Display) -> Result<()> {
        print_line("", name, text)
    }

    fn pass(&self, name: &str, text: impl Display) -> Result<()> {
        print_line("ok", name, text)
    }

    fn fail(&mut self, name: &str, cause: impl Display, remedy: &str) -> Result<()> {
        self.failures += 1;
        print_line("FAIL", name, cause)?;
        print_line("", "remedy", remedy)
    }
}

fn print_line(mark: &str, name: &str, text: impl Display) -> Result<()> {
    let text: String = text.to_string().chars().map(printable).collect();
    Ok(writeln!(io::stdout(), "{mark:<6}{name:<16}{text}")?)
}
