//! Hugging Face's variables, read as its Python client reads them.

use std::path::PathBuf;
use std::time::Duration;
use std::{env, fs};

use anyhow::{Context, Result};
use reqwest::Url;

const DEFAULT_TIMEOUT: Duration = Duration::from_secs(10);

pub fn endpoint() -> Result<Url> {
    let endpoint = variable("HF_ENDPOINT").unwrap_or_else(|| "https://huggingface.co".into());
    let url = Url::parse(&endpoint).ok().filter(|url| ["http", "https"].contains(&url.scheme()));
    url.context("HF_ENDPOINT is not an http or https URL")
}

pub fn cache() -> PathBuf {
    let cache = path("HF_HUB_CACHE").or_else(|| path("HUGGINGFACE_HUB_CACHE"));
    cache.unwrap_or_else(|| home().join("hub"))
}

pub fn token() -> Option<String> {
    let file = path("HF_TOKEN_PATH").unwrap_or_else(|| home().join("token"));
    let token = variable("HF_TOKEN").or_else(|| trimmed(&fs::read_to_string(file).ok()?));
    token.filter(|_| !is_true("HF_HUB_DISABLE_IMPLICIT_TOKEN"))
}

pub fn timeout(name: &str) -> Result<Duration> {
    let Some(text) = variable(name) else { return Ok(DEFAULT_TIMEOUT) };
    let seconds = text.parse::<u32>().ok().filter(|&seconds| seconds > 0);
    let seconds = seconds.with_context(|| format!("{name} is not a whole number of seconds"))?;
    Ok(Duration::from_secs(seconds.into()))
}

pub fn is_true(name: &str) -> bool {
    variable(name).is_some_and(|it| ["1", "on", "yes", "true"].contains(&&*it.to_lowercase()))
}

fn home() -> PathBuf {
    let caches = || path("XDG_CACHE_HOME").unwrap_or_else(|| expanded("~/.cache"));
    path("HF_HOME").unwrap_or_else(|| caches().join("huggingface"))
}

/// A value from a Kubernetes Secret often ends in a newline.
fn variable(name: &str) -> Option<String> {
    trimmed(&env::var(name).ok()?)
}

fn trimmed(text: &str) -> Option<String> {
    Some(text.trim().to_owned()).filter(|text| !text.is_empty())
}

fn path(name: &str) -> Option<PathBuf> {
    variable(name).as_deref().map(expanded)
}

fn expanded(path: &str) -> PathBuf {
    shellexpand::full(path).map_or(path.into(), |path| path.as_ref().into())
}
