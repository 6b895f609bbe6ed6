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
use tokio::time::{Instant, sleep, sleep_until};
use tonic::Status;

use super::Gateway;
use super::scorer::{Scorer, now};
use crate::Settings;
use crate::api::blocking::if_large;
use crate::chat::{Event, Place, Text, json};
use crate::policy::{ChatRequest, Decision, RequestBody, Review};
use crate::settings::{Policy, Target, seconds};
use crate::telemetry::gateway::Via;

const MAX_KEPT_BYTES: u64 = 256 << 20;
/// The memory that a stored call takes apart from its evidence.
const CALL_BYTES: usize = 1024;
/// An observed answer is taken to have ended after this long without news.
const QUIET: Duration = Duration::from_secs(5);
/// How long a prompt keeps its permit and its cache without a response. LiteLLM never says that a
/// call has failed. A later response finds the prompt in the prefix cache, or encodes it again.
const PREFILL_WAIT: Duration = Duration::from_secs(30);
/// LiteLLM puts this in place of each header's value, unless `extra_headers` names the header.
const HIDDEN_VALUE: &str = "[present]";

#[derive(Deserialize)]
pub struct Request {
    input_type: InputType,
    litellm_call_id: Option<String>,
    texts: Option<Vec<String>>,
    structured_messages: Option<Value>,
    tools: Option<Value>,
    tool_calls: Option<Vec<Value>>,
    model: Option<String>,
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
    request: ChatRequest,
    /// The one that began with the request, until a response takes it.
    scorer: Mutex<Option<Scorer>>,
    /// Sends the latest response to the task that observes the call, once there is one.
    response: Mutex<Option<watch::Sender<Response>>>,
}

/// A response so far.
#[derive(Clone, PartialEq)]
struct Response {
    texts: Vec<Text>,
    tool_calls: Vec<Value>,
}

impl Request {
    /// Its value may be [`HIDDEN_VALUE`].
    fn header(&self, wanted: &str) -> Option<&str> {
        let mut headers = self.request_headers.iter().flatten();
        headers.find(|(name, _)| name.eq_ignore_ascii_case(wanted)).map(|(_, value)| value.as_str())
    }

    fn into_response(self) -> Response {
        // For Anthropic's clients the texts are the blocks of one message, and for others choices.
        let is_anthropic = self.header("anthropic-version").is_some();
        let place = if is_anthropic { Place::of_block } else { Place::of_choice };
        let texts = (0..).zip(self.texts.unwrap_or_default());
        let texts = texts.map(|(index, text)| Text { place: place(index), text });
        Response { texts: texts.collect(), tool_calls: self.tool_calls.unwrap_or_default() }
    }
}

impl Guardrail {
    pub fn new(gateway: Arc<Gateway>, settings: &Settings) -> Self {
        let weigh = |_: &String, call: &Arc<Call>| {
            (CALL_BYTES + call.request.bytes()).try_into().unwrap_or(u32::MAX)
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
        let params = request.additional_provider_specific_params.as_ref();
        let name = params.and_then(|params| params.route.as_deref()).unwrap_or_default();
        let id = request.litellm_call_id.clone().unwrap_or_default();
        let mut chat =
            self.gateway.admit(Via::LiteLlm, Target { name, ..Target::default() }, &id)?;
        chat.read_headers(|name| {
            request.header(name).filter(|it| *it != HIDDEN_VALUE).unwrap_or_default()
        });
        // Calls without an id of their own must not share a prompt.
        let key = Some(id).filter(|id| !id.is_empty() && *id == chat.request_id);
        let call = match (key, &request.input_type) {
            (Some(key), InputType::Request) => {
                self.calls.insert(key, self.open(chat, request));
                return Ok(Action::None);
            }
            (None, InputType::Request) => return Ok(Action::None),
            (Some(key), InputType::Response) => self.calls.get_with(key, || Call::new(chat)),
            (None, InputType::Response) => Call::new(chat),
        };
        if call.request.policy() == Policy::Enforce && call.request.is_sampled() {
            return Ok(self.enforce(&call, request.into_response()).await);
        }
        self.observe(&call, request.into_response());
        Ok(Action::None)
    }

    fn open(&self, mut chat: ChatRequest, request: Request) -> Arc<Call> {
        if !chat.is_sampled() {
            return Call::new(chat);
        }
        let bytes = request.texts.iter().flatten().map(String::len).sum();
        let messages = request.structured_messages.unwrap_or_else(|| request.texts.into());
        let body = json!({ "messages": messages, "tools": request.tools, "model": request.model });
        if_large(bytes, || chat.set_body(RequestBody::read(&body, "", &chat.route)));
        let call = Call::new(chat);
        *call.scorer.lock() = Some(Scorer::start(&call.request, &self.gateway.instance, None));
        let waiting = Arc::downgrade(&call);
        tokio::spawn(async move {
            sleep(PREFILL_WAIT).await;
            waiting.upgrade().and_then(|call| call.scorer.lock().take());
        });
        call
    }

    /// `None` if the response is to pass unchecked, which is then counted.
    fn begin(&self, call: &Call, request: ChatRequest) -> Option<(Review, Scorer)> {
        let review = Review::new(request).begin()?;
        let anew = || Scorer::start(&call.request, &self.gateway.instance, None);
        Some((review, call.scorer.lock().take().unwrap_or_else(anew)))
    }

    /// Any text may be the last, so each is judged as a whole answer.
    async fn enforce(&self, call: &Call, response: Response) -> Action {
        let Some((mut review, mut scorer)) = self.begin(call, call.request.clone()) else {
            return Action::None;
        };
        let events = response.texts.into_iter().map(Event::Text).chain(calls(&response.tool_calls));
        let mut fragments = Vec::from_iter(events.flat_map(|event| review.read(event, now())));
        fragments.extend(review.end_all(now()));
        scorer.run_commands(&mut review);
        while review.decide(&fragments) == Decision::Wait {
            scorer.progress(&mut review).await;
        }
        let mut action = Action::None;
        if review.decide(&fragments) == Decision::Block {
            review.block(now());
            action = Action::Blocked {
                blocked_reason: "The answer could not be confirmed by its sources.",
            };
        }
        scorer.finish(review);
        action
    }

    fn observe(&self, call: &Call, response: Response) {
        let mut sender = call.response.lock();
        match &*sender {
            Some(running) if !running.is_closed() => drop(running.send_replace(response)),
            // Nothing is left to do: the call was counted as unchecked, or this same text was
            // checked.
            Some(ended) if call.request.gap().is_some() || *ended.borrow() == response => {}
            _ => {
                let (started, receiver) = watch::channel(response);
                *sender = Some(started);
                if let Some((review, scorer)) = self.begin(call, call.request.observed()) {
                    tokio::spawn(follow(review, scorer, receiver));
                }
            }
        }
    }
}

impl Call {
    fn new(request: ChatRequest) -> Arc<Self> {
        Arc::new(Self { request, scorer: Mutex::default(), response: Mutex::default() })
    }
}

/// LiteLLM writes every API's calls as Chat Completions does.
fn calls(tool_calls: &[Value]) -> impl Iterator<Item = Event> {
    (0..).zip(tool_calls).map(|(index, call)| Event::Call {
        place: Place { call_index: Some(index), ..Place::default() },
        name: json::string(&call["function"], "name").into(),
        arguments: json::text(&call["function"]["arguments"]).into(),
    })
}

/// Feeds each answer with what its text has gained.
async fn follow(mut review: Review, mut scorer: Scorer, mut response: watch::Receiver<Response>) {
    let (mut read, mut quiet_at) = (Vec::<Text>::new(), Instant::now() + QUIET);
    response.mark_changed();
    loop {
        tokio::select! {
            biased;
            changed = response.changed() => {
                if changed.is_err() {
                    break;
                }
                let latest = response.borrow_and_update().texts.clone();
                for (index, Text { place, text }) in latest.iter().enumerate() {
                    let gained = text.strip_prefix(read.get(index).map_or("", |it| &it.text));
                    // A text that is no continuation is another answer.
                    if gained.is_none() {
                        review.read(Event::Break(place.choice), now());
                    }
                    let text = gained.unwrap_or(text).into();
                    review.read(Event::Text(Text { place: *place, text }), now());
                }
                (read, quiet_at) = (latest, Instant::now() + QUIET);
            }
            () = scorer.progress(&mut review) => {}
            () = sleep_until(quiet_at) => break,
        }
    }
    calls(&response.borrow().tool_calls).for_each(|call| drop(review.read(call, now())));
    review.end_all(now());
    scorer.finish(review);
}
