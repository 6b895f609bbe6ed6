//! The layers that all encoders are made of. Every call is fallible; tch's own `nn` panics.

mod attention;
mod linear;
mod norm;

pub use attention::{Attention, CachedAttention, Kernel};
pub use linear::Linear;
pub use norm::LayerNorm;
