//! Answers that are drawn from a passage.

use std::mem;
use std::sync::LazyLock;

use fastrand::Rng;
use regex::Regex;

use super::answer::{Answer, Fault};
use super::draft::{Draft, Edit};
use super::material::Passage;
use super::{Words, chance, facts, sample};

pub const ERROR_RATE: f64 = 0.3;
/// Anything shorter does not count as a sentence.
const MIN_CLAUSE_BYTES: usize = 35;
pub const MAX_REPLY_BYTES: usize = 60;

static ASIDE: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r" ?[(（\[][^)）\]]*[)）\]]").expect("the pattern is valid"));

/// Some of a passage's sentences are the evidence, among other passages. Answers repeat those, and
/// now and then one that was left out.
pub fn draft(all: &[Passage], names: &[String], words: &Words, rng: &mut Rng) -> Option<Draft> {
    let passage = rng.choice(all)?;
    let (count, at) = (passage.sentences.len(), rng.usize(..passage.sentences.len()));
    let mut missing = passage.sentences.clone();
    let known: Vec<_> = if chance(rng, 0.45) || count <= 2 {
        missing.drain(at..count.min(at + rng.usize(1..=3))).collect()
    } else {
        let gone = missing.remove(at);
        mem::replace(&mut missing, vec![gone])
    };

    let others = (0..rng.usize(..6).saturating_sub(2)).filter_map(|_| rng.choice(all));
    let others = others.filter(|other| other.document != passage.document);
    let mut context: Vec<_> = others.map(|other| other.sentences.join(" ")).collect();
    let stated = known.join(" ");
    context.insert(rng.usize(..=context.len()), stated.clone());
    missing.retain(|sentence| !context.iter().any(|text| text.contains(sentence)));
    let asked: Vec<_> =
        passage.questions.iter().filter(|(_, reply)| stated.contains(reply)).collect();
    let question = rng.choice(&asked).filter(|_| chance(rng, 0.85));

    let mut answers: Vec<_> =
        (0..rng.usize(2..=4)).map(|_| retell(&known, &missing, rng)).collect();
    if let Some((_, reply)) = question.filter(|_| chance(rng, 0.4)) {
        answers.push(Answer::faithful(reply));
    }
    answers.extend(sample(rng, &asked, 2).into_iter().filter_map(|pair| restate(pair, words)));
    let prompt = question.map(|(question, _)| question.clone()).unwrap_or_default();

    let mut draft = Draft { context, prompt, answers };
    let mut edits = draft.edits_of_shared_facts(names, words, rng);
    for (_, old) in sample(rng, asked, 2) {
        let replies = rng.choice(all)?.questions.iter().map(|(_, reply)| reply);
        let alike: Vec<_> =
            replies.filter(|new| shape(new) == shape(old) && !new.contains(old)).collect();
        let is_free = !edits.iter().any(|edit| edit.old.contains(old) || old.contains(&edit.old));
        let new = rng
            .choice(alike)
            .filter(|new| is_free && !old.contains(*new) && old.len() <= MAX_REPLY_BYTES);
        edits.extend(new.map(|new| Edit { old: old.clone(), new: new.clone() }));
    }
    draft.edit(&edits, ERROR_RATE, rng);
    draft.confuse_numbers(rng);
    Some(draft)
}

/// A few sentences in which one number is drawn afresh, and answers that get it right or almost.
pub fn near_miss(passage: &Passage, rng: &mut Rng) -> Option<Draft> {
    let at = rng.usize(..passage.sentences.len());
    let sentence = &passage.sentences[at];
    let whole = facts::numbers(sentence).filter(|number| number.parse::<u32>().is_ok());
    let old = rng.choice(whole.collect::<Vec<_>>())?;
    let most = if chance(rng, 0.75) { 99 } else { 999 };
    let fresh = rng.u32(if old.len() == 4 { 1500..=2030 } else { 2..=most }).to_string();
    let near = facts::other_number(&fresh, rng);
    let around =
        at.saturating_sub(rng.usize(..=2))..passage.sentences.len().min(at + rng.usize(1..=2));
    let text = passage.sentences[around].join(" ");
    if facts::numbers(&text).any(|number| number == fresh || number == near) {
        return None;
    }
    let answers = sample(rng, [false, false, true, true], 2).into_iter().map(|is_wrong| {
        let mut answer = Answer::faithful(&loosen(sentence, rng));
        let fault = is_wrong.then(|| Fault::contradicts(&fresh));
        answer.replace(old, if is_wrong { &near } else { &fresh }, fault);
        answer
    });
    let mut draft =
        Draft { context: vec![text], prompt: String::new(), answers: answers.collect() };
    draft.replace_in_evidence(old, &fresh);
    Some(draft)
}

/// Two sentences, and one of them twice: as it is, and with a number that the two use for something
/// else. Finding a number somewhere in the evidence is then not enough.
pub fn misplaced(passage: &Passage, rng: &mut Rng) -> Option<Draft> {
    let pair = rng.choice(Vec::from_iter(passage.sentences.windows(2)))?;
    let (text, sentence) = (pair.join(" "), loosen(rng.choice(pair)?, rng));
    let old = rng.choice(Vec::from_iter(facts::numbers(&sentence)))?;
    let rivals = facts::numbers(&text).filter(|it| facts::occurrences(&sentence, it).is_empty());
    let new = rng.choice(Vec::from_iter(rivals))?;
    let mut wrong = Answer::faithful(&sentence);
    wrong.replace(old, new, Some(Fault::contradicts(old)));
    let answers = vec![Answer::faithful(&sentence), wrong];
    Some(Draft { context: vec![text], prompt: String::new(), answers })
}

pub fn retell(known: &[String], missing: &[String], rng: &mut Rng) -> Answer {
    let count = rng.usize(1..=3);
    let mut chosen: Vec<_> = sample(rng, known, count).into_iter().map(|it| (it, false)).collect();
    if let Some(sentence) = rng.choice(missing).filter(|_| chance(rng, 0.15)) {
        chosen.insert(rng.usize(..=chosen.len()), (sentence, true));
    }
    let mut answer = Answer::default();
    for (sentence, is_wrong) in chosen {
        answer.begin_sentence();
        answer.push(&loosen(sentence, rng), is_wrong.then_some(Fault::UNSUPPORTED));
    }
    answer
}

/// Says the same or less, in a form that is no exact copy.
fn loosen(sentence: &str, rng: &mut Rng) -> String {
    let plain = ASIDE.replace_all(sentence, "");
    let sentence =
        if plain.len() > MIN_CLAUSE_BYTES && chance(rng, 0.6) { &plain } else { sentence };
    let ends = [", ", "; ", "，"].into_iter().flat_map(|mark| sentence.match_indices(mark));
    let ends: Vec<_> = ends.filter(|&(end, _)| end > MIN_CLAUSE_BYTES).collect();
    match rng.choice(ends).filter(|_| chance(rng, 0.4)) {
        Some((end, mark)) => [&sentence[..end], if mark == "，" { "。" } else { "." }].concat(),
        None => sentence.into(),
    }
}

/// A question is a person's paraphrase of a fact. Its answer takes the place of its question word.
fn restate((question, reply): &(String, String), words: &Words) -> Option<Answer> {
    let question = question.trim_matches(['¿', '?', '？', ' ']);
    let word = words.question_word(question).filter(|_| reply.len() <= MAX_REPLY_BYTES)?;
    let (before, after) = (&question[..word.start], &question[word.end..]);
    Some(Answer::faithful(&format!("{before}{reply}{after}.")))
}

pub fn shape(text: &str) -> [bool; 3] {
    [
        text.contains(|it: char| it.is_ascii_digit()),
        text.starts_with(char::is_uppercase),
        text.len() > 18,
    ]
}
