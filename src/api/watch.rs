//! Applies changes to the settings file, while the server runs.
//!
//! It reads the file again and again. That notices an edit, a rename and Kubernetes's swap of a
//! linked folder alike, also on file systems that send no events.

use std::mem;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Result, bail, ensure};
use tokio::{task, time};

use super::followup::Followup;
use super::gateway::Gateway;
use crate::engine::registry::Registry;
use crate::settings::{Layers, ModelSet};
use crate::text::Language;
use crate::{Settings, decode, telemetry};

const POLL: Duration = Duration::from_millis(500);
/// A source may come right by itself, as when the Hub is back. The pause doubles each time.
const FIRST_PAUSE: Duration = Duration::from_secs(2);
const LONGEST_PAUSE: Duration = Duration::from_secs(300);

/// The parts of a server that follow the file.
pub struct Live<'a> {
    pub started: &'a Settings,
    pub registry: &'a Arc<Registry>,
    pub gateway: &'a Arc<Gateway>,
    pub followup: &'a Arc<Followup>,
}

/// Returns at once if there is no file, or it is a pipe. Otherwise it never does.
pub async fn watch(layers: Layers, live: Live<'_>) -> Result<()> {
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
            Ok(text) => live.apply(&layers.with_text(text)).await,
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

impl Live<'_> {
    async fn apply(&self, layers: &Layers) -> Result<()> {
        // An empty file is valid TOML, but applying it would replace every model and route.
        let is_blank = layers.file().is_some_and(|(_, text)| text.trim().is_empty());
        ensure!(!is_blank, "it is empty");
        let settings = layers.settings()?;
        let models = settings.model_set()?;
        settings.check_capture(self.followup.captures().is_ok())?;
        self.check_routes(&settings, &models)?;
        if settings.needs_restart_from(self.started) {
            tracing::warn!("some of the settings that have changed need a restart");
        }
        let (gateway, followup) = (Arc::clone(self.gateway), Arc::clone(self.followup));
        let reroute = move || {
            gateway.set_routes(&settings);
            followup.set_rates(settings.capture_rates());
        };
        let failures = self.registry.apply(models, reroute).await;
        if !failures.is_empty() {
            bail!("{}", failures.iter().map(ToString::to_string).collect::<Vec<_>>().join("; "));
        }
        Ok(())
    }

    /// A misspelt model would leave a route's traffic unchecked. One that a route names already may
    /// be waiting for an admin to load it.
    fn check_routes(&self, settings: &Settings, wanted: &ModelSet) -> Result<()> {
        for name in settings.routes.iter().map(|route| &route.model) {
            let is_loaded = self.registry.pick(name, &Language::from("")).is_ok();
            ensure!(
                is_loaded || wanted.models.contains_key(name) || self.gateway.routes_to(name),
                "routes: the model {name:?} is not in models, and is not loaded"
            );
        }
        Ok(())
    }
}
