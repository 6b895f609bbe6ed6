//! The models that serve, by name, and the changes to them.
//!
//! Changes run one at a time, in the order in which they came. Each does its slow part aside, then
//! replaces the table in one step, so calls read it without a lock.

mod error;
mod table;

use std::sync::Arc;

use arc_swap::ArcSwap;
use tokio::task;

pub use error::Error;
pub use table::Listing;

use super::{Engine, Served};
use crate::checkpoint::{AllowedSources, ModelSpec, check_name};
use crate::settings::{ModelSet, Shadow};
use crate::telemetry;
use crate::text::Language;
use table::Table;

pub struct Registry {
    table: ArcSwap<Table>,
    /// The part of the settings file that has been applied. Its lock lets one change run at a time.
    applied: Arc<tokio::sync::Mutex<ModelSet>>,
    /// That of the settings at the start.
    on_demand: Option<ModelSpec>,
    allowed: AllowedSources,
    engine: Arc<Engine>,
}

impl Registry {
    /// Blocks until every model of the set is ready, or one fails.
    pub fn start(
        model_set: ModelSet,
        allowed: AllowedSources,
        engine: Arc<Engine>,
    ) -> anyhow::Result<Self> {
        let registry = Self {
            table: ArcSwap::from_pointee(Table::new(
                model_set.default.clone(),
                model_set.languages.clone(),
            )),
            applied: Arc::new(model_set.clone().into()),
            on_demand: model_set.on_demand,
            allowed,
            engine,
        };
        for spec in model_set.models.into_values() {
            registry.install(spec, false)?;
        }
        registry.edit(|table| table.set_shadow(model_set.shadow))?;
        Ok(registry)
    }

    /// The model of this name; without one, that of the language, or else the default.
    pub fn pick(&self, name: &str, language: &Language) -> Result<Arc<Served>, Error> {
        self.table.load().pick(name, language)
    }

    /// Loads the model of this name if it is the one that waits for its first call.
    pub async fn demand(self: &Arc<Self>, name: &str) -> Result<(), Error> {
        let is_missing =
            |this: &Self, spec: &ModelSpec| this.table.load().resolve(&spec.name).is_err();
        let wanted = self.on_demand.as_ref().filter(|it| it.name == name && is_missing(self, it));
        let Some(spec) = wanted.cloned() else { return Ok(()) };
        // Another call may have loaded it while this one waited for its turn.
        self.change(move |this, _| {
            if is_missing(this, &spec) { this.install(spec, false).map(drop) } else { Ok(()) }
        })
        .await
    }

    pub fn list(&self) -> Vec<Listing> {
        self.table.load().list()
    }

    pub fn shadow(&self) -> Option<Shadow> {
        self.table.load().shadow().cloned()
    }

    /// In `load`, `roll_back` and `unload`, an empty name means the default model's.
    pub async fn load(
        self: &Arc<Self>,
        spec: ModelSpec,
        as_default: bool,
    ) -> Result<Listing, Error> {
        self.change(move |this, _| {
            let known = this.table.load().resolve(&spec.name);
            let name = match known {
                Ok(name) => name,
                Err(_) => check_name(&spec.name).map(|()| spec.name).map_err(Error::Invalid)?,
            };
            this.install(ModelSpec { name, ..spec }, as_default)
        })
        .await
    }

    pub async fn roll_back(self: &Arc<Self>, name: String) -> Result<Listing, Error> {
        self.change(move |this, _| {
            let previous = this.table.load().previous(&name)?;
            this.install(previous, false)
        })
        .await
    }

    pub async fn unload(self: &Arc<Self>, name: String) -> Result<(), Error> {
        self.change(move |this, _| this.remove(&name)).await
    }

    pub async fn set_shadow(self: &Arc<Self>, shadow: Shadow) -> Result<(), Error> {
        self.change(move |this, _| this.edit(|table| table.set_shadow(Some(shadow)))).await
    }

    /// It is a load under the other's name, so routes that name that one follow, and so does a
    /// rollback.
    pub async fn promote(self: &Arc<Self>, name: String) -> Result<Listing, Error> {
        self.change(move |this, _| {
            let promotion = this.table.load().promotion(&name)?;
            let listing = this.install(promotion, false)?;
            this.edit(|table| table.set_shadow(None)).map(|()| listing)
        })
        .await
    }

    /// Makes those changes by which `wanted` differs from the set before it, so that what an
    /// admin did to other models stays. Gives the failures, which a later call tries again.
    ///
    /// `reroute` runs once the new models are loaded, and before any old one is unloaded.
    pub async fn apply(
        self: &Arc<Self>,
        wanted: ModelSet,
        reroute: impl FnOnce() + Send + 'static,
    ) -> Vec<Error> {
        let failures =
            self.change(move |this, applied| Ok(this.converge(applied, &wanted, reroute)));
        failures.await.unwrap_or_else(|error| vec![error])
    }

    /// A change that has begun runs to its end, even if its caller is gone.
    async fn change<T: Send + 'static>(
        self: &Arc<Self>,
        change: impl FnOnce(&Self, &mut ModelSet) -> Result<T, Error> + Send + 'static,
    ) -> Result<T, Error> {
        let (this, mut turn) = (Arc::clone(self), Arc::clone(&self.applied).lock_owned().await);
        task::spawn_blocking(move || change(&this, &mut turn)).await.unwrap_or(Err(Error::Panicked))
    }

    fn converge(
        &self,
        applied: &mut ModelSet,
        wanted: &ModelSet,
        reroute: impl FnOnce(),
    ) -> Vec<Error> {
        let default = Some(&wanted.default).filter(|name| **name != applied.default);
        let mut failures = Vec::new();
        for (name, spec) in &wanted.models {
            // An admin may have unloaded a model that calls are now to be sent to.
            let is_needed = default.into_iter().chain(wanted.languages.values()).any(|n| n == name);
            let is_missing = is_needed && self.table.load().resolve(name).is_err();
            if is_missing || applied.models.get(name) != Some(spec) {
                match self.install(spec.clone(), false) {
                    Ok(_) => drop(applied.models.insert(name.clone(), spec.clone())),
                    Err(error) => failures.push(error),
                }
            }
        }
        // Nothing is rerouted or unloaded yet, since its replacement may be what failed to load.
        if !failures.is_empty() {
            return failures;
        }
        self.edit(|table| table.route(default.cloned(), wanted.languages.clone()));
        applied.default.clone_from(&wanted.default);
        reroute();
        if applied.shadow != wanted.shadow {
            match self.edit(|table| table.set_shadow(wanted.shadow.clone())) {
                Ok(()) => applied.shadow.clone_from(&wanted.shadow),
                Err(error) => failures.push(error),
            }
        }
        applied.models.retain(|name, _| {
            wanted.models.contains_key(name)
                || match self.remove(name) {
                    Ok(()) | Err(Error::Unknown { .. }) => false,
                    Err(error) => {
                        failures.push(error);
                        true
                    }
                }
        });
        failures
    }

    fn install(&self, spec: ModelSpec, as_default: bool) -> Result<Listing, Error> {
        let loaded = Served::load(&self.engine, &spec, &self.allowed);
        let loaded = loaded.inspect_err(|_| telemetry::count_failed_load());
        let model = loaded.map_err(|cause| Error::Load { name: spec.name.clone(), cause })?;
        telemetry::count_load(&spec.name);
        let listing = self.edit(|table| table.insert(spec, Arc::new(model), as_default));
        let Listing { detector, execution, .. } = &listing;
        for (kernel, cause) in execution.fallbacks() {
            tracing::warn!(model = %detector.name, %kernel, cause, "a fast path is not used");
        }
        tracing::info!(
            model = %detector.name,
            source = ?detector.source.to_string(),
            digest = %detector.digest,
            layout = %detector.layout.name(),
            device = %execution.devices,
            dtype = %execution.dtype,
            kernels = %execution.kernels.join(","),
            "model loaded"
        );
        Ok(listing)
    }

    /// Only one change runs at a time, so none is lost between the read and the write.
    fn edit<T>(&self, edit: impl FnOnce(&mut Table) -> T) -> T {
        let mut table = Table::clone(&self.table.load());
        let result = edit(&mut table);
        self.table.store(Arc::new(table));
        result
    }

    fn remove(&self, name: &str) -> Result<(), Error> {
        self.edit(|table| table.remove(name))?;
        tracing::info!(model = %name, "model unloaded");
        Ok(())
    }
}
