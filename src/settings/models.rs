//! From the keys that name models to the models that are served.

use std::collections::BTreeMap;

use anyhow::{Context, Result, anyhow, ensure};
use serde::Deserialize;

use super::{Settings, Share};
use crate::checkpoint::{BuiltIn, DEFAULT_MODEL, ModelSpec, Source, check_name};
use crate::text::Language;

/// The models that the settings ask for. The other fields name only entries of `models`.
#[derive(Clone, Debug)]
pub struct ModelSet {
    pub models: BTreeMap<String, ModelSpec>,
    pub default: String,
    pub languages: BTreeMap<Language, String>,
    pub shadow: Option<Shadow>,
    /// Not in `models`, and loaded by the first call that names it.
    pub on_demand: Option<ModelSpec>,
}

/// A model that also judges a share of another's answers.
#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Shadow {
    pub model: String,
    /// Empty means the default model, until it is resolved.
    #[serde(default)]
    pub of: String,
    pub sample_rate: Share,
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
            let languages = BTreeMap::new();
            return Ok(ModelSet { models, default, languages, shadow: None, on_demand: None });
        }
        let mut models = BTreeMap::new();
        for spec in &self.models {
            check_name(&spec.name)
                .map_err(|rule| anyhow!("models: {rule}, not {:?}", spec.name))?;
            let is_new = models.insert(spec.name.clone(), spec.clone()).is_none();
            ensure!(is_new, "models: the name {} is there twice", spec.name);
        }

        let first = self.models.first().map(|spec| spec.name.as_str());
        let (named, options) = (self.model.as_deref().or(first), self.model_options());
        let chosen = named.unwrap_or(DEFAULT_MODEL.name());
        let default = if models.contains_key(chosen) {
            ensure!(
                options == ModelSpec::default(),
                "{chosen} is in models, so its base_model, templates, template_language \
                 and window belong in its entry there"
            );
            chosen.to_owned()
        } else {
            let name = chosen.parse::<Source>().context("bad model")?.name();
            let spec = ModelSpec { name: name.clone(), source: chosen.into(), ..options.clone() };
            let is_new = models.insert(name.clone(), spec).is_none();
            ensure!(is_new, "model: {chosen} would be called {name}, as an entry of models is");
            name
        };

        // Settings that choose no model gave this one in earlier releases, so others may name it.
        let name = BuiltIn::MultilingualBase.name();
        let spec = ModelSpec { name: name.into(), source: name.into(), ..options };
        let mut on_demand = named.is_none().then_some(spec);
        let routed = self.routes.iter().map(|route| &route.model);
        let is_routed_to = routed.chain(self.languages.values()).any(|it| it == name);
        models.extend(on_demand.take_if(|_| is_routed_to).map(|spec| (name.into(), spec)));

        for (language, name) in &self.languages {
            ensure!(
                models.contains_key(name),
                "languages: {language} names {name:?}, which is not in models"
            );
        }
        let mut shadow = self.shadow.clone();
        if let Some(Shadow { model, of, .. }) = &mut shadow {
            if of.is_empty() {
                of.clone_from(&default);
            }
            for name in [&*model, &*of] {
                ensure!(models.contains_key(name), "shadow: {name:?} is not in models");
            }
            ensure!(model != of, "shadow: {model} cannot shadow itself");
        }
        Ok(ModelSet { models, default, languages: self.languages.clone(), shadow, on_demand })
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_earlier_default_is_at_hand_unless_the_settings_choose_a_model() {
        let (base, chat) = ("multilingual-base", "multilingual-chat");
        for (toml, loaded, on_demand) in [
            ("", &[chat][..], Some(base)),
            ("[[routes]]\nmodel = 'multilingual-base'", &[base, chat], None),
            ("[languages]\nde = 'multilingual-base'", &[base, chat], None),
            ("model = 'multilingual-base'", &[base], None),
            ("model = 'multilingual-chat'", &[chat], None),
        ] {
            let set = Settings::from_toml(toml).unwrap().model_set().unwrap();
            assert_eq!(Vec::from_iter(set.models.keys()), loaded, "{toml}");
            assert_eq!(set.on_demand.map(|spec| spec.source).as_deref(), on_demand, "{toml}");
        }
    }
}
