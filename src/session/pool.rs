//! Where text that is too long for an async thread is tokenized.

use std::sync::Arc;

use tokio::sync::Semaphore;
use tokio::task;

use super::Error;

/// Tokenizing takes far more memory than the text, so only a few jobs run at once.
#[derive(Clone)]
pub struct Pool(Arc<Semaphore>);

impl Pool {
    pub fn new(jobs: usize) -> Self {
        Self(Arc::new(Semaphore::new(jobs)))
    }

    pub async fn run<T: Send + 'static>(
        &self,
        job: impl FnOnce() -> Result<T, Error> + Send + 'static,
    ) -> Result<T, Error> {
        // The permit moves into the task, which outlives a cancelled call.
        let permit = Arc::clone(&self.0).acquire_owned().await;
        let task = task::spawn_blocking(move || {
            let _permit = permit;
            job()
        });
        task.await.map_err(|_| Error::Panicked)?
    }
}
