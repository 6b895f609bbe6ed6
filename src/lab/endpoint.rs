//! A client for any server that speaks OpenAI's Chat Completions.

use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use backon::{ExponentialBuilder, Retryable};
use reqwest::header::RETRY_AFTER;
use reqwest::{Client, StatusCode, Url};
use serde_json::{Value, json};

use crate::decode;

const TIMEOUT: Duration = Duration::from_mins(10);
const FIRST_PAUSE: Duration = Duration::from_millis(250);
const LONGEST_PAUSE: Duration = Duration::from_mins(2);
const RETRIES: usize = 7;
const QUOTED_BYTES: usize = 300;

pub struct Endpoint {
    client: Client,
    url: Url,
    model: String,
    key: Option<String>,
}

enum Failure {
    /// A failure that may pass, with the pause that the server asks for.
    Passing(anyhow::Error, Option<Duration>),
    Lasting(anyhow::Error),
}

impl Endpoint {
    /// `base` is what OpenAI's clients take, such as `http://localhost:8000/v1`.
    pub fn new(base: &str, model: &str, key_file: Option<&Path>) -> Result<Self> {
        let base = base.trim_end_matches('/').trim_end_matches("/chat/completions");
        let url = Url::parse(&format!("{base}/chat/completions")).ok();
        let url = url.filter(|url| ["http", "https"].contains(&url.scheme()));
        Ok(Self {
            client: Client::builder().timeout(TIMEOUT).build()?,
            url: url.with_context(|| format!("{base:?} is not an http or https URL"))?,
            model: model.into(),
            key: key_file.map(decode::read_token).transpose()?,
        })
    }

    /// `turns` are the user's and the assistant's in turn. The reply is `None` if the input or the
    /// output is too long for the model, or was filtered. An error means that other calls would
    /// fail too.
    pub async fn complete(&self, system: &str, turns: &[&str]) -> Result<Option<String>> {
        let roles = ["system"].into_iter().chain(["user", "assistant"].into_iter().cycle());
        let messages = roles.zip([&system].into_iter().chain(turns));
        let messages = messages.map(|(role, content)| json!({ "role": role, "content": content }));
        let body = json!({ "model": self.model, "messages": Value::from_iter(messages), "temperature": 0 });
        let pauses = ExponentialBuilder::new().with_min_delay(FIRST_PAUSE).with_max_times(RETRIES);
        (|| self.attempt(&body))
            .retry(pauses.with_jitter())
            .when(|failure| matches!(failure, Failure::Passing(..)))
            .adjust(|failure, pause| match failure {
                Failure::Passing(_, Some(asked)) => pause.and(Some(LONGEST_PAUSE.min(*asked))),
                _ => pause,
            })
            .await
            .map_err(|(Failure::Passing(error, _) | Failure::Lasting(error))| error)
            .context("the endpoint failed")
    }

    async fn attempt(&self, body: &Value) -> Result<Option<String>, Failure> {
        let passing = |error: reqwest::Error| Failure::Passing(error.into(), None);
        let mut request = self.client.post(self.url.clone()).json(body);
        if let Some(key) = &self.key {
            request = request.bearer_auth(key);
        }
        let response = request.send().await.map_err(passing)?;
        let (status, pause) = (response.status(), response.headers().get(RETRY_AFTER));
        let pause = pause.and_then(|pause| pause.to_str().ok()?.parse().ok());
        let text = response.text().await.map_err(passing)?;
        let error = || anyhow!("{status}: {}", &text[..text.floor_char_boundary(QUOTED_BYTES)]);
        if status.is_server_error() || [408, 429].contains(&status.as_u16()) {
            return Err(Failure::Passing(error(), pause.map(Duration::from_secs)));
        }
        // OpenAI, vLLM and llama.cpp all name the context when input is too long for it.
        let is_about_input = status == StatusCode::BAD_REQUEST
            && ["context", "content_filter"].iter().any(|word| text.contains(word));
        if is_about_input || status == StatusCode::PAYLOAD_TOO_LARGE {
            return Ok(None);
        }
        if !status.is_success() {
            return Err(Failure::Lasting(error()));
        }
        let reply: Value =
            serde_json::from_str(&text).map_err(|_| Failure::Passing(error(), None))?;
        let choice = reply["choices"].get(0).ok_or_else(|| Failure::Lasting(error()))?;
        let is_cut =
            choice["finish_reason"] == "length" || choice["finish_reason"] == "content_filter";
        Ok(choice["message"]["content"].as_str().filter(|_| !is_cut).map(String::from))
    }
}
