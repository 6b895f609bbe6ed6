//! The sizes of an encoder, which its kernels and its part of the KV cache must fit.

#[derive(Clone, Copy, Debug)]
pub struct Shape {
    pub vocabulary: usize,
    pub positions: usize,
    /// The position that transformers gives a sequence's first token.
    pub first_position: usize,
    pub layers: usize,
    pub query_heads: usize,
    pub key_heads: usize,
    pub head_size: usize,
    /// How far its local layers see, if it has any.
    pub reach: Option<usize>,
}
