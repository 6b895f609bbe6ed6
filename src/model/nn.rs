//! The layers that all encoders are made of. Every call is fallible; tch's own `nn` panics.

mod activation;
mod attention;
mod linear;
mod norm;
mod rotary;

pub use activation::Activation;
pub use attention::{Attention, BatchAttention, Kernel};
pub use linear::Linear;
pub use norm::Norm;
pub use rotary::{Rotary, Rotation};
