//! Spans as tags in the text, which a translator carries along.

use std::ops::Range;

use crate::lab::data::Row;
use crate::text::Offsets;

const OPEN: &str = "<hal>";
const CLOSE: &str = "</hal>";
pub const TASK: &str = "Keep each pair of <hal> and </hal> tags, around the words that translate \
    what it encloses, and add none.";

pub fn wrap(row: &Row) -> String {
    let (mut text, offsets) = (row.answer.clone(), Offsets::new(&row.answer));
    for span in row.ranges().into_iter().rev() {
        text.insert_str(offsets.at(span.end).bytes, CLOSE);
        text.insert_str(offsets.at(span.start).bytes, OPEN);
    }
    text
}

/// The text and its spans. `None` unless the tags pair up around words, as often as in `source`.
pub fn unwrap(tagged: &str, source: &Row) -> Option<(String, Vec<Range<usize>>)> {
    let mut parts = tagged.split(OPEN);
    let (mut text, mut spans) = (parts.next()?.to_owned(), Vec::new());
    for part in parts {
        let (inside, after) =
            part.split_once(CLOSE).filter(|(inside, _)| !inside.trim().is_empty())?;
        let start = text.len() + inside.len() - inside.trim_start().len();
        spans.push(start..start + inside.trim().len());
        text.extend([inside, after]);
    }
    let is_whole = spans.len() == source.ranges().len() && !text.contains(CLOSE);
    let offsets = Offsets::new(&text);
    is_whole.then(|| (text, spans.into_iter().map(|bytes| offsets.chars(bytes)).collect()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn overlapping_spans_become_one_pair_and_any_broken_pair_is_refused() {
        let row = Row {
            answer: "🔭 ab cd ef".into(),
            spans: [8..10, 3..7, 2..4].map(Into::into).into(),
            ..Row::default()
        };
        assert_eq!(wrap(&row), "🔭 <hal>ab cd</hal> <hal>ef</hal>");
        assert_eq!(
            unwrap("桥<hal> 长 </hal><hal>米</hal>", &row),
            Some(("桥 长 米".into(), vec![2..3, 4..5]))
        );
        for broken in [
            "<hal>a</hal>",
            "<hal>a</hal><hal>b",
            "<hal>a<hal>b</hal></hal>",
            "</hal><hal>a</hal><hal>b</hal>",
            "<hal>a</hal><hal> </hal>",
            "<hal>a</hal><hal>b</hal><hal>c</hal>",
        ] {
            assert_eq!(unwrap(broken, &row), None, "{broken}");
        }
    }
}
