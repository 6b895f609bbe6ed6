//! LiteLLM's Generic Guardrail API. It sends the prompt once, then the whole text so far, again and
//! again, and never says that the text is complete.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use moka::policy::EvictionPolicy;
use moka::sync::Cache;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use tokio::sync::watch;
use tokio::time::{Instant, sleep_until};
use tonic::Status;

use super::review::{Decision, Review};
use super::{ChatRequest, Gateway};
use crate::Settings;
use crate::chat::Evidence;
use crate::settings::{Policy, Target, seconds};
use crate::telemetry::gateway::{Gap, Via};

const MAX_KEPT_BYTES: u64 = 256 << 20;
/// The memory that a stored call takes apart from its evidence.
const CALL_BYTES: usize = 1024;
/// An observed answer is taken to have ended after this long without news.
const QUIET: Duration = Duration::from_secs(5);
/// LiteLLM puts this in place of each header's value, unless `extra_headers` names the header.
const HIDDEN_VALUE: &str = "[present]";

#[derive(Deserialize)]
pub struct Request {
    input_type: InputType,
    litellm_call_id: Option<String>,
    texts: Option<Vec<String>>,
    structured_messages: Option<Value>,
    tools: Option<Value>,
    request_headers: Option<BTreeMap<String, String>>,
    additional_provider_specific_params: Option<Params>,
}

#[derive(Deserialize)]
#[serde(rename_all = "lowercase")]
enum InputType {
    Request,
    Response,
}

#[derive(Deserialize)]
struct Params {
    route: Option<String>,
}

#[derive(Serialize)]
#[serde(tag = "action", rename_all = "UPPERCASE")]
pub enum Action {
    None,
    Blocked { blocked_reason: &'static str },
}

pub struct Guardrail {
    gateway: Arc<Gateway>,
    /// By their ids.
    calls: Cache<String, Arc<Call>>,
}

struct Call {
    chat: ChatRequest,
    /// Sends the latest texts to the task that observes the call, once there is one.
    texts: Mutex<Option<watch::Sender<Vec<String>>>>,
}

impl Guardrail {
    pub fn new(gateway: Arc<Gateway>, settings: &Settings) -> Self {
        let weigh = |_: &String, call: &Arc<Call>| {
            let bytes = CALL_BYTES + call.chat.evidence.as_ref().map_or(0, Evidence::bytes);
            bytes.try_into().unwrap_or(u32::MAX)
        };
        let calls = Cache::builder()
            .max_capacity(MAX_KEPT_BYTES)
            .weigher(weigh)
            // The default policy would keep old calls, and turn new ones away.
            .eviction_policy(EvictionPolicy::lru())
            .time_to_idle(seconds(settings.idle_timeout_seconds));
        Self { gateway, calls: calls.build() }
    }

    pub async fn apply(&self, request: Request) -> Result<Action, Status> {
        let name = request.additional_provider_specific_params.and_then(|params| params.route);
        let target = Target { name: name.as_deref().unwrap_or_default(), ..Target::default() };
        let id = request.litellm_call_id.unwrap_or_default();
        let mut chat = self.gateway.admit(Via::LiteLlm, target, &id)?;
        chat.read_cache_salt(|wanted| {
            let mut shown =
                request.request_headers.iter().flatten().filter(|(_, it)| *it != HIDDEN_VALUE);
            shown.find(|(name, _)| name.eq_ignore_ascii_case(wanted)).map_or("", |(_, value)| value)
        });
        // Calls without an id of their own must not share a prompt.
        let key = Some(id).filter(|id| !id.is_empty() && *id == chat.request_id);
        let texts = request.texts.unwrap_or_default();
        if let InputType::Request = request.input_type {
            if chat.is_sampled() {
                let messages = request.structured_messages.unwrap_or_else(|| texts.into());
                let body = json!({ "messages": messages, "tools": request.tools });
                chat.evidence =
                    Evidence::read(&body, chat.route.assistant_turns).ok_or(Gap::Request);
            }
            key.into_iter().for_each(|key| self.calls.insert(key, Call::new(chat.clone())));
            return Ok(Action::None);
        }
        let call = match key {
            Some(key) => self.calls.get_with(key, || Call::new(chat)),
            None => Call::new(chat),
        };
        if call.chat.policy() == Policy::Enforce && call.chat.is_sampled() {
            return Ok(self.enforce(&call, &texts).await);
        }
        self.observe(&call, texts);
        Ok(Action::None)
    }

    /// Any text may be the last, so each is judged as a whole answer.
    async fn enforce(&self, call: &Call, texts: &[String]) -> Action {
        let Some(mut review) = self.gateway.review(call.chat.clone()) else { return Action::None };
        for (index, text) in (0..).zip(texts) {
            review.push(index.into(), text);
        }
        let endings = review.end_all();
        let action = loop {
            match review.decide(&endings) {
                Decision::Wait => review.progress().await,
                Decision::Pass => break Action::None,
                Decision::Block => {
                    review.block();
                    let blocked_reason = "The answer could not be confirmed by its sources.";
                    break Action::Blocked { blocked_reason };
                }
            }
        };
        review.close();
        action
    }

    fn observe(&self, call: &Call, texts: Vec<String>) {
        let mut sender = call.texts.lock();
        match &*sender {
            Some(running) if !running.is_closed() => drop(running.send_replace(texts)),
            // Nothing is left to do: the call was counted as unchecked, or this same text was
            // checked.
            Some(ended) if call.chat.evidence.is_err() || *ended.borrow() == texts => {}
            _ => {
                let (started, receiver) = watch::channel(texts);
                *sender = Some(started);
                if let Some(review) = self.gateway.review(call.chat.observed()) {
                    tokio::spawn(follow(review, receiver));
                }
            }
        }
    }
}

impl Call {
    fn new(chat: ChatRequest) -> Arc<Self> {
        Arc::new(Self { chat, texts: Mutex::default() })
    }
}

/// Feeds one session for each choice with what its text has gained.
async fn follow(mut review: Review, mut texts: watch::Receiver<Vec<String>>) {
    let (mut read, mut quiet_at) = (Vec::<String>::new(), Instant::now() + QUIET);
    texts.mark_changed();
    loop {
        tokio::select! {
            biased;
            changed = texts.changed() => {
                if changed.is_err() {
                    break;
                }
                let latest = texts.borrow_and_update().clone();
                for (index, text) in latest.iter().enumerate() {
                    let place = (index as u64).into();
                    let gained = text.strip_prefix(read.get(index).map_or("", String::as_str));
                    // A text that is no continuation is another answer.
                    if gained.is_none() {
                        review.end(place);
                    }
                    review.push(place, gained.unwrap_or(text));
                }
                (read, quiet_at) = (latest, Instant::now() + QUIET);
            }
            () = review.progress() => {}
            () = sleep_until(quiet_at) => break,
        }
    }
    review.end_all();
    review.close();
}
