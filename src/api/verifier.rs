//! The service itself, apart from any transport.

use std::fmt;
use std::pin::pin;
use std::sync::Arc;

use futures::{Stream, StreamExt, TryStreamExt, stream};
use tokio::task;
use tonic::{Code, Status};

use super::followup::{Followup, Sampled};
use super::limiter::CallLimiter;
use super::record::Record;
use super::reports::Outbox;
use super::{Caller, Prefill, Reports};
use crate::Settings;
use crate::checkpoint::Thresholds;
use crate::engine::registry::Registry;
use crate::engine::{self, Engine};
use crate::proto::verify_request::Event;
use crate::proto::{CheckRequest, Report, Start, VerifyRequest};
use crate::session::{Error, Preparer, Request, Session, drive};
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
    /// Only a server has one, so that a command which is given its settings captures nothing.
    followup: Option<Arc<Followup>>,
}

/// An answer that has been admitted.
pub(super) struct Answer {
    pub session: Session,
    pub stream: engine::Stream,
    pub sampled: Option<Arc<Sampled>>,
}

impl Verifier {
    /// Fetches, loads and warms up the models that `settings` name.
    pub async fn load(settings: Settings) -> anyhow::Result<Self> {
        Self::load_under(CallLimiter::new(&settings), None, settings).await
    }

    /// [`Self::load`], with the parts that a server's listeners use too.
    pub(super) async fn load_under(
        limiter: CallLimiter,
        followup: Option<Arc<Followup>>,
        settings: Settings,
    ) -> anyhow::Result<Self> {
        task::spawn_blocking(move || {
            let (models, engine) = (settings.model_set()?, Arc::new(Engine::start(&settings)?));
            let registry =
                Registry::start(models, settings.allowed_sources.clone(), Arc::clone(&engine))?;
            Ok(Self { preparer: Preparer::new(engine, registry, &settings), limiter, followup })
        })
        .await?
    }

    /// Checks an answer as it streams. `requests` holds a start, then chunks; its end ends the
    /// answer. Dropping the reports cancels the call.
    pub fn verify(&self, requests: impl Stream<Item = VerifyRequest> + Send + 'static) -> Reports {
        self.verify_from(requests.map(Ok), Caller::default())
    }

    /// Begins to encode a prompt whose answers are still to come. It returns at once.
    pub fn prefill(&self, start: Start) -> Prefill {
        Prefill::start(self.clone(), start.into(), Caller::default(), None)
    }

    /// Checks a whole answer.
    pub async fn check(&self, request: CheckRequest) -> Result<Report, Status> {
        self.check_from(stream::iter([Ok(request)]), Caller::default()).await
    }

    /// [`Self::verify`], for a transport that can fail.
    pub(super) fn verify_from(
        &self,
        requests: impl Stream<Item = Result<VerifyRequest, Status>> + Send + 'static,
        caller: Caller,
    ) -> Reports {
        let events =
            self.received(requests).map(|request| request?.event.ok_or(Error::EmptyMessage));
        self.spawn(events, caller)
    }

    /// [`Self::check`] of the first of `requests`, which is read only once the call is admitted.
    pub(super) async fn check_from(
        &self,
        requests: impl Stream<Item = Result<CheckRequest, Status>> + Send + 'static,
        caller: Caller,
    ) -> Result<Report, Status> {
        let limits = self.preparer.limits;
        let events = self.received(requests).take(1).map(move |request| {
            let CheckRequest { start, answer } = request?;
            let start = Start { settled_only: true, ..start.ok_or(Error::NoStart)? };
            limits.check_answer(answer.len())?;
            Ok::<_, Error>(stream::iter([Ok(Event::Start(start)), Ok(Event::Chunk(answer))]))
        });
        self.spawn(events.try_flatten(), caller).into_last().await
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

    pub(super) fn sample(&self, request: &mut Request, caller: &Caller) -> Option<Arc<Sampled>> {
        self.followup.as_ref()?.sample(request, caller, &self.preparer)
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
        caller: Caller,
    ) -> Reports {
        let (this, deadline, mut record) = (self.clone(), caller.deadline, Record::open(caller));
        Reports::spawn(move |outbox| async move {
            let call = this.run(events, &outbox, &mut record);
            let result = this.limiter.run(deadline, call).await;
            record.close(result)
        })
    }

    async fn run(
        &self,
        events: impl Stream<Item = Result<Event, Error>>,
        outbox: &Outbox,
        record: &mut Record,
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
        let answer = {
            let mut request = start.into();
            let sampled = self.sample(&mut request, &record.caller);
            let (prepared, prefix) = self.preparer.prepare(request, &mut record.verdict).await?;
            let session = prepared.session();
            Answer { session, stream: engine::Stream::open(prepared.model, prefix).await?, sampled }
        };
        self.answer(answer, chunks, outbox, record).await
    }

    /// Runs an answer to its last report.
    pub(super) async fn answer(
        &self,
        Answer { session, stream, sampled }: Answer,
        chunks: impl Stream<Item = Result<String, Error>>,
        outbox: &Outbox,
        record: &mut Record,
    ) -> Result<Report, Error> {
        let (pool, verdict) = (&self.preparer.pool, &mut record.verdict);
        let mut session = drive(session, stream, pool, chunks, outbox, verdict).await?;
        let (last, finished) = (session.last_report(), session.finish());
        record.note_last_report(&last);
        if let Some(sampled) = sampled {
            sampled.follow_up(finished, &self.preparer);
        }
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
