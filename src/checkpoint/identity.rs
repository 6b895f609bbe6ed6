//! What a `config.json` says that its checkpoint is.

use anyhow::{Result, bail};
use serde::Deserialize;

use super::File;

#[derive(Clone, Copy, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Family {
    XlmRoberta,
    Modernbert,
    Eurobert,
}

impl Family {
    pub fn of(config: &File) -> Result<Self> {
        #[derive(Deserialize)]
        struct Config {
            model_type: Family,
        }

        Ok(config.json::<Config>()?.model_type)
    }

    /// Its class in transformers.
    pub fn token_classifier(self) -> &'static str {
        match self {
            Self::XlmRoberta => "XLMRobertaForTokenClassification",
            Self::Modernbert => "ModernBertForTokenClassification",
            Self::Eurobert => "EuroBertForTokenClassification",
        }
    }
}

/// Tensors alone do not tell: ModernBERT's sequence classifier has the very same ones.
pub fn ensure_token_classifier(config: &File) -> Result<()> {
    #[derive(Deserialize)]
    struct Config {
        architectures: Option<Vec<String>>,
    }

    let mut names = config.json::<Config>()?.architectures.into_iter().flatten();
    match names.find(|name| !name.ends_with("ForTokenClassification")) {
        Some(name) => bail!("{config}: {name:?} is not a token classifier"),
        None => Ok(()),
    }
}
