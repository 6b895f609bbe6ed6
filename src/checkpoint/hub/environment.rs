//! Hugging Face's variables, read as its Python client reads them. hf-hub expands no `~`, and drops
//! a token that ends in a newline, as one from a Kubernetes Secret often does.

use std::path::PathBuf;
use std::{env, fs};

use hf_hub::{HFClient, HFResult};

pub fn client() -> HFResult<HFClient> {
    let home = path("HF_HOME").or_else(|| Some(path("XDG_CACHE_HOME")?.join("huggingface")));
    let cache = path("HF_HUB_CACHE").or_else(|| path("HUGGINGFACE_HUB_CACHE"));
    let token_file = path("HF_TOKEN_PATH").or_else(|| Some(home.as_ref()?.join("token")));
    let token = variable("HF_TOKEN").or_else(|| trimmed(&fs::read_to_string(token_file?).ok()?));

    let mut client = HFClient::builder();
    if let Some(cache) = cache.or_else(|| Some(home?.join("hub"))) {
        client = client.cache_dir(cache);
    }
    if let Some(token) = token.filter(|_| variable("HF_HUB_DISABLE_IMPLICIT_TOKEN").is_none()) {
        client = client.token(token);
    }
    client.build()
}

fn variable(name: &str) -> Option<String> {
    trimmed(&env::var(name).ok()?)
}

fn trimmed(text: &str) -> Option<String> {
    Some(text.trim().to_owned()).filter(|text| !text.is_empty())
}

fn path(name: &str) -> Option<PathBuf> {
    let path = variable(name)?;
    Some(shellexpand::full(&path).map_or(path.as_str().into(), |path| path.as_ref().into()))
}
