//! Answers that are faithful to a generated tool result but look different from it. Each has a
//! twin that is wrong where it is right, so that style says nothing of a label.

mod arithmetic;
mod catalog;
mod code;
mod number;
mod result;
mod reworded;
mod table;
#[cfg(test)]
mod tests;
mod twins;
mod value;

use fastrand::Rng;

pub use arithmetic::arithmetic;
pub use catalog::Catalog;
pub use code::code;
pub use reworded::reworded;
pub use table::table;

/// Puts each value in place of its `{name}`.
fn fill(pattern: &str, values: &[(&str, &str)]) -> String {
    let put =
        |text: String, (name, value): &(&str, &str)| text.replace(&format!("{{{name}}}"), value);
    values.iter().fold(pattern.into(), put)
}

/// Puts a digit other than zero in place of each `#`.
fn with_digits(pattern: &str, rng: &mut Rng) -> String {
    pattern.chars().map(|it| if it == '#' { rng.char('1'..='9') } else { it }).collect()
}

fn capitalized(text: &str) -> String {
    let mut rest = text.chars();
    rest.next().into_iter().flat_map(char::to_uppercase).chain(rest).collect()
}
