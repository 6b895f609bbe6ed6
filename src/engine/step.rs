//! One turn of the device: what goes through the model, and whom the results are for.

use std::collections::BTreeMap;
use std::time::Duration;

use super::prefix::WindowKey;
use super::work::{Delivery, Error, ModelId, Outcome, StreamId};
use crate::device::{Batch, Segment};
use crate::model::Score;

pub struct Step {
    pub model: ModelId,
    /// None depends on one after it.
    pub items: Vec<Item>,
}

pub struct Item {
    pub stream: StreamId,
    pub output: Output,
    pub segment: Segment,
}

/// What a segment is run for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Output {
    /// The keys and values of a prompt window, which other streams may read too.
    Window(WindowKey),
    /// Those of a block that was scored before its stream was evicted.
    Page,
    /// The scores of the block with this serial.
    Scores(u64),
}

#[derive(Default)]
pub struct StepResult {
    /// One for each stream in the step.
    pub deliveries: BTreeMap<StreamId, Delivery>,
    /// Any scores that were computed over one of these are void.
    pub failed_windows: BTreeMap<WindowKey, Error>,
    pub elapsed: Duration,
}

impl Step {
    /// Runs the step, normally in one call of `score`. The caller fills in the time.
    ///
    /// A batch that fails runs again as two halves, so a stream fails only if a segment that it
    /// needs fails alone. That is sound because a segment writes the same slots each time.
    pub fn run(&self, mut score: impl FnMut(&Batch) -> Result<Vec<Score>, Error>) -> StepResult {
        let deliveries = self.items.iter().map(|item| (item.stream, Ok(Vec::new()))).collect();
        let mut result = StepResult { deliveries, ..StepResult::default() };
        let mut batches = vec![Vec::from_iter(&self.items)];
        while let Some(mut items) = batches.pop() {
            items.retain(|item| {
                matches!(item.output, Output::Window(_)) || result.deliveries[&item.stream].is_ok()
            });
            if items.is_empty() {
                continue;
            }
            match score(&Batch::new(items.iter().map(|item| item.segment.clone()).collect())) {
                Ok(scores) => result.add_scores(scores, &items),
                Err(error) if items.len() == 1 => result.add_failure(items[0], error),
                Err(_) => batches.extend([items.split_off(items.len() / 2), items]),
            }
        }
        result
    }
}

impl StepResult {
    fn add_scores(&mut self, scores: Vec<Score>, items: &[&Item]) {
        let mut scores = scores.into_iter();
        for item in items {
            if let Output::Scores(serial) = item.output
                && let Some(Ok(outcomes)) = self.deliveries.get_mut(&item.stream)
            {
                let own = scores.by_ref().take(item.segment.ids.len()).collect();
                outcomes.push(Outcome { serial, scores: Some(own) });
            }
        }
    }

    fn add_failure(&mut self, item: &Item, error: Error) {
        if let Output::Window(key) = item.output {
            self.failed_windows.insert(key, error.clone());
        }
        self.deliveries.insert(item.stream, Err(error));
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn only_a_stream_with_a_segment_that_fails_alone_is_failed(
            plan in prop::collection::vec((0..5u64, any::<bool>(), prop::bool::weighted(0.1)), 1..30),
            most_segments in 1..40usize,
        ) {
            // Each segment is one token: its index in the plan, which is also its score.
            let item = |(index, &(stream, scored, _)): (u32, _)| Item {
                stream,
                output: if scored { Output::Scores(index.into()) } else { Output::Page },
                segment: Segment { ids: [index].into(), first_position: 0, placement: None, scored, wants_evidence: false },
            };
            let step = Step { model: 0, items: (0..).zip(&plan).map(item).collect() };
            let mut computed: Vec<u32> = Vec::new();
            let result = step.run(|batch| {
                let ids = || batch.segments().iter().map(|segment| segment.ids[0]);
                if ids().len() > most_segments || ids().any(|id| plan[id as usize].2) {
                    return Err(Error::Forward("out of memory".into()));
                }
                assert!(computed.iter().max() < ids().min().as_ref(), "out of order");
                computed.extend(ids());
                Ok(ids().take(batch.scored_tokens()).map(|id| (id as f32).into()).collect())
            });

            for (stream, delivery) in result.deliveries {
                let own = || (0u32..).zip(&plan).filter(|(_, (owner, ..))| *owner == stream);
                prop_assert_eq!(delivery.is_err(), own().any(|(_, (.., fails))| *fails));
                let Ok(outcomes) = delivery else { continue };
                let scored = own().filter(|(_, (_, scored, _))| *scored);
                let expected = scored.map(|(id, _)| (u64::from(id), Some(vec![(id as f32).into()])));
                let actual = outcomes.into_iter().map(|got| (got.serial, got.scores));
                prop_assert!(actual.eq(expected));
            }
        }
    }
}
