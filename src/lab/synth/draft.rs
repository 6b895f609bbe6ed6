//! Evidence and its answers while they are being edited.

use std::collections::BTreeSet;

use fastrand::Rng;

use super::answer::{Answer, Fault};
use super::{Words, chance, facts, sample};
use crate::lab::data::Row;

pub struct Draft {
    pub context: Vec<String>,
    pub prompt: String,
    pub answers: Vec<Answer>,
}

/// A fact, and another of its kind.
pub struct Edit {
    pub old: String,
    pub new: String,
}

impl Draft {
    pub fn of_rows(rows: &[Row]) -> Self {
        let Row { context, prompt, .. } = rows.first().cloned().unwrap_or_default();
        Self { context, prompt, answers: rows.iter().map(Answer::from).collect() }
    }

    pub fn into_rows(self, like: &Row) -> Vec<Row> {
        let rows = self.answers.into_iter().map(|answer| Row {
            prompt: self.prompt.clone(),
            context: self.context.clone(),
            spans: answer.labels(),
            soft_spans: None,
            answer: answer.text,
            ..like.clone()
        });
        rows.collect()
    }

    pub fn evidence(&self) -> impl Iterator<Item = &String> {
        self.context.iter().chain([&self.prompt])
    }

    /// The truths of labels quote the evidence, so they change with it.
    pub fn replace_in_evidence(&mut self, old: &str, new: &str) {
        let truths = self.answers.iter_mut().flat_map(Answer::truths);
        for text in self.context.iter_mut().chain([&mut self.prompt]).chain(truths) {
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
        for edit in edits {
            self.edit_fact(edit, edit, error_rate, rng);
        }
    }

    /// One edit, as the evidence words it and as the answers do.
    pub fn edit_fact(&mut self, stated: &Edit, said: &Edit, error_rate: f64, rng: &mut Rng) {
        // An earlier edit may have taken the one away, or brought the other.
        let is_stated =
            |fact| self.evidence().any(|text| !facts::occurrences(text, fact).is_empty());
        if !is_stated(&stated.old) || is_stated(&stated.new) {
            return;
        }
        let in_evidence = rng.bool();
        if in_evidence {
            self.replace_in_evidence(&stated.old, &stated.new);
        }
        let truth = if in_evidence { &stated.new } else { &stated.old };
        for answer in &mut self.answers {
            let is_wrong = chance(rng, error_rate);
            let new = if in_evidence == is_wrong { &said.old } else { &said.new };
            answer.replace(&said.old, new, is_wrong.then(|| Fault::contradicts(truth)));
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
                answer.replace(&old, new, Some(Fault::contradicts(&old)));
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
    use crate::lab::data::Label;
    use crate::text::SpanKind;

    #[test]
    fn a_fact_is_labelled_exactly_where_it_differs_from_the_evidence() {
        let answer = "Zoë built 大桥 in 1931, not 19310. She lied.".to_owned();
        let (kind, truth) = (Some(SpanKind::Unsupported), Some("in 1931".into()));
        let lie = Label { start: 33, end: 41, kind, truth };
        let row =
            Row { prompt: "Built in 1931.".into(), answer, spans: vec![lie], ..Row::default() };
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
            let stated = if made.prompt.contains("87") { "87" } else { "1931" };
            let faults = [
                (Some(SpanKind::Contradicted), Some(stated.to_owned())),
                (kind, Some(format!("in {stated}"))),
            ];
            let found = Vec::from_iter(made.spans.iter().map(|it| (it.kind, it.truth.clone())));
            assert_eq!(found, faults[usize::from(said == stated)..]);
            cases.insert((made.prompt, said));
        }
        assert_eq!(cases.len(), 4);
    }
}
