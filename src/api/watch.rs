//! Applies changes to the models in the settings file, while the server runs.
//!
//! It reads the file again and again. That notices an edit, a rename and Kubernetes's swap of a
//! linked folder alike, also on file systems that send no events.

use std::mem;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Result, bail, ensure};
use tokio::{task, time};

use crate::engine::registry::Registry;
use crate::settings::Layers;
use crate::{Settings, decode, telemetry};

const POLL: Duration = Duration::from_millis(500);
/// A source may come right by itself, as when the Hub is back. The pause doubles each time.
const FIRST_PAUSE: Duration = Duration::from_secs(2);
const LONGEST_PAUSE: Duration = Duration::from_secs(300);

/// Returns at once if there is no file, or it is a pipe. Otherwise it never does.
pub async fn watch(layers: Layers, started: &Settings, registry: &Arc<Registry>) -> Result<()> {
    let Some((path, text)) = layers.file().filter(|(path, _)| path.is_file()) else {
        return Ok(());
    };
    let mut seen: Result<String, String> = Ok(text.to_owned());
    let mut tried = seen.clone();
    let (mut pause, mut retry_at) = (FIRST_PAUSE, None);
    loop {
        time::sleep(POLL).await;
        let file = path.to_owned();
        let read = task::spawn_blocking(move || decode::read_file(&file)).await?;
        // Only text that two reads agree on counts, since a file may be half written.
        if mem::replace(&mut seen, read.map_err(|error| format!("{error:#}"))) != seen {
            continue;
        }
        if seen != tried {
            (tried, pause) = (seen.clone(), FIRST_PAUSE);
        } else if retry_at.is_none_or(|due| Instant::now() < due) {
            continue;
        }

        let applied = match &tried {
            Ok(text) => apply(&layers.with_text(text), started, registry).await,
            Err(unreadable) => Err(anyhow::Error::msg(unreadable.clone())),
        };
        telemetry::set_config_applied(applied.is_ok());
        retry_at = applied.is_err().then(|| Instant::now() + pause);
        match applied {
            Ok(()) => tracing::info!("the settings file is applied"),
            Err(error) => {
                let cause = format!("{error:#}");
                tracing::error!(cause, retry_in = ?pause, "the settings file is not fully applied");
            }
        }
        pause = LONGEST_PAUSE.min(2 * pause);
    }
}

async fn apply(layers: &Layers, started: &Settings, registry: &Arc<Registry>) -> Result<()> {
    // An empty file is valid TOML, but applying it would replace every model with the built-in one.
    let is_blank = layers.file().is_some_and(|(_, text)| text.trim().is_empty());
    ensure!(!is_blank, "it is empty");
    let settings = layers.settings()?;
    if settings.without_model_set() != started.without_model_set() {
        tracing::warn!("settings other than the models have changed, and need a restart");
    }
    let failures = registry.apply(settings.model_set()?).await;
    if !failures.is_empty() {
        bail!("{}", failures.iter().map(ToString::to_string).collect::<Vec<_>>().join("; "));
    }
    Ok(())
}
