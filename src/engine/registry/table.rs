//! Which model each name, each language and the default stand for.

use std::collections::BTreeMap;
use std::sync::{Arc, Weak};

use super::Error;
use crate::checkpoint::ModelSpec;
use crate::engine::{Execution, Served};
use crate::model::Detector;
use crate::settings::Shadow;
use crate::telemetry;
use crate::text::Language;

#[derive(Clone)]
pub struct Table {
    entries: BTreeMap<String, Entry>,
    default: String,
    languages: BTreeMap<Language, String>,
    /// It names two different entries.
    shadow: Option<Shadow>,
    /// Replaced or unloaded, and alive until their last stream ends.
    retired: Vec<Weak<Served>>,
}

#[derive(Clone)]
struct Entry {
    model: Arc<Served>,
    /// `spec` and `previous` hold the digest of the files that were loaded, so a rollback gets the
    /// same.
    spec: ModelSpec,
    previous: Option<ModelSpec>,
}

/// One model in memory.
pub struct Listing {
    pub detector: Arc<Detector>,
    pub execution: Arc<Execution>,
    pub open_streams: usize,
    pub is_default: bool,
    pub is_retired: bool,
    pub previous_source: Option<String>,
    pub shadow_of: Option<String>,
}

impl Listing {
    fn retired(model: &Served) -> Self {
        Self {
            detector: Arc::clone(&model.detector),
            execution: Arc::clone(&model.execution),
            open_streams: model.open_streams(),
            is_default: false,
            is_retired: true,
            previous_source: None,
            shadow_of: None,
        }
    }
}

impl Table {
    pub fn new(default: String, languages: BTreeMap<Language, String>) -> Self {
        Self { entries: BTreeMap::new(), default, languages, shadow: None, retired: Vec::new() }
    }

    pub fn pick(&self, name: &str, language: &Language) -> Result<Arc<Served>, Error> {
        let by_language = language.find_in(&self.languages).filter(|_| name.is_empty());
        Ok(Arc::clone(&self.entry(by_language.map_or(name, |(_, name)| name))?.model))
    }

    /// The name itself if it is loaded, or the default's if it is empty.
    pub fn resolve(&self, name: &str) -> Result<String, Error> {
        Ok(self.entry(name)?.spec.name.clone())
    }

    pub fn previous(&self, name: &str) -> Result<ModelSpec, Error> {
        let entry = self.entry(name)?;
        entry.previous.clone().ok_or_else(|| Error::NoPrevious(entry.spec.name.clone()))
    }

    pub fn shadow(&self) -> Option<&Shadow> {
        self.shadow.as_ref()
    }

    /// What to load so that the shadow serves in the place of the model that it shadows.
    pub fn promotion(&self, name: &str) -> Result<ModelSpec, Error> {
        let shadow = self.shadow().filter(|shadow| name.is_empty() || shadow.model == name);
        let Shadow { model, of, .. } = shadow.ok_or(Error::NoShadow)?;
        Ok(ModelSpec { name: of.clone(), ..self.entry(model)?.spec.clone() })
    }

    pub fn set_shadow(&mut self, shadow: Option<Shadow>) -> Result<(), Error> {
        let Some(shadow) = shadow.filter(|shadow| shadow.sample_rate.0 > 0.0) else {
            self.shadow = None;
            return Ok(());
        };
        let (model, of) = (self.resolve(&shadow.model)?, self.resolve(&shadow.of)?);
        if model == of {
            return Err(Error::Invalid(format!("{model} cannot shadow itself")));
        }
        telemetry::followup::start_shadow_at_zero(self.shadow.insert(Shadow {
            model,
            of,
            ..shadow
        }));
        Ok(())
    }

    pub fn list(&self) -> Vec<Listing> {
        let retired = self.retired.iter().filter_map(Weak::upgrade);
        let serving = self.entries.values().map(|entry| self.listing(entry));
        serving.chain(retired.map(|model| Listing::retired(&model))).collect()
    }

    pub fn insert(&mut self, spec: ModelSpec, model: Arc<Served>, as_default: bool) -> Listing {
        let Detector { name, source, digest, .. } = &*model.detector;
        let name = name.clone();
        let spec = ModelSpec { source: source.to_string(), digest: Some(digest.clone()), ..spec };
        let previous = self.entries.remove(&name).and_then(|old| {
            self.retire(&old.model);
            // Loading the same model twice must not overwrite what a rollback returns to.
            if old.spec == spec { old.previous } else { Some(old.spec) }
        });
        if as_default {
            self.default.clone_from(&name);
        }
        let entry = Entry { model, spec, previous };
        let listing = self.listing(&entry);
        self.entries.insert(name, entry);
        listing
    }

    pub fn remove(&mut self, name: &str) -> Result<(), Error> {
        let name = self.resolve(name)?;
        if name == self.default {
            return Err(Error::IsDefault(name));
        }
        if let Some((language, _)) = self.languages.iter().find(|(_, model)| **model == name) {
            return Err(Error::ServesLanguage { name, language: language.to_string() });
        }
        if let Some(entry) = self.entries.remove(&name) {
            self.retire(&entry.model);
        }
        self.shadow.take_if(|shadow| shadow.model == name || shadow.of == name);
        Ok(())
    }

    pub fn route(&mut self, default: Option<String>, languages: BTreeMap<Language, String>) {
        self.languages = languages;
        if let Some(default) = default {
            self.default = default;
        }
    }

    fn entry(&self, name: &str) -> Result<&Entry, Error> {
        let entry = self.entries.get(if name.is_empty() { self.default.as_str() } else { name });
        entry.ok_or_else(|| Error::Unknown { loaded: self.entries.keys().cloned().collect() })
    }

    fn listing(&self, entry: &Entry) -> Listing {
        let shadow = self.shadow().filter(|shadow| shadow.model == entry.spec.name);
        Listing {
            shadow_of: shadow.map(|shadow| shadow.of.clone()),
            is_default: entry.spec.name == self.default,
            is_retired: false,
            previous_source: entry.previous.as_ref().map(|spec| spec.source.clone()),
            ..Listing::retired(&entry.model)
        }
    }

    fn retire(&mut self, model: &Arc<Served>) {
        self.retired.retain(|model| model.strong_count() > 0);
        self.retired.push(Arc::downgrade(model));
    }
}
