//! What `observe`, `annotate` and `enforce` do with a response. It has no I/O and no clock: a
//! provider's bytes, the model's reports and the time go in, and commands for the model and bytes
//! for the client come out.
//!
//! A [`Relay`] turns bytes into a provider's events and holds them back. Its [`Review`] decides on
//! those events, by one `Answer` for each message and one `ToolCall` for each call.

mod answer;
mod answer_text;
mod cut;
mod note;
mod relay;
mod request;
mod review;
mod tool_call;

pub use relay::{Relay, ResponseHead};
pub use request::{ChatRequest, RequestBody};
pub use review::{Command, Decision, Review};

#[cfg(test)]
mod tests;
