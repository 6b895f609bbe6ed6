//! A model that is loaded and warm. The registry and each of its streams hold it alive.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::{iter, ptr, thread};

use anyhow::{Result, anyhow, ensure};
use parking_lot::Mutex;

use super::disposal::Chute;
use super::queue::Queue;
use super::{Block, Work};
use crate::checkpoint::{AllowedSources, ModelSpec};
use crate::device::{Backend, Batch, Cache, ForwardError, Region, trim_heap};
use crate::model::{Detector, Model};
use crate::text::{Layout, Prompt, Token};

pub struct Served {
    /// `None` only once it is being dropped.
    parts: Option<Parts>,
    open_streams: AtomicUsize,
    chute: Chute,
}

struct Parts {
    /// A copy for each worker, which alone locks it. The lock is what lets other threads hold it.
    copies: Vec<Mutex<Model>>,
    detector: Arc<Detector>,
}

impl Served {
    /// Blocks until the model is ready.
    pub(super) fn load(
        spec: &ModelSpec,
        allowed: &AllowedSources,
        backends: &[Backend],
        chute: Chute,
    ) -> Result<Self> {
        let load = || {
            let (copies, detector) = Model::load(spec, allowed, backends)?;
            for (copy, &backend) in copies.iter().zip(backends) {
                probe(copy, &detector, backend)?;
            }
            Ok(Parts {
                copies: copies.into_iter().map(Mutex::new).collect(),
                detector: Arc::new(detector),
            })
        };
        // OpenMP gives each calling thread a team that lasts as long as that thread, and all teams
        // wake more slowly while they outnumber the cores. So a load has a thread of its own.
        let parts: Result<Parts> = thread::scope(|scope| {
            let thread = thread::Builder::new().name("spanwatch-load".into());
            thread.spawn_scoped(scope, load)?.join().map_err(|_| anyhow!("loading it panicked"))?
        });
        // Merging and packing leave their temporaries scattered among the weights.
        trim_heap();
        Ok(Self { parts: Some(parts?), open_streams: AtomicUsize::new(0), chute })
    }

    pub fn detector(&self) -> &Arc<Detector> {
        &self.parts().detector
    }

    pub fn open_streams(&self) -> usize {
        self.open_streams.load(Ordering::Relaxed)
    }

    pub(super) fn stream_opened(&self) {
        self.open_streams.fetch_add(1, Ordering::Relaxed);
    }

    pub(super) fn stream_ended(&self) {
        self.open_streams.fetch_sub(1, Ordering::Relaxed);
    }

    pub(super) fn score(
        &self,
        worker: usize,
        batch: &Batch,
        cache: &Cache,
    ) -> Result<Vec<f32>, ForwardError> {
        self.parts().copies[worker].lock().score(batch, cache)
    }

    fn parts(&self) -> &Parts {
        self.parts.as_ref().expect("only drop takes the parts")
    }
}

/// Two loads of the same files are two models.
impl PartialEq for Served {
    fn eq(&self, other: &Self) -> bool {
        ptr::eq(self, other)
    }
}

impl Drop for Served {
    fn drop(&mut self) {
        self.chute.discard(self.parts.take());
    }
}

/// Scores one sentence, which makes libtorch prepare its kernels and exposes broken weights.
fn probe(model: &Model, detector: &Detector, backend: Backend) -> Result<()> {
    let mut ids = Token::ids(&detector.tokenizer.encode("The bridge opened in 1931.")?);
    ensure!(!ids.is_empty(), "its tokenizer gives no tokens for a sentence");
    let prompt = Prompt { ids: ids[..1].to_vec(), evidence: 0..1 };
    match &detector.layout {
        Layout::Incremental(layout) => ids.truncate(layout.block_tokens()),
        Layout::Pair(layout) => {
            let plan = layout.plan(&prompt, ids.len(), 1);
            ids = layout.sequence(&prompt, &plan.prompt_windows[0], &ids[..plan.judged_tokens()]);
        }
    }
    let tokens = ids.len();
    let mut queue = Queue::new(&detector.layout, &prompt.ids);
    queue.push(Work { closed: vec![Block { serial: 0, slot: 0, ids }], open: Vec::new() });

    let region = Region { first_byte: 0, slots: queue.slots().max(1) };
    let cache = Cache::new(region.slots * detector.cache_shape.slot_bytes(), backend)?;
    let segments = iter::from_fn(|| Some(queue.pop(0, Some(region))?.0));
    let scores = model.score(&Batch::new(segments.collect()), &cache)?;
    ensure!(scores.len() == tokens, "it gives {} scores for {tokens} tokens", scores.len());
    ensure!(scores.iter().all(|score| score.is_finite()), "its weights give NaN scores");
    Ok(())
}
