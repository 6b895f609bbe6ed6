//! The log, on standard error.

use std::time::Duration;
use std::{io, panic};

use metrics::counter;
use tracing::level_filters::LevelFilter;
use tracing_appender::non_blocking::{NonBlockingBuilder, WorkerGuard};
use tracing_subscriber::Layer;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::fmt::writer::BoxMakeWriter;
use tracing_subscriber::layer::SubscriberExt;

use super::catalog::DROPPED_LOG_LINES;
use crate::settings::LogFormat;

/// About 10 MB of verdicts.
const BUFFERED_LINES: usize = 32_768;
const DROPS_POLL: Duration = Duration::from_secs(1);

pub fn start_logging(level: LevelFilter, format: LogFormat) -> anyhow::Result<()> {
    install(level, format, BoxMakeWriter::new(io::stderr))
}

/// A thread of its own writes the lines, so that a slow disk or pipe stalls no call. Dropping the
/// result waits briefly for that thread.
pub fn start_buffered_logging(
    level: LevelFilter,
    format: LogFormat,
) -> anyhow::Result<WorkerGuard> {
    let buffer = NonBlockingBuilder::default().buffered_lines_limit(BUFFERED_LINES);
    let (writer, guard) = buffer.thread_name("log").finish(io::stderr());
    let drops = writer.error_counter();
    tokio::spawn(async move {
        loop {
            tokio::time::sleep(DROPS_POLL).await;
            counter!(DROPPED_LOG_LINES).absolute(drops.dropped_lines() as u64);
        }
    });
    install(level, format, BoxMakeWriter::new(writer)).map(|()| guard)
}

/// Other crates are held to warnings, and the `log` crate is not bridged: at their finest levels,
/// tokenizers and others print the text that they work on.
fn install(level: LevelFilter, format: LogFormat, writer: BoxMakeWriter) -> anyhow::Result<()> {
    let filter =
        Targets::new().with_default(level.min(LevelFilter::WARN)).with_target("spanwatch", level);
    let output = tracing_subscriber::fmt::layer().with_writer(writer).with_target(false);
    let output = match format {
        LogFormat::Text => output.with_ansi(console::colors_enabled_stderr()).boxed(),
        LogFormat::Json => output.json().flatten_event(true).with_current_span(false).boxed(),
    };
    let subscriber = tracing_subscriber::registry().with(filter).with(output);
    tracing::subscriber::set_global_default(subscriber)?;
    // Only literal panic messages are logged. A formatted one may quote users' text.
    panic::set_hook(Box::new(|panic| {
        let cause = panic.payload().downcast_ref::<&'static str>();
        tracing::error!(
            at = panic.location().map(tracing::field::display),
            cause,
            "a thread panicked"
        );
    }));
    Ok(())
}
