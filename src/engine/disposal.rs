//! A thread that frees models. Freeing one takes long enough to stall any thread that serves.

use std::io;
use std::sync::mpsc;
use std::thread::{self, JoinHandle};

use crate::device::trim_heap;

/// `None` ends the thread.
type Message = Option<Box<dyn Send>>;

pub struct Disposal {
    chute: Chute,
    thread: Option<JoinHandle<()>>,
}

#[derive(Clone)]
pub struct Chute(mpsc::Sender<Message>);

impl Disposal {
    pub fn start() -> io::Result<Self> {
        let (sender, messages) = mpsc::channel();
        let thread = thread::Builder::new().name("spanwatch-free".into()).spawn(move || {
            while let Ok(Some(value)) = messages.recv() {
                drop(value);
                trim_heap();
            }
        })?;
        Ok(Self { chute: Chute(sender), thread: Some(thread) })
    }

    pub fn chute(&self) -> Chute {
        self.chute.clone()
    }
}

impl Drop for Disposal {
    /// Waits for the thread, since libtorch crashes if the process exits under it.
    fn drop(&mut self) {
        let _ = self.chute.0.send(None);
        if self.thread.take().is_some_and(|thread| thread.join().is_err()) {
            tracing::error!("freeing a model panicked");
        }
    }
}

impl Chute {
    /// If the thread has ended, `value` is dropped here.
    pub fn discard(&self, value: impl Send + 'static) {
        let _ = self.0.send(Some(Box::new(value)));
    }
}
