//! An answer with slots, each of which can be switched from right to wrong.

use std::iter::zip;
use std::str::FromStr;
use std::sync::LazyLock;

use anyhow::{Result, ensure};
use regex::Regex;

use super::Label;
use crate::text::SpanKind;

/// The wrong side may end in `>`, as a tag does.
static SLOT: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r"(?s)<<(.*?)(::|\+\+)(.*?>*)>>").expect("the pattern is valid"));

#[derive(Clone, Debug)]
pub struct SlottedAnswer {
    slots: Vec<Slot>,
    ending: String,
}

#[derive(Clone, Debug)]
struct Slot {
    /// The text since the slot before.
    before: String,
    right: String,
    wrong: String,
    kind: SpanKind,
}

impl FromStr for SlottedAnswer {
    type Err = anyhow::Error;

    /// `<<right::wrong>>` is a contradiction, and `<<right++wrong>>` an unsupported claim.
    fn from_str(text: &str) -> Result<Self> {
        let (mut slots, mut before, mut read) = (Vec::new(), String::new(), 0);
        for found in SLOT.captures_iter(text) {
            let (_, [right, mark, wrong]) = found.extract();
            before += &text[read..found.get_match().start()];
            read = found.get_match().end();
            if wrong.trim().is_empty() {
                // Leaving something out is no error that a span could mark.
                before += right;
                continue;
            }
            let kind = if mark == "::" { SpanKind::Contradicted } else { SpanKind::Unsupported };
            let before = std::mem::take(&mut before);
            slots.push(Slot { before, right: right.into(), wrong: wrong.into(), kind });
        }
        let ending = before + &text[read..];
        let pieces = slots.iter().flat_map(|slot| [&slot.before, &slot.right, &slot.wrong]);
        ensure!(
            !pieces.chain([&ending]).any(|piece| piece.contains("<<") || piece.contains(">>")),
            "a slot must be <<right::wrong>> or <<right++wrong>>, and hold no other"
        );
        Ok(Self { slots, ending })
    }
}

impl SlottedAnswer {
    pub fn slot_count(&self) -> usize {
        self.slots.len()
    }

    /// The text and its labels. `switched` says for each slot whether it is wrong.
    pub fn render(&self, switched: &[bool]) -> (String, Vec<Label>) {
        let (mut text, mut labels, mut length) = (String::new(), Vec::new(), 0);
        for (slot, &is_wrong) in zip(&self.slots, switched) {
            let side = if is_wrong { &slot.wrong } else { &slot.right };
            let start = length + slot.before.chars().count();
            labels.extend(is_wrong.then(|| slot.label(start)));
            text.extend([slot.before.as_str(), side]);
            length = start + side.chars().count();
        }
        (text + &self.ending, labels)
    }
}

impl Slot {
    /// For the wrong side at this code point, without the words that both sides start or end with.
    fn label(&self, mut start: usize) -> Label {
        let [right, wrong] = [&self.right, &self.wrong].map(|it| Vec::from_iter(it.split(' ')));
        let (mut right, mut wrong) = (&right[..], &wrong[..]);
        while wrong.len() > 1 && right.first() == wrong.first() {
            start += wrong[0].chars().count() + 1;
            (right, wrong) = (&right[1..], &wrong[1..]);
        }
        while wrong.len() > 1 && right.last() == wrong.last() {
            (right, wrong) = (&right[..right.len() - 1], &wrong[..wrong.len() - 1]);
        }
        let truth = Some(right.join(" ")).filter(|truth| !truth.trim().is_empty());
        Label { start, end: start + wrong.join(" ").chars().count(), kind: Some(self.kind), truth }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_words_that_a_switch_changes_are_labelled() {
        let text = "桥 <<is up from it::is down from it>><<, so::>> <<<b>::<i>>><<++ by law>>.";
        let answer: SlottedAnswer = text.parse().unwrap();
        assert_eq!(answer.render(&[false; 3]), ("桥 is up from it, so <b>.".into(), vec![]));

        let (text, labels) = answer.render(&[true; 3]);
        assert_eq!(text, "桥 is down from it, so <i> by law.");
        let read = labels.into_iter().map(|Label { start, end, kind, truth }| {
            (String::from_iter(text.chars().take(end).skip(start)), kind.unwrap(), truth)
        });
        assert_eq!(
            Vec::from_iter(read),
            [
                ("down".into(), SpanKind::Contradicted, Some("up".into())),
                ("<i>".into(), SpanKind::Contradicted, Some("<b>".into())),
                ("by law".into(), SpanKind::Unsupported, None),
            ]
        );
    }

    #[test]
    fn a_broken_slot_is_refused() {
        for text in ["<<a>>", "<<a::b", "a::b>>", "<<a::<<b::c>>>>", "<<a>> <<b::c>>"] {
            assert!(text.parse::<SlottedAnswer>().is_err(), "{text}");
        }
    }
}
