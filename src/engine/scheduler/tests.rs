use tokio::sync::mpsc::{self, UnboundedReceiver};

use super::*;
use crate::engine::Block;
use crate::text::{IncrementalLayout, Layout, PairLayout};

/// With a prompt of one window, a stream takes 16 slots.
const STREAM_BYTES: usize = 16 * 16;
const EVICT_AFTER: Duration = Duration::from_secs(10);

/// A scheduler with a clock that the test moves. Each stream's tokens all have one id, its mark.
struct Bench {
    scheduler: Scheduler<char>,
    now: Instant,
    inboxes: BTreeMap<u32, (StreamId, UnboundedReceiver<Delivery>)>,
}

impl Bench {
    fn new(step_tokens: usize, cache_streams: usize) -> Self {
        let cache_bytes = cache_streams * STREAM_BYTES;
        let policy =
            Policy { cache_bytes, step_tokens, max_backlog_steps: 4, evict_after: EVICT_AFTER };
        Self { scheduler: Scheduler::new(policy), now: Instant::now(), inboxes: BTreeMap::new() }
    }

    fn admit(&mut self, mark: u32, windows: usize) -> Result<(), Error> {
        let layout = Layout::Incremental(IncrementalLayout::SMALL);
        self.admit_to('i', mark, Queue::new(&layout, &vec![mark; 4 * windows]))
    }

    fn admit_pair(&mut self, model: char, mark: u32) {
        let layout = Layout::Pair(PairLayout::new(Default::default(), 8, 0).unwrap());
        self.admit_to(model, mark, Queue::new(&layout, &[])).unwrap();
    }

    fn admit_to(&mut self, model: char, mark: u32, queue: Queue) -> Result<(), Error> {
        let (sender, inbox) = mpsc::unbounded_channel();
        let id = self.scheduler.admit(model, queue, CacheShape::SMALL, sender, self.now)?;
        self.inboxes.insert(mark, (id, inbox));
        Ok(())
    }

    /// Admits streams, and encodes their prompts.
    fn prepare(&mut self, marks: &[u32]) {
        for &mark in marks {
            self.admit(mark, 1).unwrap();
            self.step();
        }
    }

    /// Blocks are `(slot, tokens)`.
    fn submit(
        &mut self,
        mark: u32,
        closed: &[(usize, usize)],
        open: impl IntoIterator<Item = (usize, usize)>,
    ) {
        let block = |(slot, tokens)| Block { serial: 0, slot, ids: vec![mark; tokens] };
        let work = Work {
            closed: closed.iter().copied().map(block).collect(),
            open: open.into_iter().map(block).collect(),
        };
        self.scheduler.submit(self.inboxes[&mark].0, work, self.now);
    }

    /// Runs a step in which every token scores its own id. Gives each segment's mark and keys.
    fn step(&mut self) -> Vec<(u32, Range<usize>)> {
        let Some(step) = self.scheduler.plan(self.now) else { return Vec::new() };
        let mut seen = Vec::new();
        let deliveries = step.run(|batch| {
            let segments = batch.segments();
            seen.extend(segments.iter().map(|segment| {
                (segment.ids[1], segment.slots.as_ref().map_or(0..0, |slots| slots.keys.clone()))
            }));
            let scored = segments.iter().filter(|segment| segment.scored);
            Ok(scored.flat_map(|segment| &segment.ids).map(|&id| id as f32).collect())
        });
        self.scheduler.complete(deliveries, self.now);
        seen
    }

    fn marks(&mut self) -> Vec<u32> {
        self.step().into_iter().map(|(mark, _)| mark).collect()
    }

    fn delivered(&mut self, mark: u32) -> Result<Vec<Option<Vec<f32>>>, Error> {
        let outcomes = self.inboxes.get_mut(&mark).unwrap().1.try_recv().unwrap()?;
        Ok(outcomes.into_iter().map(|outcome| outcome.probabilities).collect())
    }
}

#[test]
fn streams_share_a_step_and_each_gets_its_own_scores() {
    let mut bench = Bench::new(100, 2);
    for mark in [10, 20] {
        bench.admit(mark, 1).unwrap();
    }
    bench.submit(10, &[(0, 2)], Some((2, 3)));
    bench.submit(20, &[(0, 3)], None);
    assert_eq!(bench.step(), [(10, 0..8), (20, 0..9), (10, 0..11), (10, 0..6), (20, 0..6)]);
    assert_eq!(bench.delivered(10), Ok(vec![Some(vec![10.0; 2]), Some(vec![10.0; 3])]));
    assert_eq!(bench.delivered(20), Ok(vec![Some(vec![20.0; 3])]));
}

#[test]
fn closed_sentences_go_before_prompts_and_prompts_before_open_sentences() {
    let mut bench = Bench::new(6, 3);
    bench.prepare(&[10, 30]);
    bench.submit(10, &[], Some((0, 4)));
    bench.admit(20, 1).unwrap();
    bench.submit(30, &[(0, 4)], None);
    assert_eq!([bench.marks(), bench.marks(), bench.marks()], [[30], [20], [10]]);
}

#[test]
fn a_long_prompt_takes_turns_with_a_short_one() {
    let mut bench = Bench::new(6, 20);
    bench.admit(10, 30).unwrap();
    bench.step();
    bench.admit(20, 1).unwrap();
    assert_eq!([bench.marks(), bench.marks(), bench.marks()], [[10], [20], [10]]);
}

#[test]
fn endless_closed_sentences_starve_no_prompt_and_leave_no_chunk_unanswered() {
    let mut bench = Bench::new(4, 3);
    bench.prepare(&[10, 30]);
    bench.submit(10, &[(0, 4); 50], None);
    bench.admit(20, 1).unwrap();
    bench.submit(30, &[], Some((0, 2)));
    let served: Vec<_> = (0..5).flat_map(|_| bench.marks()).collect();
    assert_eq!(served, [10, 10, 10, 20, 10]);
    assert_eq!(bench.delivered(30), Ok(vec![None]));
}

#[test]
fn newer_text_replaces_a_queued_open_sentence() {
    let mut bench = Bench::new(100, 1);
    bench.prepare(&[10]);
    bench.submit(10, &[], Some((0, 2)));
    bench.submit(10, &[], Some((0, 3)));
    bench.submit(10, &[], None);
    assert_eq!(bench.step(), [(10, 0..9)]);
    assert_eq!(bench.step(), []);
}

#[test]
fn a_step_holds_one_page_of_a_stream() {
    let mut bench = Bench::new(100, 1);
    bench.prepare(&[10]);
    bench.submit(10, &[(0, 4), (4, 4), (0, 2)], Some((2, 2)));
    assert_eq!(bench.step(), [(10, 0..10), (10, 0..14)]);
    assert_eq!(bench.step(), [(10, 0..8), (10, 0..10)]);
}

#[test]
fn removing_a_stream_frees_its_cache_and_its_work() {
    let mut bench = Bench::new(100, 1);
    bench.admit(10, 1).unwrap();
    bench.submit(10, &[(0, 4)], None);
    assert_eq!(bench.admit(20, 1), Err(Error::CacheFull));
    bench.scheduler.remove(bench.inboxes[&10].0);
    assert_eq!(bench.scheduler.take_freed().pop(), Some(0..STREAM_BYTES));
    assert_eq!(bench.step(), []);
    assert_eq!(bench.admit(20, 1), Ok(()));
}

#[test]
fn a_backlog_refuses_newcomers_but_one_long_prompt_is_no_backlog() {
    let mut bench = Bench::new(6, 100);
    bench.admit(10, 100).unwrap();
    for mark in [20, 30, 40] {
        bench.admit(mark, 1).unwrap();
    }
    assert_eq!(bench.admit(50, 1), Err(Error::Backlog));
}

#[test]
fn a_silent_stream_is_evicted_and_rebuilds_its_prompt_and_page() {
    let mut bench = Bench::new(100, 1);
    bench.prepare(&[10]);
    bench.submit(10, &[(0, 3)], None);
    bench.step();
    bench.now += EVICT_AFTER / 2;
    assert_eq!(bench.admit(20, 1), Err(Error::CacheFull));
    bench.now += EVICT_AFTER / 2;
    bench.prepare(&[20]);

    bench.submit(10, &[(3, 2)], None);
    assert_eq!(bench.step(), []);
    bench.now += EVICT_AFTER;
    assert_eq!(bench.admit(30, 1), Err(Error::CacheFull), "the evicted stream comes first");
    assert_eq!(bench.step(), [(10, 0..11), (10, 0..6), (10, 0..9)]);
}

#[test]
fn nobody_is_evicted_in_vain_or_with_work_waiting() {
    let mut bench = Bench::new(100, 2);
    bench.prepare(&[10, 20]);
    bench.submit(20, &[(0, 2)], None);
    bench.now += EVICT_AFTER;
    assert_eq!(bench.admit(30, 2), Err(Error::CacheFull));
    assert!(bench.scheduler.take_freed().is_empty());
}

#[test]
fn a_failed_step_fails_only_its_own_streams() {
    let mut bench = Bench::new(100, 2);
    bench.prepare(&[10, 20]);
    bench.submit(10, &[(0, 2)], None);
    let step = bench.scheduler.plan(bench.now).unwrap();
    let error = Error::Forward("out of memory".into());
    bench.scheduler.complete(step.run(|_| Err(error.clone())), bench.now);
    assert_eq!(bench.delivered(10), Err(error));

    bench.submit(20, &[(0, 2)], None);
    bench.step();
    assert_eq!(bench.delivered(20), Ok(vec![Some(vec![20.0; 2])]));
}

#[test]
fn models_take_turns_and_pairs_need_no_cache() {
    let mut bench = Bench::new(8, 1);
    bench.prepare(&[10]);
    for (model, mark) in [('a', 20), ('b', 30), ('a', 40)] {
        bench.admit_pair(model, mark);
        bench.submit(mark, &[(0, 4); 2], None);
    }
    bench.submit(10, &[(0, 2)], None);
    let steps: Vec<_> = (0..5).map(|_| bench.marks()).collect();
    assert_eq!(steps, [vec![10], vec![20, 40], vec![30, 30], vec![20, 40], vec![]]);
}

#[test]
fn a_draft_of_several_passes_is_finished_or_skipped_whole() {
    let mut bench = Bench::new(4, 1);
    for mark in [10, 20, 30] {
        bench.admit_pair('a', mark);
        bench.submit(mark, &[], [(0, 4); 3]);
    }
    let served: Vec<_> = (0..7).flat_map(|_| bench.marks()).collect();
    assert_eq!(served, [10, 10, 10, 20, 20, 20]);
    assert_eq!(bench.delivered(30), Ok(vec![None; 3]));
}

#[test]
fn stopping_ends_every_stream() {
    let mut bench = Bench::new(100, 2);
    bench.prepare(&[10]);
    bench.scheduler.stop();
    assert!(bench.inboxes[&10].1.is_closed());
    assert_eq!(bench.admit(20, 1), Err(Error::Stopped));
}
