//! The service itself, apart from any transport.

use std::fmt;
use std::pin::pin;
use std::sync::Arc;

use futures::{Stream, StreamExt, TryStreamExt, stream};
use tokio::task;
use tonic::Status;

use super::Reports;
use super::reports::Outbox;
use crate::Settings;
use crate::engine::Engine;
use crate::engine::registry::Registry;
use crate::proto::verify_request::Event;
use crate::proto::{CheckRequest, Report, Start, VerifyRequest};
use crate::session::{Error, Limits, Pool, Session, drive};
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
    engine: Arc<Engine>,
    registry: Arc<Registry>,
    limits: Limits,
    pool: Pool,
}

impl Verifier {
    /// Fetches, loads and warms up the models that `settings` name.
    pub async fn load(settings: Settings) -> anyhow::Result<Self> {
        task::spawn_blocking(move || {
            let (lineup, engine) = (settings.lineup()?, Engine::start(&settings)?);
            let registry =
                Registry::start(lineup, settings.allowed_sources.clone(), engine.backends())?;
            Ok(Self {
                engine: Arc::new(engine),
                registry: Arc::new(registry),
                limits: Limits::new(&settings),
                pool: Pool::new(usize::from(settings.threads()).max(2)),
            })
        })
        .await?
    }

    /// Checks an answer as it streams. `requests` holds a start, then chunks; its end ends the
    /// answer. Dropping the reports cancels the call.
    pub fn verify(&self, requests: impl Stream<Item = VerifyRequest> + Send + 'static) -> Reports {
        self.verify_from(requests.map(Ok))
    }

    /// Checks a whole answer.
    pub async fn check(&self, request: CheckRequest) -> Result<Report, Status> {
        let this = self.clone();
        let reports = Reports::spawn(move |outbox| async move {
            let start = request.start.ok_or(Error::NoStart)?;
            this.limits.check_answer(request.answer.len())?;
            let start = Start { settled_only: true, ..start };
            this.run(start, stream::iter([Ok(request.answer)]), &outbox).await
        });
        reports.try_fold(Report::default(), async |_, later| Ok(later)).await
    }

    /// [`Self::verify`], for a transport that can fail.
    pub(super) fn verify_from(
        &self,
        requests: impl Stream<Item = Result<VerifyRequest, Status>> + Send + 'static,
    ) -> Reports {
        let this = self.clone();
        Reports::spawn(move |outbox| async move {
            let mut events =
                pin!(requests.map(|request| request?.event.ok_or(Error::EmptyMessage)));
            let start = match events.next().await.ok_or(Error::NoStart)?? {
                Event::Start(start) => start,
                Event::Chunk(_) => return Err(Error::ChunkBeforeStart),
            };
            let chunks = events.map(|event| match event? {
                Event::Chunk(chunk) => Ok(chunk),
                Event::Start(_) => Err(Error::SecondStart),
            });
            this.run(start, chunks, &outbox).await
        })
    }

    pub(super) fn is_running(&self) -> bool {
        self.engine.is_running()
    }

    pub(super) fn registry(&self) -> &Arc<Registry> {
        &self.registry
    }

    async fn run(
        &self,
        start: Start,
        chunks: impl Stream<Item = Result<String, Error>>,
        outbox: &Outbox,
    ) -> Result<Report, Error> {
        self.limits.check_start(&start)?;
        let model = self.registry.pick(&start.model, &Language::from(&start.language))?;
        let (limits, detector) = (self.limits, Arc::clone(model.detector()));
        let (prompt, options) = self.pool.run(move || limits.read_start(start, &detector)).await?;
        let lane = self.engine.open(&model, &prompt.ids)?;
        let session = Session::new(model.detector(), prompt, limits, options);
        drive(session, lane, &self.pool, chunks, outbox).await
    }
}

impl fmt::Debug for Verifier {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let models = self.registry.list();
        let names: Vec<_> = models.iter().map(|listing| &listing.detector.name).collect();
        formatter.debug_struct("Verifier").field("models", &names).finish_non_exhaustive()
    }
}
