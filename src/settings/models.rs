//! From the keys that name models to the models that are served.

use std::collections::BTreeMap;

use anyhow::{Context, Result, anyhow, ensure};

use super::Settings;
use crate::checkpoint::{DEFAULT_MODEL, ModelSpec, Source, check_name};
use crate::text::Language;

/// The models that the settings ask for. `default` and `languages` name only entries of `models`.
#[derive(Clone, Debug)]
pub struct ModelSet {
    pub models: BTreeMap<String, ModelSpec>,
    pub default: String,
    pub languages: BTreeMap<Language, String>,
}

impl Settings {
    pub(crate) fn model_set(&self) -> Result<ModelSet> {
        if self.random_weights {
            let default = "random-weights".to_owned();
            let spec = ModelSpec {
                name: default.clone(),
                has_random_weights: true,
                ..ModelSpec::default()
            };
            let models = BTreeMap::from([(default.clone(), spec)]);
            return Ok(ModelSet { models, default, languages: BTreeMap::new() });
        }
        let mut models = BTreeMap::new();
        for spec in &self.models {
            check_name(&spec.name)
                .map_err(|rule| anyhow!("models: {rule}, not {:?}", spec.name))?;
            let is_new = models.insert(spec.name.clone(), spec.clone()).is_none();
            ensure!(is_new, "models: the name {} is there twice", spec.name);
        }

        let first = self.models.first().map(|spec| spec.name.as_str());
        let chosen = self.model.as_deref().or(first).unwrap_or(DEFAULT_MODEL);
        let options = self.model_options();
        let default = if models.contains_key(chosen) {
            ensure!(
                options == ModelSpec::default(),
                "{chosen} is in models, so its base_model, templates, template_language \
                 and window belong in its entry there"
            );
            chosen.to_owned()
        } else {
            let name = chosen.parse::<Source>().context("bad model")?.name();
            let spec = ModelSpec { name: name.clone(), source: chosen.into(), ..options };
            let is_new = models.insert(name.clone(), spec).is_none();
            ensure!(is_new, "model: {chosen} would be called {name}, as an entry of models is");
            name
        };

        for (language, name) in &self.languages {
            ensure!(
                models.contains_key(name),
                "languages: {language} names {name:?}, which is not in models"
            );
        }
        Ok(ModelSet { models, default, languages: self.languages.clone() })
    }

    /// The settings that only a restart can change.
    pub(crate) fn without_model_set(&self) -> Self {
        Self {
            model: None,
            base_model: None,
            templates: None,
            template_language: None,
            window: None,
            models: Vec::new(),
            languages: BTreeMap::new(),
            ..self.clone()
        }
    }

    /// The top-level keys that go with `model`.
    fn model_options(&self) -> ModelSpec {
        ModelSpec {
            base_model: self.base_model.clone(),
            templates: self.templates.clone(),
            template_language: self.template_language.clone(),
            window: self.window,
            ..ModelSpec::default()
        }
    }
}
