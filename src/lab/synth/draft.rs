//! Evidence and its answers while they are being edited. Offsets are in bytes.

use std::collections::BTreeSet;
use std::ops::Range;

use fastrand::Rng;

use super::{Words, chance, facts, sample};
use crate::lab::data::{Label, Row, merged};
use crate::text::Offsets;

pub struct Draft {
    pub context: Vec<String>,
    pub prompt: String,
    pub answers: Vec<Answer>,
}

#[derive(Default)]
pub struct Answer {
    pub text: String,
    wrong: Vec<Range<usize>>,
}

/// A fact, and another of its kind.
pub struct Edit {
    pub old: String,
    pub new: String,
}

impl Answer {
    pub fn push(&mut self, text: &str, is_wrong: bool) {
        let start = self.text.len();
        self.text.push_str(text);
        self.wrong.extend(is_wrong.then_some(start..self.text.len()));
    }

    pub fn begin_sentence(&mut self) {
        if !self.text.is_empty() && !self.text.ends_with(['。', '！', '？']) {
            self.text.push(' ');
        }
    }

    /// Labels move along with their text.
    pub fn replace(&mut self, old: &str, new: &str, is_wrong: bool) {
        for found in facts::occurrences(&self.text, old).into_iter().rev() {
            self.text.replace_range(found.clone(), new);
            let end = found.start + new.len();
            let moved = |offset: usize, if_inside| match offset {
                _ if offset <= found.start => offset,
                _ if offset < found.end => if_inside,
                _ => offset - found.end + end,
            };
            for span in &mut self.wrong {
                *span = moved(span.start, found.start)..moved(span.end, end);
            }
            self.wrong.extend(is_wrong.then_some(found.start..end));
        }
    }
}

impl Draft {
    pub fn of_rows(rows: &[Row]) -> Self {
        let answer = |row: &Row| {
            let offsets = Offsets::new(&row.answer);
            let bytes = |span: &Label| offsets.at(span.start).bytes..offsets.at(span.end).bytes;
            Answer { text: row.answer.clone(), wrong: row.spans.iter().map(bytes).collect() }
        };
        let Row { context, prompt, .. } = rows.first().cloned().unwrap_or_default();
        Self { context, prompt, answers: rows.iter().map(answer).collect() }
    }

    pub fn into_rows(self, like: &Row) -> Vec<Row> {
        let rows = self.answers.into_iter().map(|Answer { text, wrong }| {
            let offsets = Offsets::new(&text);
            Row {
                prompt: self.prompt.clone(),
                context: self.context.clone(),
                spans: merged(wrong).into_iter().map(|bytes| offsets.chars(bytes).into()).collect(),
                soft_spans: None,
                answer: text,
                ..like.clone()
            }
        });
        rows.collect()
    }

    pub fn evidence(&self) -> impl Iterator<Item = &String> {
        self.context.iter().chain([&self.prompt])
    }

    pub fn replace_in_evidence(&mut self, old: &str, new: &str) {
        for text in self.context.iter_mut().chain([&mut self.prompt]) {
            for found in facts::occurrences(text, old).into_iter().rev() {
                text.replace_range(found, new);
            }
        }
    }

    /// Edits of a few facts that the evidence and the answers share.
    pub fn edits_of_shared_facts(
        &self,
        other_names: &[String],
        words: &Words,
        rng: &mut Rng,
    ) -> Vec<Edit> {
        let known: BTreeSet<_> = self.evidence().flat_map(|text| facts::terms(text)).collect();
        let said =
            self.answers.iter().map(|answer| answer.text.as_str()).collect::<Vec<_>>().join("\n");
        let in_both = |facts: Vec<&'_ str>| -> BTreeSet<String> {
            facts.into_iter().filter(|fact| known.contains(fact)).map(String::from).collect()
        };
        let mut edits = Vec::new();
        // One digit is often a list's marker, or a passage's number.
        for old in
            sample(rng, in_both(facts::numbers(&said).filter(|it| it.len() > 1).collect()), 3)
        {
            edits.push(Edit { new: facts::other_number(&old, rng), old });
        }
        for old in sample(rng, in_both(facts::names(&said).collect()), 2) {
            edits.extend(rng.choice(other_names).map(|new| Edit { old, new: new.clone() }));
        }
        for old in sample(
            rng,
            in_both(facts::terms(&said).filter(|it| !words.rivals(it).is_empty()).collect()),
            1,
        ) {
            edits.extend(rng.choice(words.rivals(&old)).map(|new| Edit { old, new: new.into() }));
        }
        edits
    }

    /// Half of the edits change the evidence. Each answer then disagrees with it at `error_rate`.
    pub fn edit(&mut self, edits: &[Edit], error_rate: f64, rng: &mut Rng) {
        for Edit { old, new } in edits {
            // An earlier edit may have taken the one away, or brought the other.
            let is_stated =
                |fact| self.evidence().any(|text| !facts::occurrences(text, fact).is_empty());
            if !is_stated(old) || is_stated(new) {
                continue;
            }
            let in_evidence = rng.bool();
            if in_evidence {
                self.replace_in_evidence(old, new);
            }
            for answer in &mut self.answers {
                let is_wrong = chance(rng, error_rate);
                answer.replace(old, if in_evidence == is_wrong { old } else { new }, is_wrong);
            }
        }
    }

    /// In some answers, puts one number of the evidence where another belongs.
    pub fn confuse_numbers(&mut self, rng: &mut Rng) {
        let known: Vec<_> =
            self.evidence().flat_map(|it| facts::numbers(it)).map(String::from).collect();
        for answer in &mut self.answers {
            let own = facts::numbers(&answer.text)
                .filter(|it| it.len() > 1 && known.iter().any(|known| known == it));
            let Some(old) = rng.choice(own.map(String::from).collect::<Vec<_>>()) else { continue };
            let rivals =
                known.iter().filter(|it| it.len() == old.len() && !answer.text.contains(*it));
            if let Some(new) = rng.choice(rivals.collect::<Vec<_>>()).filter(|_| chance(rng, 0.1)) {
                answer.replace(&old, new, true);
            }
        }
    }

    /// Lays the evidence out in one of the ways that applications do.
    pub fn framed(mut self, words: &Words, rng: &mut Rng) -> Self {
        if let Some(frame) = rng.choice(&words.passage_frames) {
            for (number, passage) in (1..).zip(&mut self.context) {
                *passage =
                    frame.replace("{number}", &number.to_string()).replace("{passage}", passage);
            }
        }
        if let Some(frame) = rng
            .choice(&words.prompt_frames)
            .filter(|_| !self.prompt.is_empty() && chance(rng, 0.25))
        {
            let parts =
                frame.split("{context}").map(|part| part.replace("{question}", &self.prompt));
            self.prompt = parts.collect::<Vec<_>>().join(&self.context.join("\n\n"));
            self.context.clear();
        }
        self
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_fact_is_labelled_exactly_where_it_differs_from_the_evidence() {
        let answer = "Zoë built 大桥 in 1931, not 19310. She lied.".to_owned();
        let lie = 33..41;
        let row = Row {
            prompt: "Built in 1931.".into(),
            answer,
            spans: vec![lie.into()],
            ..Row::default()
        };
        let mut cases = BTreeSet::new();
        for seed in 0..40 {
            let mut draft = Draft::of_rows(std::slice::from_ref(&row));
            draft.edit(
                &[Edit { old: "1931".into(), new: "87".into() }],
                0.5,
                &mut Rng::with_seed(seed),
            );
            let made = draft.into_rows(&row).remove(0);
            let text = |span: &Label| made.answer.chars().take(span.end).skip(span.start).collect();
            let said = if made.answer.contains("87") { "87" } else { "1931" };
            let expected = [said, "She lied"][usize::from(made.prompt.contains(said))..].to_vec();
            assert_eq!(made.spans.iter().map(text).collect::<Vec<String>>(), expected);
            assert!(made.answer.contains("19310"));
            cases.insert((made.prompt, said));
        }
        assert_eq!(cases.len(), 4);
    }
}
