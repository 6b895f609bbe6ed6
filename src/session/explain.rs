//! What a span's tokens say besides their probabilities: its kind, and the evidence that bears on it.

use std::collections::BTreeMap;
use std::ops::Range;

use crate::model::Score;
use crate::proto::{self, SpanKind};
use crate::text::{Offset, PromptText, Token, sentences};

/// Each token's vote counts as much as the model doubts that token.
pub fn kind(scores: &[Score]) -> SpanKind {
    let votes = scores.iter().map(|it| Some(it.probability * (it.contradiction? - 0.5)));
    match votes.sum::<Option<f32>>().filter(|_| !scores.is_empty()) {
        Some(sum) if sum > 0.0 => SpanKind::Contradicted,
        Some(_) => SpanKind::Unsupported,
        None => SpanKind::Unspecified,
    }
}

/// A prompt, cut into the sentences that a span can name.
#[derive(Debug)]
pub struct PromptSentences {
    /// Each with the index of its first token. They are in order.
    sentences: Vec<(usize, proto::Evidence)>,
}

impl PromptSentences {
    /// `prompt` must be the plain text of `context` and a prompt, and `tokens` those of that text.
    pub fn new(prompt: &PromptText, context: &[String], tokens: &[Token]) -> Self {
        let entries = (0..).zip(context).filter(|(_, entry)| !entry.is_empty());
        let entries = entries.map(|(index, _)| Some(index)).chain([None]);
        let mut all = Vec::new();
        for (entry, part) in entries.zip(&prompt.parts) {
            let (text, mut start) = (&prompt.text[part.clone()], Offset::default());
            for bytes in sentences(text) {
                let first = tokens.partition_point(|it| it.bytes.end <= part.start + bytes.start);
                all.extend(evidence(entry, start, &text[bytes.clone()]).map(|it| (first, it)));
                start = start + Offset::end_of(&text[bytes]);
            }
        }
        Self { sentences: all }
    }

    /// The sentence that gets most of these tokens' attention.
    pub fn attended_by(&self, scores: &[Score]) -> Option<proto::Evidence> {
        let mut votes = BTreeMap::<_, f32>::new();
        for attended in scores.iter().filter_map(|score| score.attended) {
            let after = self.sentences.partition_point(|&(first, _)| first <= attended.token);
            *votes.entry(after.saturating_sub(1)).or_default() += attended.share;
        }
        let (best, _) = votes.into_iter().max_by(|a, b| a.1.total_cmp(&b.1))?;
        self.sentences.get(best).map(|(_, evidence)| evidence.clone())
    }
}

/// `sentence` stands at `start` in its entry. `None` if it is blank.
fn evidence(context: Option<u32>, start: Offset, sentence: &str) -> Option<proto::Evidence> {
    let text = sentence.trim();
    let start = start + Offset::end_of(sentence.split_once(text).filter(|_| !text.is_empty())?.0);
    let Range { start, end } = start..start + Offset::end_of(text);
    let wire = |offset: usize| u32::try_from(offset).ok();
    Some(proto::Evidence {
        context,
        start: wire(start.chars)?,
        end: wire(end.chars)?,
        start_byte: wire(start.bytes)?,
        end_byte: wire(end.bytes)?,
        text: text.into(),
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::Attended;

    #[test]
    fn a_kind_follows_the_tokens_that_are_doubted_most() {
        let score =
            |probability, it| Score { probability, contradiction: Some(it), attended: None };
        assert_eq!(kind(&[score(0.9, 0.7), score(0.2, 0.0)]), SpanKind::Contradicted);
        assert_eq!(kind(&[score(0.2, 1.0), score(0.9, 0.3)]), SpanKind::Unsupported);
        assert_eq!(kind(&[0.9.into()]), SpanKind::Unspecified);
    }

    #[test]
    fn attention_names_a_sentence_by_its_offsets_in_its_own_entry() {
        let context = [String::new(), "Die Brücke ist alt.\n Sie trägt Züge.".into()];
        let prompt = PromptText::plain(&context, "Wann?");
        let token = |(byte, _): (usize, _)| Token { id: 0, bytes: byte..byte + 1 };
        // The tokens are the capitals: D, B, S, Z and W.
        let tokens = Vec::from_iter(prompt.text.match_indices(char::is_uppercase).map(token));
        let named = |votes: &[(usize, f32)]| {
            let score =
                |&(token, share)| Score { attended: Some(Attended { token, share }), ..0.9.into() };
            let sentences = PromptSentences::new(&prompt, &context, &tokens);
            let found = sentences.attended_by(&Vec::from_iter(votes.iter().map(score)))?;
            Some((found.context, found.start..found.end, found.start_byte, found.text))
        };
        let second = (Some(1), 21..36, 22, "Sie trägt Züge.".into());
        assert_eq!(named(&[(1, 0.5), (2, 0.3), (3, 0.3)]), Some(second));
        assert_eq!(named(&[(4, 0.5)]), Some((None, 0..5, 0, "Wann?".into())));
        assert_eq!(named(&[]), None);
    }
}
