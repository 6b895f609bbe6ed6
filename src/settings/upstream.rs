//! The one server that the proxy reaches.

use std::fmt;

use reqwest::Url;
use serde::Deserialize;

/// Clients of OpenAI's API have this in their base URL, and those of Anthropic's do not.
const VERSION: &str = "/v1";

#[derive(Clone, Debug, PartialEq, Eq, Deserialize)]
#[serde(try_from = "String")]
pub struct Upstream(String);

impl TryFrom<String> for Upstream {
    type Error = &'static str;

    /// The errors do not quote it, since it may have a key.
    fn try_from(text: String) -> Result<Self, Self::Error> {
        let url = Url::parse(&text).ok().filter(|url| matches!(url.scheme(), "http" | "https"));
        let url = url.ok_or("it must be an http:// or https:// URL")?;
        if url.authority().contains('@') || url.query().or(url.fragment()).is_some() {
            return Err(
                "it must have no user, query or fragment, since clients send their own keys",
            );
        }
        Ok(Self(url.as_str().trim_end_matches('/').into()))
    }
}

impl Upstream {
    /// Where a request for `path`, with its query, goes. `None` if that is not below the upstream,
    /// as with `..`.
    pub fn url_for(&self, path: &str) -> Option<Url> {
        let has_version = |rest: &&str| self.0.ends_with(VERSION) && rest.starts_with('/');
        let path = path.strip_prefix(VERSION).filter(has_version).unwrap_or(path);
        let url = Url::parse(&format!("{}{path}", self.0)).ok()?;
        url.as_str().strip_prefix(&self.0)?.starts_with('/').then_some(url)
    }
}

impl fmt::Display for Upstream {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(formatter)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn url(upstream: &str, path: &str) -> Option<String> {
        Upstream::try_from(upstream.to_owned()).unwrap().url_for(path).map(String::from)
    }

    #[test]
    fn the_version_may_stand_in_either_base_url_or_in_both() {
        for (upstream, path) in [("", "/v1/a?b"), ("/v1/", "/a?b"), ("/v1", "/v1/a?b")] {
            let url = url(&format!(" HTTP://LLM.example{upstream}"), path);
            assert_eq!(url.unwrap(), "http://llm.example/v1/a?b");
        }
    }

    #[test]
    fn no_path_leaves_the_upstream() {
        for path in ["/../admin", "/a/%2e%2E/../admin", "/..\\apiary", "", "*", "ary"] {
            assert_eq!(url("http://llm.example/api", path), None, "{path}");
        }
        for path in ["@other.example/", ".other.example/", ":81/"] {
            assert_eq!(url("http://llm.example", path), None, "{path}");
        }
        assert_eq!(
            url("http://llm.example", "//other.example/").unwrap(),
            "http://llm.example//other.example/"
        );
    }
}
