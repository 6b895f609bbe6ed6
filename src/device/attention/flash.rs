//! Attention by one variable-length flash call a layer.
//!
//! That operator takes one range of keys for each sequence of queries, and has no block table. So a
//! segment that sees several ranges becomes one sequence for each, and their outputs are merged by
//! log-sum-exp. A local layer sees only a few keys, which are gathered into one range instead.

use std::ops::Range;

use tch::{Kind, TchError, Tensor};

use super::{Attention, CachedKeys, all_keys_and_values};
use crate::device::shim::{self, Varlen};
use crate::device::upload::{Section, Upload, Uploaded};
use crate::device::{Batch, CacheShape};

/// A bucket has room for this many repeated queries, or gathered keys, for each of its tokens.
const ROWS_PER_TOKEN: usize = 8;
/// Any upper bound on a range's length will do, so a bucket passes one that no prompt reaches.
const BUCKET_MAX_KEYS: usize = 1 << 24;

/// Where a batch's arrays stand in its upload.
#[derive(Debug, PartialEq, Eq)]
pub struct FlashPlan {
    global: Sequences,
    /// The token of each query in `global`, if queries are repeated.
    owners: Option<Section>,
    /// For local layers over the cache: their sequences, and the slots that those gather.
    local: Option<(Sequences, Section)>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
struct Sequences {
    query_starts: Section,
    key_starts: Section,
    key_counts: Section,
    max_queries: usize,
    max_keys: usize,
    /// How many sequences, and how many queries, belong to scored segments. They come first.
    scored: (usize, usize),
}

struct Sequence {
    queries: usize,
    keys: Range<usize>,
    scored: bool,
}

impl FlashPlan {
    /// With a `bucket`, pads every array to a size that depends only on that number of tokens, or
    /// gives `None` if one is too long.
    pub fn new(
        batch: &Batch,
        cache: Option<CacheShape>,
        reach: Option<usize>,
        bucket: Option<usize>,
        upload: &mut Upload,
    ) -> Option<Self> {
        let (mut global, mut owners) = (Vec::new(), Vec::new());
        let (mut local, mut gathered) = (Vec::new(), Vec::new());
        for (rows, segment) in batch.rows() {
            let sequence = |keys| Sequence { queries: rows.len(), keys, scored: segment.scored };
            let ranges = cache.map_or_else(|| vec![rows.clone()], |it| it.visible_slots(segment));
            if let (Some(reach), Some(_)) = (reach, cache) {
                let (start, slots) = (gathered.len(), ranges.iter().cloned().flatten());
                gathered.extend(slots.rev().take(rows.len() + reach));
                gathered[start..].reverse();
                local.push(sequence(start..gathered.len()));
            }
            owners.extend(ranges.iter().flat_map(|_| rows.clone()));
            global.extend(ranges.into_iter().map(sequence));
        }

        let repeats = cache.is_some() && (bucket.is_some() || owners.len() > batch.tokens());
        if let Some(tokens) = bucket.filter(|_| cache.is_some()) {
            pad(&mut owners, ROWS_PER_TOKEN * tokens, tokens - 1)?;
            pad(&mut gathered, ROWS_PER_TOKEN * tokens, 0)?;
        }
        let local = match reach.and(cache) {
            Some(_) => Some((Sequences::new(&local, bucket, upload)?, upload.push(&gathered))),
            None => None,
        };
        let global = Sequences::new(&global, bucket, upload)?;
        Some(Self { global, owners: repeats.then(|| upload.push(&owners)), local })
    }
}

fn pad(numbers: &mut Vec<usize>, length: usize, filler: usize) -> Option<()> {
    (numbers.len() <= length).then(|| numbers.resize(length, filler))
}

impl Sequences {
    fn new(sequences: &[Sequence], bucket: Option<usize>, upload: &mut Upload) -> Option<Self> {
        let mut query_starts = vec![0];
        for sequence in sequences {
            query_starts.push(query_starts[query_starts.len() - 1] + sequence.queries);
        }
        let mut key_starts: Vec<_> = sequences.iter().map(|it| it.keys.start).collect();
        let mut key_counts: Vec<_> = sequences.iter().map(|it| it.keys.len()).collect();
        // Padding is sequences without queries, which the kernel skips.
        let count = bucket.map_or(sequences.len(), |tokens| 16 + tokens / 4);
        let queries = query_starts[sequences.len()];
        pad(&mut query_starts, count + 1, queries)?;
        pad(&mut key_starts, count + 1, 0)?;
        pad(&mut key_counts, count, 1)?;

        let max_keys = key_counts.iter().copied().max().unwrap_or(0);
        // A maximum of 1 would take the kernel's path for decoding, which lays its results out
        // differently.
        let max_queries = sequences.iter().map(|it| it.queries).fold(2, usize::max);
        let scored = bucket.map_or_else(|| sequences.partition_point(|it| it.scored), |_| count);
        (bucket.is_none() || max_keys <= BUCKET_MAX_KEYS).then(|| Self {
            scored: (scored, bucket.map_or(query_starts[scored], |it| ROWS_PER_TOKEN * it)),
            query_starts: upload.push(&query_starts),
            key_starts: upload.push(&key_starts),
            key_counts: upload.push(&key_counts),
            max_queries: bucket.unwrap_or(max_queries),
            max_keys: bucket.map_or(max_keys, |_| BUCKET_MAX_KEYS),
        })
    }

    /// The first `count` sequences.
    fn varlen(&self, count: usize, numbers: &Uploaded) -> Result<Varlen, TchError> {
        let first = |section: &Section, count| numbers.i32(&(section.start..section.start + count));
        Ok(Varlen {
            query_starts: first(&self.query_starts, count + 1)?,
            key_starts: first(&self.key_starts, count + 1)?,
            key_counts: first(&self.key_counts, count)?,
            max_queries: self.max_queries as i64,
            max_keys: self.max_keys as i64,
        })
    }
}

pub struct FlashAttention<'a> {
    /// For a layer that keeps all tokens, and for one that keeps only the scored ones.
    calls: [Call; 2],
    gathered_slots: Option<Tensor>,
    cache: Option<CachedKeys<'a>>,
}

struct Call {
    global: Varlen,
    owners: Option<Tensor>,
    local: Option<Varlen>,
}

impl<'a> FlashAttention<'a> {
    pub fn new(
        plan: &FlashPlan,
        numbers: &Uploaded,
        cache: Option<CachedKeys<'a>>,
    ) -> Result<Self, TchError> {
        let call = |only_scored: bool| {
            let varlen = |all: &Sequences| {
                all.varlen(if only_scored { all.scored.0 } else { all.key_counts.len() }, numbers)
            };
            let owners = |all: &Section| {
                let count = if only_scored { plan.global.scored.1 } else { all.len() };
                numbers.i64(&(all.start..all.start + count))
            };
            Ok::<_, TchError>(Call {
                global: varlen(&plan.global)?,
                owners: plan.owners.as_ref().map(owners).transpose()?,
                local: plan.local.as_ref().map(|(local, _)| varlen(local)).transpose()?,
            })
        };
        let gathered_slots =
            plan.local.as_ref().map(|(_, slots)| numbers.i64(slots)).transpose()?;
        Ok(Self { calls: [call(false)?, call(true)?], gathered_slots, cache })
    }
}

impl Attention for FlashAttention<'_> {
    fn attend(
        &self,
        layer: usize,
        reach: Option<usize>,
        queries: &Tensor,
        keys: &Tensor,
        values: &Tensor,
    ) -> Result<Tensor, TchError> {
        let asking = queries.size3()?.0;
        let call = &self.calls[usize::from(asking < keys.size3()?.0)];
        let (keys, values) = all_keys_and_values(self.cache.as_ref(), layer, keys, values)?;
        if asking == 0 {
            return Ok(queries.shallow_clone());
        }
        if let (Some(_), Some(local), Some(slots)) = (reach, &call.local, &self.gathered_slots) {
            let (keys, values) = (keys.f_index_select(0, slots)?, values.f_index_select(0, slots)?);
            return Ok(shim::flash_attention(queries, &keys, &values, local, reach)?.0);
        }
        let Some(owners) = &call.owners else {
            return Ok(shim::flash_attention(queries, &keys, &values, &call.global, reach)?.0);
        };
        let repeated = queries.f_index_select(0, owners)?;
        let (parts, log_sums) =
            shim::flash_attention(&repeated, &keys, &values, &call.global, None)?;
        merge(&parts, &log_sums, owners, asking)
    }
}

/// Adds up each token's `parts`, weighted by their shares of its softmax.
fn merge(
    parts: &Tensor,
    log_sums: &Tensor,
    owners: &Tensor,
    tokens: i64,
) -> Result<Tensor, TchError> {
    let sum_by_token = |rows: &Tensor| {
        let mut sizes = rows.size();
        sizes[0] = tokens;
        Tensor::f_zeros(sizes, (rows.f_kind()?, rows.device()))?.f_index_add_(0, owners, rows)
    };
    // f64 has the range for these, which saves finding each token's largest.
    let sums = log_sums.f_transpose(0, 1)?.f_to_kind(Kind::Double)?.f_exp()?;
    let shares = sums.f_div(&sum_by_token(&sums)?.f_index_select(0, owners)?)?;
    let weighted = parts.f_mul(&shares.f_to_kind(Kind::Float)?.f_unsqueeze(2)?)?;
    sum_by_token(&weighted)?.f_to_kind(parts.f_kind()?)
}
