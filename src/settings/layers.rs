//! Where settings come from: defaults, then a TOML file, then `SPANWATCH_*` variables, then flags.

use std::env;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use anyhow::{Context, Result};
use config::{Config, Environment, File, FileFormat};
use regex::Regex;

use super::Settings;
use crate::decode;

const PREFIX: &str = "SPANWATCH";
/// The one variable that holds a list.
const LIST_VARIABLE: &str = "SPANWATCH_ALLOWED_SOURCES";
/// Kubernetes sets these for each Service whose name begins with `spanwatch`.
static SERVICE_LINK: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r"_(SERVICE_HOST|SERVICE_PORT_\w+|PORT|PORT_\d+_(TCP|UDP|SCTP)\w*)$")
        .expect("the pattern is valid")
});

/// A key, and its flag's value if that was given.
pub type Flag = (&'static str, Option<String>);

pub struct Layers {
    /// The file's path and its text.
    file: Option<(PathBuf, String)>,
    flags: Vec<Flag>,
}

impl Layers {
    pub fn read(file: Option<&Path>, flags: Vec<Flag>) -> Result<Self> {
        let file = file.map(|path| decode::read_file(path).map(|text| (path.to_owned(), text)));
        Ok(Self { file: file.transpose()?, flags })
    }

    pub fn file(&self) -> Option<(&Path, &str)> {
        self.file.as_ref().map(|(path, text)| (path.as_path(), text.as_str()))
    }

    /// The same layers, after the file has changed.
    pub fn with_text(&self, text: &str) -> Self {
        let file = self.file().map(|(path, _)| (path.to_owned(), text.to_owned()));
        Self { file, flags: self.flags.clone() }
    }

    /// Each layer is checked as it is added, so that an error can name it.
    pub fn settings(&self) -> Result<Settings> {
        let mut layers = Config::builder();
        if let Some((path, toml)) = self.file() {
            layers = layers.add_source(File::from_str(toml, FileFormat::Toml));
            Settings::build(&layers)
                .with_context(|| format!("bad setting in {}", path.display()))?;
        }
        for (name, value) in env::vars_os() {
            let name = name.to_string_lossy();
            if name.starts_with(PREFIX) && !SERVICE_LINK.is_match(&name) {
                let variable = [(name.to_string(), value.to_string_lossy().into_owned())].into();
                let source = Environment::with_prefix(PREFIX).ignore_empty(true);
                let source = source.try_parsing(name == LIST_VARIABLE).list_separator(",");
                layers = layers.add_source(source.source(Some(variable)));
                Settings::build(&layers).with_context(|| format!("bad setting in {name}"))?;
            }
        }
        for (key, value) in &self.flags {
            layers = layers.set_override_option(key, value.as_deref())?;
        }
        Settings::build(&layers).context("bad flag")
    }
}
