//! The service itself, apart from any transport.

use std::fmt;
use std::pin::pin;
use std::sync::Arc;

use futures::{Stream, StreamExt, TryStreamExt, stream};
use tokio::task;
use tokio::time::Instant;
use tonic::{Code, Status};

use super::limiter::CallLimiter;
use super::record::Record;
use super::reports::Outbox;
use super::{Prefill, Reports};
use crate::Settings;
use crate::checkpoint::Thresholds;
use crate::engine::registry::Registry;
use crate::engine::{self, Engine};
use crate::proto::verify_request::Event;
use crate::proto::{CheckRequest, Report, Start, VerifyRequest};
use crate::session::{Error, Preparer, Session, Verdict, drive};
use crate::text::Language;

/// Loaded models that check answers, as the gRPC service does. Clones share the models.
///
/// Its calls need a Tokio runtime, and fail with the statuses that the gRPC service gives.
///
/// ```no_run
/// use spanwatch::proto::{CheckRequest, Start};
/// use spanwatch::{Settings, Verifier};
///
/// # #[tokio::main]
/// # async fn main() -> anyhow::Result<()> {
/// let verifier = Verifier::load(Settings::default()).await?;
/// let mut start = Start::new("When did the bridge open?");
/// start.context.push("The bridge opened in 1931.".into());
/// let report = verifier.check(CheckRequest::new(start, "It opened in 1947.")).await?;
/// for span in report.spans {
///     println!("{} ({:.2})", span.text, span.score);
/// }
/// # Ok(())
/// # }
/// ```
#[derive(Clone)]
pub struct Verifier {
    preparer: Preparer,
    limiter: CallLimiter,
}

impl Verifier {
    /// Fetches, loads and warms up the models that `settings` name.
    pub async fn load(settings: Settings) -> anyhow::Result<Self> {
        Self::load_under(CallLimiter::new(&settings), settings).await
    }

    /// [`Self::load`], with a limiter that a server's listeners use too.
    pub(super) async fn load_under(
        limiter: CallLimiter,
        settings: Settings,
    ) -> anyhow::Result<Self> {
        task::spawn_blocking(move || {
            let (models, engine) = (settings.model_set()?, Arc::new(Engine::start(&settings)?));
            let registry =
                Registry::start(models, settings.allowed_sources.clone(), Arc::clone(&engine))?;
            Ok(Self { preparer: Preparer::new(engine, registry, &settings), limiter })
        })
        .await?
    }

    /// Checks an answer as it streams. `requests` holds a start, then chunks; its end ends the
    /// answer. Dropping the reports cancels the call.
    pub fn verify(&self, requests: impl Stream<Item = VerifyRequest> + Send + 'static) -> Reports {
        self.verify_from(requests.map(Ok), None)
    }

    /// Begins to encode a prompt whose answers are still to come. It returns at once.
    pub fn prefill(&self, start: Start) -> Prefill {
        Prefill::start(self.clone(), start.into(), None)
    }

    /// Checks a whole answer.
    pub async fn check(&self, request: CheckRequest) -> Result<Report, Status> {
        self.check_from(stream::iter([Ok(request)]), None).await
    }

    /// [`Self::verify`], for a transport that can fail.
    pub(super) fn verify_from(
        &self,
        requests: impl Stream<Item = Result<VerifyRequest, Status>> + Send + 'static,
        deadline: Option<Instant>,
    ) -> Reports {
        let events =
            self.received(requests).map(|request| request?.event.ok_or(Error::EmptyMessage));
        self.spawn(events, deadline)
    }

    /// [`Self::check`] of the first of `requests`, which is read only once the call is admitted.
    pub(super) async fn check_from(
        &self,
        requests: impl Stream<Item = Result<CheckRequest, Status>> + Send + 'static,
        deadline: Option<Instant>,
    ) -> Result<Report, Status> {
        let limits = self.preparer.limits;
        let events = self.received(requests).take(1).map(move |request| {
            let CheckRequest { start, answer } = request?;
            let start = Start { settled_only: true, ..start.ok_or(Error::NoStart)? };
            limits.check_answer(answer.len())?;
            Ok::<_, Error>(stream::iter([Ok(Event::Start(start)), Ok(Event::Chunk(answer))]))
        });
        self.spawn(events.try_flatten(), deadline).into_last().await
    }

    /// Those of the model that a call would get. `None` if it names no model that is loaded.
    pub(super) fn thresholds(&self, start: &Start) -> Option<Thresholds> {
        let model = self.registry().pick(&start.model, &Language::from(&start.language)).ok()?;
        Some(model.detector.thresholds)
    }

    pub(super) fn fault(&self) -> Option<&'static str> {
        self.preparer.engine.fault()
    }

    pub(super) fn registry(&self) -> &Arc<Registry> {
        &self.preparer.registry
    }

    pub(crate) fn preparer(&self) -> &Preparer {
        &self.preparer
    }

    pub(super) fn limiter(&self) -> &CallLimiter {
        &self.limiter
    }

    fn received<T, S: Stream<Item = Result<T, Status>>>(
        &self,
        requests: S,
    ) -> impl Stream<Item = Result<T, Error>> + use<T, S> {
        let limits = self.preparer.limits;
        requests.map_err(move |status| match status.code() {
            Code::OutOfRange => limits.message_too_long(),
            _ => Error::Transport(status),
        })
    }

    fn spawn(
        &self,
        events: impl Stream<Item = Result<Event, Error>> + Send + 'static,
        deadline: Option<Instant>,
    ) -> Reports {
        let (this, mut record) = (self.clone(), Record::open(deadline));
        Reports::spawn(move |outbox| async move {
            let call = this.run(events, &outbox, &mut record.verdict);
            let result = this.limiter.run(deadline, call).await;
            record.close(result)
        })
    }

    async fn run(
        &self,
        events: impl Stream<Item = Result<Event, Error>>,
        outbox: &Outbox,
        verdict: &mut Verdict,
    ) -> Result<Report, Error> {
        let _permit = self.limiter.acquire()?;
        let mut events = pin!(self.limiter.with_idle_timeout(events));
        let Event::Start(start) = events.next().await.ok_or(Error::NoStart)?? else {
            return Err(Error::ChunkBeforeStart);
        };
        let chunks = events.map(|event| match event? {
            Event::Chunk(chunk) => Ok(chunk),
            Event::Start(_) => Err(Error::SecondStart),
        });
        let (session, stream) = {
            let (prepared, prefix) = self.preparer.prepare(start.into(), verdict).await?;
            (prepared.session(), engine::Stream::open(prepared.model, prefix).await?)
        };
        self.answer(session, stream, chunks, outbox, verdict).await
    }

    /// Runs an admitted answer to its last report.
    pub(super) async fn answer(
        &self,
        session: Session,
        stream: engine::Stream,
        chunks: impl Stream<Item = Result<String, Error>>,
        outbox: &Outbox,
        verdict: &mut Verdict,
    ) -> Result<Report, Error> {
        let last = drive(session, stream, &self.preparer.pool, chunks, outbox, verdict).await?;
        // Until then the call keeps its permit, so that unread reports cannot pile up.
        self.limiter.until_read(outbox).await?;
        Ok(last)
    }
}

impl fmt::Debug for Verifier {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let models = self.registry().list();
        let names: Vec<_> = models.iter().map(|listing| &listing.detector.name).collect();
        formatter.debug_struct("Verifier").field("models", &names).finish_non_exhaustive()
    }
}
