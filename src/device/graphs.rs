//! CUDA graphs for small batches, whose time would otherwise go to launching kernels.
//!
//! A batch is padded to the smallest bucket that it fits, copied into that bucket's buffer, and
//! computed by replaying the bucket's graph.

use tch::{Device, Kind, TchError, Tensor};

use super::pass::Plan;
use super::shim::GraphPool;
use super::{Batch, Pass, PassInputs};

/// Larger batches are bound by arithmetic, and gain nothing.
const BUCKET_TOKENS: [usize; 6] = [32, 64, 128, 256, 512, 1024];

/// The graphs hold the addresses of a model's weights and of the KV cache, so they must be dropped
/// before either.
pub struct Graphs {
    /// The smallest first.
    buckets: Vec<Bucket>,
    pool: GraphPool,
}

struct Bucket {
    tokens: usize,
    plan: Plan,
    graph: usize,
    input: Tensor,
    output: Tensor,
}

impl Graphs {
    /// `forward` gives a row of scores for each token.
    pub fn capture(
        pass: Pass,
        forward: impl Fn(PassInputs) -> Result<Tensor, TchError>,
    ) -> Result<Self, TchError> {
        let device = pass.cache.device();
        let mut graphs = Self { buckets: Vec::new(), pool: GraphPool::new(device)? };
        let padding = &Batch::default();
        // The largest first, so that the others fit in the memory that it leaves.
        for tokens in BUCKET_TOKENS.into_iter().rev() {
            let (upload, plan) = pass.plan(padding, Some(tokens)).expect("padding alone fits");
            let input = upload.allocate(device)?;
            upload.copy_to(&input)?;
            let (graph, output) =
                graphs.pool.capture(|| forward(pass.bind(padding, &plan, &input)?))?;
            graphs.buckets.insert(0, Bucket { tokens, plan, graph, input, output });
        }
        Ok(graphs)
    }

    /// The scores of `batch` by each bucket that it fits, the smallest first. A bucket is replayed
    /// only when the iterator reaches it.
    pub fn replay<'a>(
        &'a self,
        pass: Pass<'a>,
        batch: &'a Batch,
    ) -> impl Iterator<Item = Result<Tensor, TchError>> {
        let tokens = batch.tokens();
        self.buckets.iter().filter(move |bucket| tokens < bucket.tokens).filter_map(move |bucket| {
            let (upload, plan) = pass.plan(batch, Some(bucket.tokens))?;
            debug_assert_eq!(plan, bucket.plan);
            let replay = || {
                pass.check(batch)?;
                upload.copy_to(&bucket.input)?;
                self.pool.replay(bucket.graph)?;
                // The graphs share their memory, so the next replay may overwrite this output.
                let scores = bucket.output.f_narrow(0, 0, batch.scored_tokens() as i64)?;
                scores.f_to_device_(Device::Cpu, Kind::Float, false, true)
            };
            Some(replay())
        })
    }
}
