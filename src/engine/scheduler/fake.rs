//! A scheduler with a fake device, and a clock that the test moves.
//!
//! The device keeps a number in each slot of its cache, and a token's score is a hash of all the
//! slots that it sees. So a window or page that is missing, stale or another's changes the score.

use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher, Hash};
use std::sync::Arc;

use tokio::sync::mpsc::{self, UnboundedReceiver};

use super::*;
use crate::device::{Batch, Region, Segment};
use crate::engine::step::Step;
use crate::engine::work::Delivery;
use crate::engine::{Block, Prefix, Sharing};
use crate::model::Score;
use crate::text::{IncrementalLayout, Layout, PairLayout, Prompt};

pub const EVICT_AFTER: Duration = Duration::from_secs(10);
pub const TOKEN_TIME: Duration = Duration::from_millis(10);
/// A segment with this token always fails.
pub const POISON: u32 = 666;
/// Models from this one on are pair models.
pub const PAIR: ModelId = 1000;

/// Models differ in size, so that they break up each other's holes.
pub fn slot_bytes(model: ModelId) -> usize {
    1 + model as usize % 2
}

pub fn prefix(model: ModelId, ids: &[u32], sharing: Sharing) -> Prefix {
    let layout = match model {
        PAIR.. => Layout::Pair(PairLayout::new(Default::default(), 8, 0).unwrap()),
        _ => Layout::Incremental(IncrementalLayout::SMALL),
    };
    let prompt = Prompt { ids: ids.into(), ..Prompt::default() };
    Prefix::new(&model.to_string(), &layout, slot_bytes(model), &prompt, sharing)
}

fn hash(value: impl Hash) -> u64 {
    BuildHasherDefault::<DefaultHasher>::default().hash_one(value)
}

/// What the device writes for a run of tokens.
fn keys(model: ModelId, ids: &[u32], first_position: usize) -> impl Iterator<Item = u64> {
    (0..ids.len()).map(move |index| hash((model, ids, first_position + index)))
}

fn score(seen: &[u64]) -> f32 {
    (hash(seen) >> 40) as f32
}

/// The score of each token of `block`, after the blocks of its `page`, with no cache involved.
pub fn expected_score(model: ModelId, prefix: &Prefix, page: &[Block], block: &Block) -> f32 {
    let windows = prefix.windows.iter().flat_map(|it| keys(model, &it.ids, prefix.window_position));
    let earlier = page.iter().filter(|earlier| earlier.slot < block.slot);
    let blocks = earlier
        .chain([block])
        .flat_map(|it| keys(model, &it.ids, prefix.answer_position + it.slot));
    score(&windows.chain(blocks).collect::<Vec<_>>())
}

pub struct Fake {
    pub scheduler: Scheduler,
    pub now: Instant,
    /// The steps that the device has been given, each with the cache to release before it.
    pub queued: VecDeque<(Vec<Range<usize>>, Step)>,
    freed: Vec<Range<usize>>,
    memory: Vec<u64>,
}

impl Fake {
    pub fn new(step_tokens: usize, cache_bytes: usize) -> Self {
        let (max_wait, max_backlog_steps) = (Duration::from_secs(4), 1000);
        Self::with(Policy {
            cache_bytes,
            step_tokens,
            max_wait,
            max_backlog_steps,
            evict_after: EVICT_AFTER,
        })
    }

    pub fn with(policy: Policy) -> Self {
        let mut scheduler = Scheduler::new(policy);
        [0, 1, PAIR, PAIR + 1].into_iter().for_each(|model| scheduler.add_model(model, TOKEN_TIME));
        let (queued, freed, memory) = (VecDeque::new(), Vec::new(), vec![0; policy.cache_bytes]);
        Self { scheduler, now: Instant::now(), queued, freed, memory }
    }

    pub fn admit(
        &mut self,
        id: StreamId,
        model: ModelId,
        prefix: Arc<Prefix>,
        role: Role,
    ) -> Result<UnboundedReceiver<Delivery>, Error> {
        let (deliveries, inbox) = mpsc::unbounded_channel();
        self.scheduler
            .admit(NewStream { id, model, prefix, role, deliveries }, self.now)
            .map(|()| inbox)
    }

    /// Gives the device a step if there is one, as the engine thread does.
    pub fn dispatch(&mut self) -> bool {
        let step = self.scheduler.next_step(self.now);
        self.freed.extend(self.scheduler.take_freed());
        step.map(|step| self.queued.push_back((mem::take(&mut self.freed), step))).is_some()
    }

    /// Runs the oldest queued step. `is_faulty` may fail any of its passes.
    pub fn finish(&mut self, mut is_faulty: impl FnMut() -> bool) -> Option<Step> {
        let (freed, step) = self.queued.pop_front()?;
        freed.into_iter().for_each(|bytes| self.memory[bytes].fill(0));
        let mut result = step.run(|batch| self.forward(step.model, batch, is_faulty()));
        result.elapsed = TOKEN_TIME * step.items.iter().map(|it| it.segment.ids.len() as u32).sum();
        self.scheduler.complete(result, self.now);
        Some(step)
    }

    /// With every stream and model gone, all the books must be empty.
    pub fn assert_empty(mut self) {
        let scheduler = &mut self.scheduler;
        assert!(scheduler.streams.is_empty() && scheduler.resident.is_empty());
        assert!(scheduler.idle.is_empty() && scheduler.waiting.is_empty());
        assert!(scheduler.models.values().all(Queues::is_empty) && scheduler.running.is_empty());
        assert_eq!((scheduler.load, scheduler.cache.used_bytes()), (Load::default(), 0));
        Vec::from_iter(scheduler.models.keys().copied())
            .into_iter()
            .for_each(|it| scheduler.remove_model(it));
        assert_eq!(scheduler.cache.stored_bytes(), 0);
        assert!(scheduler.take_freed().iter().all(|hole| hole.len() == self.memory.len()));
    }

    fn forward(
        &mut self,
        model: ModelId,
        batch: &Batch,
        is_faulty: bool,
    ) -> Result<Vec<Score>, Error> {
        let bytes = |region: Region, slot: usize| {
            let first = region.first_byte + slot * slot_bytes(model);
            first..first + slot_bytes(model)
        };
        let fails = is_faulty || batch.segments().iter().any(|it| it.ids.contains(&POISON));
        for Segment { ids, first_position, placement, .. } in batch.segments() {
            let Some(placement) = placement else { continue };
            for (slot, key) in (placement.first_slot..).zip(keys(model, ids, *first_position)) {
                assert!(slot < placement.region.slots);
                self.memory[bytes(placement.region, slot)].fill(if fails { 1 } else { key });
            }
        }
        if fails {
            return Err(Error::Forward("out of memory".into()));
        }
        let scores = batch.segments().iter().filter(|it| it.scored).flat_map(|segment| {
            let slots = segment
                .visible()
                .flat_map(|(region, seen)| (0..seen).map(move |it| bytes(region, it)));
            let read = |slot: Range<usize>| self.memory[slot].iter().copied().min().unwrap();
            let seen: Vec<_> = match segment.placement {
                Some(_) => slots.map(read).collect(),
                None => keys(model, &segment.ids, segment.first_position).collect(),
            };
            vec![score(&seen).into(); segment.ids.len()]
        });
        Ok(scores.collect())
    }
}
