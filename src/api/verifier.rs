//! The service itself, apart from any transport.

use std::fmt;
use std::pin::pin;
use std::sync::Arc;

use futures::{Stream, StreamExt, TryStreamExt, stream};
use tokio::sync::Semaphore;
use tokio::task;
use tonic::Status;

use super::Reports;
use super::reports::Outbox;
use crate::Settings;
use crate::engine::Engine;
use crate::proto::verify_request::Event;
use crate::proto::{CheckRequest, Report, Start, VerifyRequest};
use crate::session::{Error, Limits, Session, drive};

/// A loaded model that checks answers, as the gRPC service does. Clones share the model.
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
    limits: Limits,
    /// Tokenizing a long prompt takes far more memory than the prompt, so only a few go at once.
    tokenizers: Arc<Semaphore>,
}

impl Verifier {
    /// Fetches, loads and warms up the model that `settings` name.
    pub async fn load(settings: Settings) -> anyhow::Result<Self> {
        let limits = Limits::new(&settings);
        let tokenizers = Arc::new(Semaphore::new(usize::from(settings.threads()).max(2)));
        let engine = task::spawn_blocking(move || Engine::start(&settings)).await??;
        Ok(Self { engine: Arc::new(engine), limits, tokenizers })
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

    async fn run(
        &self,
        start: Start,
        chunks: impl Stream<Item = Result<String, Error>>,
        outbox: &Outbox,
    ) -> Result<Report, Error> {
        let (limits, detector) = (self.limits, Arc::clone(self.engine.detector()));
        limits.check_start(&start, &detector)?;
        // The permit moves into the task, which outlives a cancelled call.
        let permit = Arc::clone(&self.tokenizers).acquire_owned().await;
        let reading = task::spawn_blocking(move || {
            let _permit = permit;
            let (prompt, options) = limits.read_start(start, &detector)?;
            Ok::<_, Error>((prompt, Session::new(detector, limits, options)))
        });
        let (prompt, session) = reading.await.map_err(|_| Error::Panicked)??;
        drive(session, self.engine.open(&prompt)?, chunks, outbox).await
    }
}

impl fmt::Debug for Verifier {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let model = &self.engine.detector().name;
        formatter.debug_struct("Verifier").field("model", model).finish_non_exhaustive()
    }
}
