//! Sentences, tokens, offsets and spans. No tensors and no async.
//!
//! Detectors are trained on exactly these rules, so changing one means retraining them.

mod layout;
mod legibility;
mod offsets;
mod sentences;
mod spans;
mod tokenizer;

pub use layout::{Layout, Pager, prompt_text};
pub use legibility::Legibility;
pub use offsets::{Offset, Offsets};
pub use sentences::{Cutter, stable_prefix};
pub use spans::{CharacterScores, Flag};
pub use tokenizer::{Token, TokenizeError, Tokenizer};
