//! A prompt that is encoded before its answers exist.

use std::fmt;
use std::sync::Arc;

use futures::future::{BoxFuture, Shared};
use futures::{FutureExt, Stream, StreamExt};
use tokio_util::task::AbortOnDropHandle;

use super::followup::Sampled;
use super::limiter::Permit;
use super::record::Record;
use super::verifier::Answer;
use super::{Caller, Reports, Verifier};
use crate::engine;
use crate::session::{Error, Prepared, Request, Verdict};

/// A prompt that is being encoded, and to which any number of answers can be attached.
///
/// Get one from [`Verifier::prefill`] when the request arrives, so that the prompt is encoded while
/// the LLM is still working on its first token. Its answers share that work and its memory, keep
/// its model across swaps, and count with it as one call against `max_streams`.
///
/// Clones are the same prompt. Dropping the last, once its answers have ended, frees its cache.
///
/// ```no_run
/// use futures::{TryStreamExt, stream};
/// use spanwatch::Verifier;
/// use spanwatch::proto::Start;
///
/// # async fn example(verifier: Verifier) -> anyhow::Result<()> {
/// let prefill = verifier.prefill(Start::new("The bridge opened in 1931. When did it open?"));
/// for choice in ["In 1931.", "In 1947."] {
///     let mut reports = prefill.verify(stream::iter([choice.to_owned()]));
///     while let Some(report) = reports.try_next().await? {
///         println!("{:?}", report.spans);
///     }
/// }
/// # Ok(())
/// # }
/// ```
#[derive(Clone)]
#[must_use = "dropping it cancels the prefill"]
pub struct Prefill {
    verifier: Verifier,
    caller: Caller,
    admission: Shared<BoxFuture<'static, Arc<Admission>>>,
}

struct Admission {
    /// What the verdict of each answer starts from.
    verdict: Verdict,
    result: Result<Admitted, Arc<Error>>,
}

struct Admitted {
    prepared: Prepared,
    stream: engine::Stream,
    sampled: Option<Arc<Sampled>>,
    _permit: Permit,
}

impl Prefill {
    /// `permit` is the request's, if it has one already.
    pub(super) fn start(
        verifier: Verifier,
        request: Request,
        caller: Caller,
        permit: Option<Permit>,
    ) -> Self {
        let (own, own_caller) = (verifier.clone(), caller.clone());
        let task = AbortOnDropHandle::new(tokio::spawn(async move {
            let mut verdict = Verdict::default();
            let result = admit(&own, request, &own_caller, permit, &mut verdict).await;
            let result = result.map_err(Arc::new);
            Admission { verdict, result }
        }));
        let panicked =
            |_| Admission { verdict: Verdict::default(), result: Err(Error::Panicked.into()) };
        let admission = task.map(move |ended| Arc::new(ended.unwrap_or_else(panicked)));
        Self { verifier, caller, admission: admission.boxed().shared() }
    }

    /// Checks one answer to the prompt as it streams, as [`Verifier::verify`] does. The end of
    /// `chunks` ends the answer. If the prompt was refused, the reports fail with that status.
    pub fn verify(&self, chunks: impl Stream<Item = String> + Send + 'static) -> Reports {
        let Self { verifier, caller, admission } = self.clone();
        let mut record = Record::open(caller);
        Reports::spawn(move |outbox| async move {
            let call = async {
                let admission = admission.await;
                record.verdict = admission.verdict.clone();
                let Admitted { prepared, stream, sampled, .. } =
                    admission.result.as_ref().map_err(|error| Error::Prefill(Arc::clone(error)))?;
                let chunks = verifier.limiter().with_idle_timeout(chunks.map(Ok));
                let (session, stream) = (prepared.session(), stream.attach().await?);
                let answer = Answer { session, stream, sampled: sampled.clone() };
                verifier.answer(answer, chunks, &outbox, &mut record).await
            };
            let result = verifier.limiter().run(None, call).await;
            record.close(result)
        })
    }
}

async fn admit(
    verifier: &Verifier,
    mut request: Request,
    caller: &Caller,
    permit: Option<Permit>,
    verdict: &mut Verdict,
) -> Result<Admitted, Error> {
    let permit = permit.map_or_else(|| verifier.limiter().acquire(), Ok)?;
    let sampled = verifier.sample(&mut request, caller);
    let (prepared, prefix) = verifier.preparer().prepare(request, verdict).await?;
    let stream = engine::Stream::open_prompt(Arc::clone(&prepared.model), prefix).await?;
    Ok(Admitted { prepared, stream, sampled, _permit: permit })
}

impl fmt::Debug for Prefill {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_struct("Prefill").finish_non_exhaustive()
    }
}
