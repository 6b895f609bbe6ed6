//! Turns a call's `Start` into a tokenized prompt, from which sessions begin.

use std::sync::Arc;
use std::time::Instant;

use super::explain::PromptSentences;
use super::{Error, INLINE_BYTES, Limits, Pool, Session, Verdict};
use crate::engine::registry::Registry;
use crate::engine::{Engine, Prefix, Served, Sharing};
use crate::proto::Start;
use crate::text::{Language, Legibility, Prompt};
use crate::{Settings, telemetry};

/// What answers are to be checked against.
#[derive(Clone, Default)]
pub struct Request {
    pub start: Start,
    /// A conversation's turns before `start.prompt`. They are part of the prompt, and are given
    /// apart so that each can start a window.
    pub history: Vec<String>,
    /// Its tenant is not known, so it must share no cache with any other request.
    pub is_private: bool,
    /// Its spans are to name their evidence for a capture, even if the client is not told.
    pub keeps_evidence: bool,
}

impl From<Start> for Request {
    fn from(start: Start) -> Self {
        Self { start, ..Self::default() }
    }
}

/// How one answer is to be judged and reported.
#[derive(Clone, Debug)]
pub struct Options {
    pub threshold: f32,
    pub request_id: String,
    pub token_scores: bool,
    pub settled_only: bool,
    pub reports_evidence: bool,
    pub closed_book: bool,
    pub prompt_legibility: Legibility,
    /// Only if spans are to name their evidence.
    pub prompt_sentences: Option<Arc<PromptSentences>>,
}

/// A prompt that has passed its limits, with the model that will judge its answers.
pub struct Prepared {
    pub model: Arc<Served>,
    prompt: Prompt,
    options: Options,
    limits: Limits,
}

impl Prepared {
    /// A session for one answer.
    pub fn session(&self) -> Session {
        Session::new(&self.model.detector, &self.prompt, self.limits, self.options.clone())
    }
}

#[derive(Clone)]
pub struct Preparer {
    pub engine: Arc<Engine>,
    pub registry: Arc<Registry>,
    pub limits: Limits,
    pub pool: Pool,
    prefix_caching: bool,
}

impl Preparer {
    pub fn new(engine: Arc<Engine>, registry: Registry, settings: &Settings) -> Self {
        Self {
            engine,
            registry: Arc::new(registry),
            limits: Limits::new(settings),
            pool: Pool::new(usize::from(settings.threads()).max(2)),
            prefix_caching: settings.prefix_caching,
        }
    }

    /// Fills in `verdict` as far as it gets. Whatever can refuse a call without tokenizing its
    /// prompt comes first.
    pub async fn prepare(
        &self,
        request: Request,
        verdict: &mut Verdict,
    ) -> Result<(Prepared, Prefix), Error> {
        let start = &request.start;
        Limits::check_request_id(&start.request_id)?;
        verdict.request_id.clone_from(&start.request_id);
        let bytes = self.limits.check_start(start, &request.history)?;
        self.registry.demand(&start.model).await?;
        let model = self.registry.pick(&start.model, &Language::from(&start.language))?;
        verdict.model.clone_from(&model.detector.name);
        verdict.model_digest.clone_from(&model.detector.digest);
        self.engine.check_load()?;

        // A short prompt must not wait for a thread behind long ones. Each part costs a call of the
        // tokenizer, or a line of a template.
        let parts = start.context.len() + request.history.len();
        let prepared = if bytes + 32 * parts <= INLINE_BYTES {
            self.tokenize(request, model)?
        } else {
            let this = self.clone();
            // The load may have grown during the wait.
            self.pool
                .run(move || this.engine.check_load().map(|()| this.tokenize(request, model))?)
                .await?
        };
        verdict.closed_book = prepared.0.options.closed_book;
        Ok(prepared)
    }

    fn tokenize(&self, request: Request, model: Arc<Served>) -> Result<(Prepared, Prefix), Error> {
        let Request { mut start, mut history, is_private, keeps_evidence } = request;
        let detector = &model.detector;
        let closed_book = self.limits.is_closed_book(&start, &history);
        if detector.layout.is_aligned() {
            start.context.append(&mut history);
        } else if !history.is_empty() {
            history.push(start.prompt);
            start.prompt = history.join("\n\n");
        }
        let text =
            detector.prompt_text(&Language::from(&start.language), &start.context, &start.prompt);
        // A template numbers even empty passages, so it can make much text of none.
        if detector.has_templates() {
            self.limits.check_templated(text.text.len())?;
        }
        let began = Instant::now();
        let (prompt, tokens) = text.encode(&detector.tokenizer, &detector.layout)?;
        telemetry::record_tokenize("prompt", began.elapsed());
        self.limits.check_prompt_tokens(tokens.len(), &detector.layout)?;

        let is_shared = self.prefix_caching && !is_private;
        let sharing = if is_shared { Sharing::Salted(&start.cache_salt) } else { Sharing::Private };
        let wants_evidence = (start.evidence || keeps_evidence) && detector.evidence_head.is_some();
        let prefix = Prefix { wants_evidence, ..model.prefix(&prompt, sharing) };
        let options = Options {
            threshold: start.threshold.unwrap_or(detector.thresholds.flag),
            request_id: start.request_id,
            token_scores: start.token_scores,
            settled_only: start.settled_only,
            reports_evidence: start.evidence,
            closed_book,
            prompt_legibility: detector.tokenizer.legibility(&text.text, &tokens),
            prompt_sentences: wants_evidence
                .then(|| PromptSentences::new(&text, &start.context, &tokens).into()),
        };
        Ok((Prepared { model, prompt, options, limits: self.limits }, prefix))
    }
}
