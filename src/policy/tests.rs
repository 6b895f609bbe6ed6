//! The policies, with a fake model and a fake clock.

mod client;
mod dialects;
mod gateway;
mod invariant;
mod provider;
mod tool_calls;

/// The fake model flags this, and nothing else.
const WRONG_YEAR: &str = "1952";
const FIRST: &str = "The lighthouse is 31 metres tall.";
const FAITHFUL: &str =
    "The lighthouse is 31 metres tall. It was built in 1874. It is closed on Mondays.";
const FLAWED: &str =
    "The lighthouse is 31 metres tall. It was built in 1952. It is closed on Mondays.";
const SOURCE: &str =
    "The Marrow Point lighthouse was built in 1874. It is 31 metres tall and is closed on Mondays.";
