//! One turn of the device: what goes through the model, and whom the results are for.

use std::collections::BTreeMap;

use super::scheduler::StreamId;
use super::work::Delivery;
use super::{Error, Outcome};
use crate::device::{Batch, Segment};

pub struct Step<M> {
    pub model: M,
    /// None depends on one after it.
    pub pieces: Vec<Piece>,
}

pub struct Piece {
    pub stream: StreamId,
    /// `None` for a segment that only fills the cache.
    pub serial: Option<u64>,
    pub segment: Segment,
}

impl<M> Step<M> {
    /// Gives a delivery for each stream in the step, normally from one call of `score`.
    ///
    /// A batch that fails runs again as two halves, so a stream fails only if a segment of its own
    /// fails alone. That is sound because a segment writes the same slots each time.
    pub fn run(
        &self,
        mut score: impl FnMut(&Batch) -> Result<Vec<f32>, Error>,
    ) -> BTreeMap<StreamId, Delivery> {
        let mut deliveries: BTreeMap<StreamId, Delivery> =
            self.pieces.iter().map(|piece| (piece.stream, Ok(Vec::new()))).collect();
        let mut batches = vec![Vec::from_iter(&self.pieces)];
        while let Some(mut pieces) = batches.pop() {
            pieces.retain(|piece| deliveries[&piece.stream].is_ok());
            if pieces.is_empty() {
                continue;
            }
            match score(&Batch::new(pieces.iter().map(|piece| piece.segment.clone()).collect())) {
                Ok(scores) => hand_out(scores, &pieces, &mut deliveries),
                Err(error) if pieces.len() == 1 => {
                    deliveries.insert(pieces[0].stream, Err(error));
                }
                Err(_) => batches.extend([pieces.split_off(pieces.len() / 2), pieces]),
            }
        }
        deliveries
    }
}

fn hand_out(scores: Vec<f32>, pieces: &[&Piece], deliveries: &mut BTreeMap<StreamId, Delivery>) {
    let mut scores = scores.into_iter();
    for piece in pieces {
        if let Some(serial) = piece.serial
            && let Some(Ok(outcomes)) = deliveries.get_mut(&piece.stream)
        {
            let probabilities = scores.by_ref().take(piece.segment.ids.len()).collect();
            outcomes.push(Outcome { serial, probabilities: Some(probabilities) });
        }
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
            let piece = |(index, &(stream, scored, _)): (u32, _)| Piece {
                stream,
                serial: bool::then_some(scored, index.into()),
                segment: Segment { ids: vec![index], first_position: 0, slots: None, scored },
            };
            let step = Step { model: (), pieces: (0..).zip(&plan).map(piece).collect() };
            let mut computed: Vec<u32> = Vec::new();
            let deliveries = step.run(|batch| {
                let ids = || batch.segments().iter().map(|segment| segment.ids[0]);
                if ids().len() > most_segments || ids().any(|id| plan[id as usize].2) {
                    return Err(Error::Forward("out of memory".into()));
                }
                assert!(computed.iter().max() < ids().min().as_ref(), "out of order");
                computed.extend(ids());
                Ok(ids().take(batch.scored_tokens()).map(|id| id as f32).collect())
            });

            for (stream, delivery) in deliveries {
                let own = || (0u32..).zip(&plan).filter(|(_, (owner, ..))| *owner == stream);
                prop_assert_eq!(delivery.is_err(), own().any(|(_, (.., fails))| *fails));
                let Ok(outcomes) = delivery else { continue };
                let scored = own().filter(|(_, (_, scored, _))| *scored);
                let expected = scored.map(|(id, _)| (u64::from(id), Some(vec![id as f32])));
                let actual = outcomes.into_iter().map(|got| (got.serial, got.probabilities));
                prop_assert!(actual.eq(expected));
            }
        }
    }
}
