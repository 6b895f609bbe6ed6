//! Seeded random traffic: arrivals, cancellations, evictions, swaps and failures.

use std::sync::Arc;

use fastrand::Rng;
use tokio::sync::mpsc::UnboundedReceiver;

use super::fake::{EVICT_AFTER, Fake, PAIR, POISON, expected_score, prefix};
use super::*;
use crate::engine::step::{Output, StepResult};
use crate::engine::work::Delivery;
use crate::engine::{Block, Outcome, Prefix, Sharing};
use crate::text::{IncrementalLayout, Pager};

const TICK: Duration = Duration::from_millis(250);
const BUSY_TICKS: usize = 1200;
/// A block may wait for room, then for every older stream, but not for the arrivals to end.
const MAX_WAIT_TICKS: usize = 600;

struct Client {
    model: ModelId,
    prefix: Arc<Prefix>,
    inbox: UnboundedReceiver<Delivery>,
    /// `None` for a prompt that answers are attached to.
    pager: Option<Pager>,
    page: Vec<Block>,
    sentences_left: usize,
    silent_until: Instant,
    next_serial: u64,
    awaited: VecDeque<Awaited>,
    may_fail: bool,
}

struct Awaited {
    serial: u64,
    score: f32,
    /// `None` for a draft, which may be replaced.
    closed_at: Option<usize>,
}

#[derive(Debug, Default)]
struct Tally {
    settled: usize,
    skipped: usize,
    refused: usize,
    failed: usize,
    rebuilt: usize,
    looked_ahead: usize,
    hit_tokens: usize,
}

struct Simulation<'a> {
    fake: Fake,
    rng: Rng,
    clients: BTreeMap<StreamId, Client>,
    next_id: StreamId,
    /// The model that new incremental streams get, and those that it has replaced.
    model: ModelId,
    retired: Vec<ModelId>,
    has_faults: bool,
    tick: usize,
    tally: &'a mut Tally,
}

impl Simulation<'_> {
    fn arrive(&mut self) {
        let rng = &mut self.rng;
        let held = self.clients.iter().filter(|(_, client)| client.pager.is_none());
        let (model, prefix, role) = match rng
            .choice(Vec::from_iter(held))
            .filter(|_| rng.u8(..4) == 0)
        {
            Some((&id, prompt)) => (prompt.model, Arc::clone(&prompt.prefix), Role::Attached(id)),
            None => {
                // Few enough kinds of window that prompts share some, and even repeat their own.
                let ids = (0..rng.usize(..7))
                    .flat_map(|_| [if rng.u8(..60) == 0 { POISON } else { rng.u32(10..16) }; 4]);
                let ids: Vec<_> = ids.collect();
                let sharing = [
                    Sharing::Private,
                    Sharing::Salted("a"),
                    Sharing::Salted(""),
                    Sharing::Salted(""),
                ];
                let model = [self.model, self.model, self.model, 0, PAIR][rng.usize(..5)];
                let role = if rng.u8(..6) == 0 { Role::Prompt } else { Role::Whole };
                (model, prefix(model, &ids, sharing[rng.usize(..4)]).into(), role)
            }
        };
        self.next_id += 1;
        let hit_tokens = prefix.tokens() - self.fake.scheduler.cache.missing_tokens(&prefix);
        let Ok(inbox) = self.fake.admit(self.next_id, model, Arc::clone(&prefix), role) else {
            assert!(!matches!(role, Role::Attached(_)));
            return self.tally.refused += 1;
        };
        self.tally.hit_tokens += hit_tokens;
        let client = Client {
            may_fail: self.has_faults || prefix.windows.iter().any(|it| it.ids.contains(&POISON)),
            model,
            prefix,
            inbox,
            pager: (role != Role::Prompt).then(|| Pager::new(IncrementalLayout::SMALL)),
            page: Vec::new(),
            sentences_left: rng.usize(1..12),
            silent_until: self.fake.now,
            next_serial: 0,
            awaited: VecDeque::new(),
        };
        self.clients.insert(self.next_id, client);
    }

    /// Lets each client read, and perhaps write, fall silent or leave.
    fn converse(&mut self) {
        let Self { fake, rng, tally, tick, .. } = self;
        self.clients.retain(|&id, client| {
            let has_failed = client.read(tally).is_err();
            let oldest = client.awaited.iter().find_map(|it| it.closed_at);
            assert!(oldest.is_none_or(|since| *tick - since < MAX_WAIT_TICKS), "{id} starves");
            let is_done = client.sentences_left == 0 && client.awaited.is_empty();
            if has_failed || is_done || rng.u16(..400) == 0 {
                fake.scheduler.remove(id);
                return false;
            }
            if client.sentences_left > 0 && fake.now >= client.silent_until && rng.u8(..3) == 0 {
                if rng.u8(..12) == 0 {
                    client.silent_until = fake.now + 2 * EVICT_AFTER;
                }
                fake.scheduler.submit(id, client.write(rng, *tick), fake.now);
            }
            true
        });
    }

    fn swap(&mut self) {
        self.retired.push(mem::replace(&mut self.model, self.next_id % (PAIR - 2) + 2));
        self.retired.retain(|&model| model != self.model);
        if !self.fake.scheduler.models.contains_key(&self.model) {
            self.fake.scheduler.add_model(self.model, fake::TOKEN_TIME);
        }
    }

    fn run_tick(&mut self) {
        if self.tick < BUSY_TICKS {
            (0..self.rng.usize(..2)).for_each(|_| self.arrive());
            if self.rng.u8(..100) == 0 {
                self.swap();
            }
        }
        self.converse();
        let is_unused = |model: &mut ModelId| self.clients.values().all(|it| it.model != *model);
        self.retired
            .extract_if(.., is_unused)
            .for_each(|model| self.fake.scheduler.remove_model(model));

        let is_busy = !self.fake.queued.is_empty();
        self.tally.looked_ahead += usize::from(self.fake.dispatch() && is_busy);
        // A step takes a tick or more, so clients act while it runs.
        if self.rng.u8(..4) > 0 {
            let step = self.fake.finish(|| self.has_faults && self.rng.u8(..20) == 0);
            let items = step.iter().flat_map(|step| &step.items);
            self.tally.rebuilt += items.filter(|item| item.output == Output::Page).count();
        }
        self.tick += 1;
        self.fake.now += TICK;
    }
}

impl Client {
    fn write(&mut self, rng: &mut Rng, tick: usize) -> Work {
        let mut work = Work::default();
        let closed = rng.usize(..3).min(self.sentences_left);
        self.sentences_left -= closed;
        let Some(pager) = &mut self.pager else { return work };
        let drafts = usize::from(self.sentences_left > 0 && rng.bool());
        for is_closed in (0..closed + drafts).map(|index| index < closed) {
            let ids: Arc<[u32]> = (0..rng.usize(1..=4)).map(|_| rng.u32(20..99)).collect();
            let slot = match is_closed {
                _ if self.model >= PAIR => 0,
                true => pager.place(ids.len()),
                false => pager.next_slot(),
            };
            let block = Block { serial: self.next_serial, slot, ids };
            let score = expected_score(self.model, &self.prefix, &self.page, &block);
            self.awaited.push_back(Awaited {
                serial: block.serial,
                score,
                closed_at: is_closed.then_some(tick),
            });
            self.next_serial += 1;
            if is_closed {
                self.page.retain(|earlier| earlier.slot < slot);
                self.page.push(block.clone());
            }
            if is_closed { work.closed.push(block) } else { work.open.push(block) }
        }
        work
    }

    /// Each outcome must be for the next block that was not replaced, and have its right score.
    fn read(&mut self, tally: &mut Tally) -> Result<(), Error> {
        while let Ok(delivery) = self.inbox.try_recv() {
            let outcomes = delivery.inspect_err(|_| {
                assert!(self.may_fail, "a stream failed for another's fault");
                tally.failed += 1;
            })?;
            for Outcome { serial, scores } in outcomes {
                while self
                    .awaited
                    .pop_front_if(|it| it.serial < serial && it.closed_at.is_none())
                    .is_some()
                {}
                let awaited = self.awaited.pop_front().expect("a block was scored twice");
                assert_eq!(awaited.serial, serial, "a block was lost, or scored twice");
                match scores {
                    Some(scores) => {
                        assert!(
                            scores.iter().all(|it| it.probability == awaited.score),
                            "a wrong score"
                        )
                    }
                    None => {
                        assert!(awaited.closed_at.is_none(), "a closed sentence was skipped");
                        tally.skipped += 1;
                    }
                }
                tally.settled += usize::from(awaited.closed_at.is_some());
            }
        }
        Ok(())
    }
}

#[test]
fn under_random_traffic_nothing_starves_leaks_or_is_scored_wrongly_or_twice() {
    let mut tally = Tally::default();
    for seed in 0..60 {
        let mut rng = Rng::with_seed(seed);
        // The smallest cache has room for just one of the longest prompts.
        let fake = Fake::new(rng.usize(4..40), [92, 150, 300, 1000][seed as usize % 4]);
        let (clients, retired, has_faults) = (BTreeMap::new(), Vec::new(), seed % 3 == 0);
        let tally = &mut tally;
        let mut run = Simulation {
            fake,
            rng,
            clients,
            next_id: 0,
            model: 1,
            retired,
            has_faults,
            tick: 0,
            tally,
        };
        while run.tick < BUSY_TICKS || !run.clients.is_empty() || !run.fake.queued.is_empty() {
            run.run_tick();
            assert!(run.tick < 3 * BUSY_TICKS, "seed {seed} does not end");
        }
        run.fake.assert_empty();
    }
    let Tally { settled, skipped, refused, failed, rebuilt, looked_ahead, hit_tokens } = tally;
    let counts = [settled, skipped, refused, failed, rebuilt, looked_ahead, hit_tokens];
    assert!(counts.iter().all(|&count| count > 100), "too little happened: {tally:?}");
}

/// Each step takes an update from 64 random streams. Meanwhile 4 streams end and 4 begin.
fn time_per_step(streams: u64) -> Duration {
    const STEPS: u32 = 5000;
    let (mut fake, mut rng) = (Fake::new(512, 1 << 20), Rng::with_seed(0));
    let (mut open, mut spent, mut next_id) = (VecDeque::new(), Duration::ZERO, 0);
    for step in 0..streams as u32 / 4 + STEPS {
        let prompt =
            |rng: &mut Rng| Vec::from_iter([7; 4].into_iter().chain((0..8).map(|_| rng.u32(..))));
        let prefixes =
            [(); 4].map(|()| Arc::new(prefix(0, &prompt(&mut rng), Sharing::Salted(""))));
        let began = Instant::now();
        for prefix in prefixes {
            open.push_back((next_id, fake.admit(next_id, 0, prefix, Role::Whole).unwrap()));
            next_id += 1;
        }
        while open.len() as u64 > streams {
            fake.scheduler.remove(open.pop_front().unwrap().0);
        }
        for _ in 0..64 {
            let closed = vec![Block { serial: 0, slot: 1, ids: [9; 4].into() }];
            fake.scheduler.submit(
                open[rng.usize(..open.len())].0,
                Work { closed, open: Vec::new() },
                fake.now,
            );
        }
        let items = fake.scheduler.next_step(fake.now).unwrap().items;
        let deliveries = items.iter().map(|item| (item.stream, Ok(Vec::new()))).collect();
        fake.scheduler.complete(StepResult { deliveries, ..StepResult::default() }, fake.now);
        spent += if step >= streams as u32 / 4 { began.elapsed() } else { Duration::ZERO };
        fake.now += Duration::from_millis(1);
    }
    spent / STEPS
}

#[test]
#[ignore = "a benchmark: run it with --release --nocapture"]
fn the_time_of_a_step_at_400_and_at_4000_open_streams() {
    let [few, many] =
        [400, 4000].map(|streams| (0..5).map(|_| time_per_step(streams)).min().unwrap());
    println!("{few:.1?} and {many:.1?} a step: {:.2} times", many.div_duration_f64(few));
}
