//! The policy, case by case. Windows have 6 tokens, and pages 10.

use std::sync::Arc;

use tokio::sync::mpsc::UnboundedReceiver;

use super::fake::{EVICT_AFTER, Fake, PAIR, POISON, TOKEN_TIME, prefix};
use super::*;
use crate::engine::step::Output;
use crate::engine::work::Delivery;
use crate::engine::{Block, Sharing};

/// With a prompt of one window.
const STREAM_BYTES: usize = 16;

struct Bench {
    fake: Fake,
    inboxes: BTreeMap<StreamId, UnboundedReceiver<Delivery>>,
}

impl Bench {
    fn new(step_tokens: usize, cache_streams: usize) -> Self {
        Self {
            fake: Fake::new(step_tokens, cache_streams * STREAM_BYTES),
            inboxes: BTreeMap::new(),
        }
    }

    /// A prompt that shares nothing.
    fn admit(&mut self, id: StreamId, windows: usize) -> Result<(), Error> {
        self.admit_as(id, 0, &vec![7; windows], Sharing::Private, Role::Whole)
    }

    /// Each of `marks` is one window.
    fn admit_shared(&mut self, id: StreamId, marks: &[u32]) -> Result<(), Error> {
        self.admit_as(id, 0, marks, Sharing::Salted(""), Role::Whole)
    }

    fn admit_as(
        &mut self,
        id: StreamId,
        model: ModelId,
        marks: &[u32],
        sharing: Sharing,
        role: Role,
    ) -> Result<(), Error> {
        let ids: Vec<_> = marks.iter().flat_map(|&mark| [mark; 4]).collect();
        let inbox = self.fake.admit(id, model, prefix(model, &ids, sharing).into(), role)?;
        self.inboxes.insert(id, inbox);
        Ok(())
    }

    /// Admits streams, and encodes their prompts.
    fn prepare(&mut self, ids: &[StreamId]) {
        for &id in ids {
            self.admit(id, 1).unwrap();
            self.step();
        }
    }

    /// Blocks are `(slot, tokens)`.
    fn submit(&mut self, id: StreamId, closed: &[(usize, usize)], open: &[(usize, usize)]) {
        let blocks = |all: &[(usize, usize)]| {
            all.iter()
                .map(|&(slot, tokens)| Block { serial: 0, slot, ids: vec![9; tokens].into() })
                .collect()
        };
        self.fake.scheduler.submit(
            id,
            Work { closed: blocks(closed), open: blocks(open) },
            self.fake.now,
        );
    }

    /// Runs a step. Gives each segment's stream, and how many keys it sees.
    fn step(&mut self) -> Vec<(StreamId, usize)> {
        self.fake.dispatch();
        let items = self.fake.finish(|| false).into_iter().flat_map(|step| step.items);
        items
            .map(|item| (item.stream, item.segment.visible().map(|(_, seen)| seen).sum()))
            .collect()
    }

    /// The stream of each segment of the next steps.
    fn streams(&mut self, steps: usize) -> Vec<StreamId> {
        (0..steps).flat_map(|_| self.step()).map(|(id, _)| id).collect()
    }

    /// The mark of each window that is encoded until nothing waits.
    fn encoded(&mut self) -> Vec<u32> {
        let mut marks = Vec::new();
        while self.fake.dispatch() {
            let items = self.fake.finish(|| false).unwrap().items;
            let windows = items.iter().filter(|item| matches!(item.output, Output::Window(_)));
            marks.extend(windows.map(|item| item.segment.ids[1]));
        }
        marks
    }

    /// The windows that a whole call encodes.
    fn call(&mut self, marks: &[u32]) -> Vec<u32> {
        self.admit_shared(99, marks).unwrap();
        let encoded = self.encoded();
        self.fake.scheduler.remove(99);
        encoded
    }

    /// Whether each outcome of the next delivery has scores.
    fn delivered(&mut self, id: StreamId) -> Result<Vec<bool>, Error> {
        let outcomes = self.inboxes.get_mut(&id).unwrap().try_recv().unwrap()?;
        Ok(outcomes.into_iter().map(|outcome| outcome.scores.is_some()).collect())
    }
}

#[test]
fn a_prompt_and_its_answer_share_a_step_with_other_streams() {
    let mut bench = Bench::new(100, 2);
    bench.admit(1, 1).unwrap();
    bench.admit(2, 1).unwrap();
    bench.submit(1, &[(0, 2)], &[(2, 3)]);
    bench.submit(2, &[(0, 3)], &[]);
    assert_eq!(bench.step(), [(1, 6), (1, 8), (2, 6), (2, 9), (1, 11)]);
    assert_eq!((bench.delivered(1), bench.delivered(2)), (Ok(vec![true; 2]), Ok(vec![true])));
}

#[test]
fn closed_sentences_go_before_prompts_and_prompts_before_open_sentences() {
    let mut bench = Bench::new(6, 3);
    bench.prepare(&[1, 3]);
    bench.submit(1, &[], &[(0, 4)]);
    bench.admit(2, 1).unwrap();
    bench.submit(3, &[(0, 4)], &[]);
    assert_eq!(bench.streams(3), [3, 2, 1]);
}

#[test]
fn a_short_prompt_passes_a_long_one_and_equal_ones_go_in_order() {
    let mut bench = Bench::new(6, 30);
    bench.admit(1, 30).unwrap();
    bench.step();
    bench.admit(2, 1).unwrap();
    assert_eq!(bench.streams(2), [2, 1]);

    let mut bench = Bench::new(6, 30);
    (1..=2).for_each(|id| bench.admit(id, 3).unwrap());
    assert_eq!(bench.streams(6), [1, 1, 1, 2, 2, 2]);
}

#[test]
fn endless_short_prompts_starve_no_long_one() {
    let mut bench = Bench::new(6, 100);
    bench.admit(1, 8).unwrap();
    let served = (2..40).flat_map(|id| {
        bench.admit(id, 1).unwrap();
        bench.streams(1)
    });
    assert_eq!(served.filter(|&id| id == 1).count(), 8);
}

#[test]
fn endless_closed_sentences_starve_no_prompt_and_leave_no_chunk_unanswered() {
    let mut bench = Bench::new(4, 3);
    bench.prepare(&[1, 3]);
    bench.submit(1, &[(0, 4); 50], &[]);
    bench.admit(2, 1).unwrap();
    bench.submit(3, &[], &[(0, 2)]);
    assert_eq!(bench.streams(5), [1, 1, 2, 1, 1]);
    assert_eq!(bench.delivered(3), Ok(vec![false]));
}

#[test]
fn newer_text_replaces_a_queued_open_sentence() {
    let mut bench = Bench::new(100, 1);
    bench.prepare(&[1]);
    bench.submit(1, &[], &[(0, 2)]);
    bench.submit(1, &[], &[(0, 3)]);
    bench.submit(1, &[], &[]);
    assert_eq!([bench.step(), bench.step()], [vec![(1, 9)], vec![]]);
}

#[test]
fn a_step_holds_one_page_of_a_stream() {
    let mut bench = Bench::new(100, 1);
    bench.prepare(&[1]);
    bench.submit(1, &[(0, 4), (4, 4), (0, 2)], &[(2, 2)]);
    assert_eq!([bench.step(), bench.step()], [[(1, 10), (1, 14)], [(1, 8), (1, 10)]]);
}

#[test]
fn a_full_step_is_assembled_just_before_the_running_one_ends() {
    let mut bench = Bench::new(6, 10);
    bench.admit(1, 2).unwrap();
    assert!(bench.fake.dispatch() && !bench.fake.dispatch());
    let due = bench.fake.scheduler.wake_at().unwrap();
    assert!(bench.fake.now + 4 * TOKEN_TIME < due && due < bench.fake.now + 6 * TOKEN_TIME);
    bench.fake.now = due;
    assert!(bench.fake.dispatch());

    bench.fake.finish(|| false);
    bench.submit(1, &[(0, 2)], &[]);
    bench.fake.now += EVICT_AFTER;
    assert!(!bench.fake.dispatch(), "a step that is not full could still grow");
}

#[test]
fn streams_that_want_a_window_at_once_encode_it_once_and_count_it_once() {
    let mut bench = Bench::new(6, 100);
    (0..50).for_each(|id| bench.admit_shared(id, &[10, 11, 10]).unwrap());
    assert_eq!(bench.fake.scheduler.expected_wait(), 12 * TOKEN_TIME);
    bench.fake.scheduler.remove(0);
    assert_eq!(bench.encoded(), [10, 11]);
}

#[test]
fn a_window_is_a_hit_wherever_it_stands_but_only_for_its_salt_and_model() {
    let mut bench = Bench::new(100, 100);
    assert_eq!([bench.call(&[10, 11]), bench.call(&[12, 11, 10])], [vec![10, 11], vec![12]]);
    for (id, model, sharing) in [
        (1, 0, Sharing::Salted("a")),
        (2, 1, Sharing::Salted("")),
        (3, 0, Sharing::Private),
        (4, 0, Sharing::Private),
    ] {
        bench.admit_as(id, model, &[10], sharing, Role::Whole).unwrap();
        assert_eq!(bench.encoded(), [10]);
    }
}

#[test]
fn the_least_recently_used_window_is_evicted_first() {
    // Room for a page and three windows.
    let mut bench = Bench::new(100, 2);
    for mark in [10, 11, 12, 10, 13] {
        bench.call(&[mark]);
    }
    assert_eq!(bench.fake.scheduler.cache().stored_bytes(), 18);
    assert_eq!([10, 12, 13, 11].map(|mark| bench.call(&[mark]).len()), [0, 0, 0, 1]);
}

#[test]
fn windows_that_nobody_reads_never_keep_a_long_prompt_out() {
    let (mut bench, mut rng) = (Bench::new(100, 100), fastrand::Rng::with_seed(0));
    bench.prepare(&[1]);
    // Windows of all sizes, used in an order that is not that of their places.
    for _ in 0..2000 {
        let mark = rng.u32(..400);
        let short = prefix(0, &vec![mark; 1 + mark as usize % 4], Sharing::Salted(""));
        bench.fake.admit(2, 0, short.into(), Role::Prompt).unwrap();
        bench.encoded();
        bench.fake.scheduler.remove(2);
    }
    assert_eq!(bench.admit(3, 262), Ok(()));
}

#[test]
fn a_window_that_fails_is_not_stored_and_fails_only_its_readers() {
    let mut bench = Bench::new(100, 10);
    for (id, marks) in [(1, [POISON, 10]), (2, [10, POISON]), (3, [10, 11])] {
        bench.admit_shared(id, &marks).unwrap();
        bench.submit(id, &[(0, 2)], &[]);
    }
    bench.step();
    assert_eq!([1, 2, 3].map(|id| bench.delivered(id).is_ok()), [false, false, true]);
    assert_eq!(bench.call(&[10, POISON]), [POISON]);
}

#[test]
fn answers_share_their_prompt_even_without_prefix_caching_and_are_never_refused() {
    let mut bench = Bench::new(100, 1);
    let prompt = Arc::new(prefix(0, &[7; 4], Sharing::Private));
    bench.fake.admit(1, 0, Arc::clone(&prompt), Role::Prompt).unwrap();
    assert_eq!(bench.encoded(), [7]);
    for id in [2, 3] {
        bench.fake.admit(id, 0, Arc::clone(&prompt), Role::Attached(1)).unwrap();
        bench.submit(id, &[(0, 2)], &[]);
    }
    assert_eq!(bench.step(), [(2, 8)], "there is room for one page");
    bench.fake.scheduler.remove(2);
    bench.fake.now = bench.fake.scheduler.wake_at().unwrap();
    assert_eq!(bench.step(), [(3, 8)]);
}

#[test]
fn removing_a_stream_frees_its_cache_and_its_work() {
    let mut bench = Bench::new(100, 1);
    bench.admit(1, 1).unwrap();
    bench.submit(1, &[(0, 4)], &[]);
    assert_eq!(bench.admit(2, 1), Err(Error::CacheFull));
    bench.fake.scheduler.remove(1);
    assert_eq!(bench.fake.scheduler.take_freed().pop(), Some(0..STREAM_BYTES));
    assert_eq!((bench.step(), bench.admit(2, 1)), (vec![], Ok(())));
}

#[test]
fn a_long_wait_refuses_newcomers_but_one_long_prompt_is_none() {
    let mut bench = Bench::new(6, 1000);
    bench.admit(0, 1000).unwrap();
    // It counts for 1 of the 4 seconds, and each of these for 0.6.
    (1..=5).for_each(|id| bench.admit(id, 10).unwrap());
    assert_eq!(bench.admit(6, 1), Err(Error::Overloaded));
    bench.streams(5);
    assert_eq!(bench.admit(6, 1), Ok(()));
}

#[test]
fn so_does_a_backlog_of_steps() {
    let mut bench = Bench::new(6, 100);
    bench.fake.scheduler.policy.max_backlog_steps = 3;
    [(1, 100), (2, 1), (3, 1)]
        .into_iter()
        .for_each(|(id, windows)| bench.admit(id, windows).unwrap());
    assert_eq!(bench.admit(4, 1), Err(Error::Overloaded));
}

#[test]
fn a_silent_stream_is_evicted_and_rebuilds_its_prompt_and_page() {
    let mut bench = Bench::new(100, 1);
    bench.prepare(&[1]);
    bench.submit(1, &[(0, 3)], &[]);
    bench.step();
    bench.fake.now += EVICT_AFTER / 2;
    assert_eq!(bench.admit(2, 1), Err(Error::CacheFull));
    bench.fake.now += EVICT_AFTER / 2;
    bench.prepare(&[2]);

    bench.submit(1, &[(3, 2)], &[]);
    assert_eq!(bench.step(), []);
    bench.fake.now += EVICT_AFTER;
    assert_eq!(bench.step(), [(1, 6), (1, 9), (1, 11)]);
}

#[test]
fn a_stream_that_waits_for_room_blocks_no_newcomer_and_preempts_them_in_the_end() {
    let mut bench = Bench::new(100, 2);
    bench.admit(1, 3).unwrap();
    bench.step();
    bench.fake.now += EVICT_AFTER;
    bench.prepare(&[2]);
    bench.submit(1, &[(0, 2)], &[]);
    assert_eq!(bench.admit(3, 1), Ok(()));

    let mut served = Vec::new();
    for _ in 0..=10 {
        (2..=3).for_each(|id| bench.submit(id, &[(0, 2)], &[]));
        served.push(bench.streams(1).contains(&1));
        bench.fake.now += EVICT_AFTER / 10;
    }
    assert_eq!(served.iter().position(|&is_served| is_served), Some(10));
}

#[test]
fn nobody_is_evicted_in_vain_or_for_a_newcomer_with_work_waiting() {
    let mut bench = Bench::new(100, 2);
    bench.prepare(&[1, 2]);
    bench.submit(2, &[(0, 2)], &[]);
    bench.fake.now += EVICT_AFTER;
    assert_eq!(bench.admit(3, 2), Err(Error::CacheFull));
    assert_eq!(bench.fake.scheduler.cache().used_bytes(), 2 * STREAM_BYTES);
}

#[test]
fn models_take_turns_and_pairs_need_no_cache() {
    let mut bench = Bench::new(8, 1);
    bench.prepare(&[1]);
    for (id, model) in [(2, PAIR), (3, PAIR + 1), (4, PAIR)] {
        bench.admit_as(id, model, &[], Sharing::Private, Role::Whole).unwrap();
        bench.submit(id, &[(0, 4); 2], &[]);
    }
    bench.submit(1, &[(0, 2)], &[]);
    let steps = [(); 5].map(|()| bench.streams(1));
    assert_eq!(steps, [vec![2, 4], vec![3, 3], vec![1], vec![2, 4], vec![]]);
}

#[test]
fn a_draft_of_several_passes_is_finished_or_skipped_whole() {
    let mut bench = Bench::new(4, 1);
    for id in 1..=3 {
        bench.admit_as(id, PAIR, &[], Sharing::Private, Role::Whole).unwrap();
        bench.submit(id, &[], &[(0, 4); 3]);
    }
    assert_eq!(bench.streams(7), [1, 1, 1, 2, 2, 2]);
    assert_eq!(bench.delivered(3), Ok(vec![false; 3]));
}

#[test]
fn stopping_ends_every_stream() {
    let mut bench = Bench::new(100, 2);
    bench.prepare(&[1]);
    bench.fake.scheduler.stop();
    assert!(bench.inboxes[&1].is_closed());
    assert_eq!(bench.admit(2, 1), Err(Error::Stopped));
}

#[test]
fn a_shadow_runs_last_and_in_steps_of_its_own() {
    for shadow_model in [0, 1] {
        let mut bench = Bench::new(100, 4);
        bench.prepare(&[2]);
        bench.admit_as(1, shadow_model, &[7], Sharing::Private, Role::Shadow).unwrap();
        bench.submit(1, &[(0, 2)], &[]);
        assert_eq!(bench.fake.scheduler.expected_wait(), Duration::ZERO);
        for _ in 0..5 {
            bench.submit(2, &[], &[(0, 3)]);
            assert_eq!(bench.streams(1), [2]);
        }
        assert_eq!(bench.streams(1), [1, 1]);
    }
}

#[test]
fn a_shadow_takes_no_streams_cache_and_gives_up_its_own_at_once() {
    let mut bench = Bench::new(100, 2);
    let shadow =
        |bench: &mut Bench, id| bench.admit_as(id, 0, &[7], Sharing::Private, Role::Shadow);
    bench.prepare(&[1]);
    shadow(&mut bench, 2).unwrap();
    bench.admit(3, 1).unwrap();
    assert_eq!(bench.delivered(2), Err(Error::CacheFull));
    bench.fake.now += EVICT_AFTER;
    assert_eq!(shadow(&mut bench, 4), Err(Error::CacheFull));
}
