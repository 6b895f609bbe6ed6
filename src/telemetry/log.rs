//! The log, on standard error.

use std::{io, panic};

use tracing::level_filters::LevelFilter;
use tracing_subscriber::Layer;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::layer::SubscriberExt;

use crate::settings::LogFormat;

/// Other crates are held to warnings, and the `log` crate is not bridged: at their finest levels,
/// tokenizers and others print the text that they work on.
pub fn start_logging(level: LevelFilter, format: LogFormat) -> anyhow::Result<()> {
    let filter =
        Targets::new().with_default(level.min(LevelFilter::WARN)).with_target("spanwatch", level);
    let output = tracing_subscriber::fmt::layer().with_writer(io::stderr).with_target(false);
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
