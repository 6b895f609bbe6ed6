//! Which token of its prompt each token of an answer attends to, from the keys in the KV cache.

use std::iter::zip;

use tch::{Kind, TchError, Tensor};

use super::{Attended, Score};
use crate::device::{AttentionHead, Batch, Pass, Region, prompt_attention};

/// Fills in the scores of the segments that want it. `queries` are those of the head's layer, in
/// the pass that has just run.
pub fn add_attended(
    scores: &mut [Score],
    batch: &Batch,
    head: AttentionHead,
    queries: &Tensor,
    pass: Pass,
) -> Result<(), TchError> {
    // A head often rests on the tokens that wrap a window, which are no text.
    let unwrapped = |&window: &Region| {
        let [_, keys] = head.narrow(queries, &pass.cached_keys(window, head.layer)?)?;
        keys.f_narrow(0, 1, window.slots as i64 - 2)
    };
    for (rows, segment) in batch.rows().filter(|(_, it)| it.scored && it.wants_evidence) {
        let windows = segment.placement.iter().flat_map(|placement| placement.context.iter());
        let prompt =
            windows.filter(|it| it.slots > 2).map(unwrapped).collect::<Result<Vec<_>, _>>()?;
        if prompt.is_empty() {
            continue;
        }
        let own = queries.f_narrow(1, head.head as i64, 1)?.f_narrow(
            0,
            rows.start as i64,
            rows.len() as i64,
        )?;
        let attention = prompt_attention(&own, &Tensor::f_cat(&prompt, 0)?)?.f_get(0)?;
        let (shares, tokens) = attention.f_softmax(-1, Kind::Float)?.f_max_dim(-1, false)?;
        let (shares, tokens) = (Vec::<f32>::try_from(shares)?, Vec::<i64>::try_from(tokens)?);
        for (score, (share, token)) in zip(&mut scores[rows], zip(shares, tokens)) {
            score.attended = Some(Attended { token: token as usize, share });
        }
    }
    Ok(())
}
