//! Bounds how many calls run and for how long, and ends them when the server stops.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use futures::{Stream, StreamExt};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio::time::{self, Instant};
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use super::reports::Outbox;
use crate::Settings;
use crate::session::Error;
use crate::settings::seconds;

/// One of `max_streams`. It is returned when its last clone is dropped.
pub type Permit = Arc<OwnedSemaphorePermit>;

/// All bodies that are being read or held back may take as much as this many of the longest.
const BUFFERED_MESSAGES: usize = 64;

/// A share of the memory for bodies. It is returned when it is dropped.
pub struct Reservation {
    bytes: usize,
    free: Arc<AtomicUsize>,
}

impl Reservation {
    /// False if there is too little, and then it stays as it is.
    pub fn resize(&mut self, bytes: usize) -> bool {
        let left = |free: usize| (free + self.bytes).checked_sub(bytes);
        let has_room = self.free.try_update(Ordering::Relaxed, Ordering::Relaxed, left).is_ok();
        if has_room {
            self.bytes = bytes;
        }
        has_room
    }
}

impl Drop for Reservation {
    fn drop(&mut self) {
        self.resize(0);
    }
}

/// A server has one, over gRPC, HTTP and gateways together.
#[derive(Clone)]
pub struct CallLimiter {
    max_streams: u32,
    idle_timeout: Duration,
    max_age: Duration,
    permits: Arc<Semaphore>,
    free_bytes: Arc<AtomicUsize>,
    running: TaskTracker,
    shutdown: CancellationToken,
}

impl CallLimiter {
    pub fn new(settings: &Settings) -> Self {
        Self {
            max_streams: settings.max_streams.get(),
            idle_timeout: seconds(settings.idle_timeout_seconds),
            max_age: seconds(settings.max_stream_seconds),
            permits: Arc::new(Semaphore::new(settings.max_streams.get() as usize)),
            free_bytes: Arc::new((BUFFERED_MESSAGES * settings.max_message_bytes()).into()),
            running: TaskTracker::new(),
            shutdown: CancellationToken::new(),
        }
    }

    pub fn acquire(&self) -> Result<Permit, Error> {
        let permit = Arc::clone(&self.permits).try_acquire_owned();
        permit.map(Arc::new).map_err(|_| Error::Streams(self.max_streams))
    }

    /// An empty one.
    pub fn reserve(&self) -> Reservation {
        Reservation { bytes: 0, free: Arc::clone(&self.free_bytes) }
    }

    /// When a call that began then is idle or open for too long, if nothing more comes.
    pub fn expiry(&self, began: Instant) -> Instant {
        (Instant::now() + self.idle_timeout).min(began + self.max_age)
    }

    /// Runs `call` for as long as it may run.
    pub async fn run<T>(
        &self,
        deadline: Option<Instant>,
        call: impl Future<Output = Result<T, Error>>,
    ) -> Result<T, Error> {
        if self.shutdown.is_cancelled() {
            return Err(Error::Draining);
        }
        let (end, expiry) = match (deadline, Instant::now() + self.max_age) {
            (Some(deadline), oldest) if deadline < oldest => (deadline, Error::Deadline),
            (_, oldest) => (oldest, Error::Age(self.max_age.as_secs())),
        };
        let call = self.running.track_future(time::timeout_at(end, call));
        self.shutdown.run_until_cancelled(call).await.ok_or(Error::Shutdown)?.map_err(|_| expiry)?
    }

    /// `messages`, with an error where the client sends nothing for too long.
    pub fn with_idle_timeout<T>(
        &self,
        messages: impl Stream<Item = Result<T, Error>>,
    ) -> impl Stream<Item = Result<T, Error>> {
        let idle = |_| Error::Idle { omission: "sent", seconds: self.idle_timeout.as_secs() };
        let messages = tokio_stream::StreamExt::timeout(messages, self.idle_timeout);
        messages.map(move |message| message.map_err(idle)?)
    }

    /// Waits until the client has read all that is in `outbox`.
    pub async fn until_read(&self, outbox: &Outbox) -> Result<(), Error> {
        let room = time::timeout(self.idle_timeout, outbox.reserve()).await;
        room.map(drop)
            .map_err(|_| Error::Idle { omission: "read", seconds: self.idle_timeout.as_secs() })
    }

    /// Waits until no call runs. New ones are still taken.
    pub async fn until_idle(&self) {
        self.running.close();
        self.running.wait().await;
    }

    /// Ends every call, and refuses new ones.
    pub fn shut_down(&self) {
        self.shutdown.cancel();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn bodies_share_one_budget_and_give_it_back() {
        let limiter = CallLimiter::new(&Settings::from_toml("max_message_bytes = 10").unwrap());
        let (mut first, mut second) = (limiter.reserve(), limiter.reserve());
        assert!(first.resize(600) && second.resize(40) && !second.resize(41));
        drop(first);
        assert!(second.resize(640) && !second.resize(641));
    }
}
