//! What single heads attend to, which the fused kernels never write out.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::ops::Range;

use serde::{Deserialize, Serialize};
use tch::{Kind, TchError, Tensor};

use super::Attention;
use crate::device::Shape;

/// One query head of one layer. Both count from 0.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct AttentionHead {
    pub layer: usize,
    pub head: usize,
}

impl AttentionHead {
    pub fn is_in(self, shape: &Shape) -> bool {
        self.layer < shape.layers && self.head < shape.query_heads
    }

    /// Its own part of its layer's queries and keys, all `[tokens, heads, head size]`.
    pub fn narrow(self, queries: &Tensor, keys: &Tensor) -> Result<[Tensor; 2], TchError> {
        let (head, group) = (self.head as i64, queries.size3()?.1 / keys.size3()?.1);
        Ok([queries.f_narrow(1, head, 1)?, keys.f_narrow(1, head / group, 1)?])
    }
}

/// The queries and the keys, by layer.
pub type RecordedLayers = BTreeMap<usize, [Tensor; 2]>;

/// Passes each call on, and keeps the queries and keys of some layers.
pub struct RecordedAttention<'a> {
    inner: &'a dyn Attention,
    layers: Range<usize>,
    recorded: RefCell<RecordedLayers>,
}

impl<'a> RecordedAttention<'a> {
    pub fn new(inner: &'a dyn Attention, layers: Range<usize>) -> Self {
        Self { inner, layers, recorded: RefCell::default() }
    }

    pub fn into_layers(self) -> RecordedLayers {
        self.recorded.into_inner()
    }
}

impl Attention for RecordedAttention<'_> {
    fn attend(
        &self,
        layer: usize,
        reach: Option<usize>,
        queries: &Tensor,
        keys: &Tensor,
        values: &Tensor,
    ) -> Result<Tensor, TchError> {
        if self.layers.contains(&layer) {
            self.recorded.borrow_mut().insert(layer, [queries, keys].map(Tensor::shallow_clone));
        }
        self.inner.attend(layer, reach, queries, keys, values)
    }
}

/// `[heads, queries, keys]` in f32: the attention before its softmax. The operands are
/// `[tokens, heads, head size]`.
pub fn prompt_attention(queries: &Tensor, keys: &Tensor) -> Result<Tensor, TchError> {
    let (_, heads, head_size) = queries.size3()?;
    let keys = keys.f_repeat_interleave_self_int(heads / keys.size3()?.1, 1, None)?;
    let (queries, keys) = (queries.f_permute([1, 0, 2])?, keys.f_permute([1, 2, 0])?);
    let products = queries.f_to_kind(Kind::Float)?.f_bmm(&keys.f_to_kind(Kind::Float)?)?;
    products.f_div_scalar((head_size as f64).sqrt())
}
