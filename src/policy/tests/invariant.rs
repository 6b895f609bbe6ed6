//! One invariant, over all formats, cuts and endings.

use std::collections::BTreeSet;
use std::time::Duration;

use fastrand::Rng;
use serde_json::{Value, json};

use super::WRONG_YEAR;
use super::gateway::{Outcome, enforce, fail_closed, grounded, head, run};
use super::provider::{APIS, Block, error, payloads, stream};
use crate::chat::Api;

const CASES: u64 = 3000;
/// Only text in a place that we do not know has this word.
const STRAY: &str = "stray";

#[derive(Clone, Copy, Debug, PartialEq)]
enum Ending {
    Whole,
    /// The provider sends an error.
    Error,
    /// The connection to the provider breaks.
    Abort,
    /// The client leaves.
    Cancel,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Fault {
    None,
    ModelFails,
    ModelIsLate,
    UnknownText,
    BrokenEvent,
}

#[derive(Debug)]
struct Case {
    api: Api,
    is_stream: bool,
    route: Value,
    answer: String,
    body: String,
    ending: Ending,
    fault: Fault,
}

/// Cuts `text` at up to `most` places.
fn cut(text: &str, most: usize, rng: &mut Rng) -> Vec<String> {
    let mut cuts = Vec::from_iter(
        (0..rng.usize(..=most)).map(|_| text.floor_char_boundary(rng.usize(..=text.len()))),
    );
    cuts.extend([0, text.len()]);
    cuts.sort_unstable();
    cuts.windows(2).map(|pair| text[pair[0]..pair[1]].into()).collect()
}

impl Case {
    fn draw(rng: &mut Rng) -> Self {
        let (api, is_stream) = (rng.choice(APIS).unwrap(), rng.u8(..4) > 0);
        let sentences =
            ["It is 31 metres tall. ", "灯塔建于1874年。", "Yes.\n", "It was built in 1952. "];
        let kinds = if rng.bool() { &sentences[..3] } else { &sentences };
        let answer = String::from_iter((0..rng.usize(..6)).map(|_| *rng.choice(kinds).unwrap()));
        let think = if rng.u8(..4) == 0 { "<think>Perhaps 1952?</think>" } else { "" };
        let mut blocks = Vec::from_iter(rng.bool().then_some(Block::Reasoning));
        let parts = cut(&format!("{think}{answer}"), 3, rng);
        blocks.extend(parts.iter().map(|part| Block::Text(cut(part, 9, rng))));
        blocks.extend(rng.bool().then(|| Block::Call(r#"{"year": 1952}"#.into())));

        let endings = [Ending::Whole, Ending::Whole, Ending::Error, Ending::Abort, Ending::Cancel];
        let faults =
            [Fault::ModelFails, Fault::ModelIsLate, Fault::UnknownText, Fault::BrokenEvent];
        let ending = rng.choice(endings).filter(|_| is_stream).unwrap_or(Ending::Whole);
        let fault = rng.choice(faults).filter(|_| rng.bool()).unwrap_or(Fault::None);
        let (mut events, mut whole) = payloads(api, &blocks);
        if ending != Ending::Whole {
            events.truncate(rng.usize(..events.len() - 2));
        }
        let stray = json!({ "type": "aside", "note": format!("A {STRAY} claim.") });
        match fault {
            Fault::UnknownText if is_stream => {
                events.insert(rng.usize(..=events.len().saturating_sub(2)), stray)
            }
            Fault::BrokenEvent if is_stream => {
                events.insert(
                    rng.usize(..=events.len().saturating_sub(2)),
                    format!("{{\"{STRAY}").into(),
                );
            }
            Fault::UnknownText => match api {
                Api::Completions => whole["choices"][0]["message"]["aside"] = stray,
                Api::Responses => whole["output"].as_array_mut().unwrap().push(stray),
                Api::Messages => whole["content"].as_array_mut().unwrap().push(stray),
            },
            _ => {}
        }
        events.extend((ending == Ending::Error).then(|| error(api)));
        let body = match fault {
            _ if is_stream => stream(&events).replace('\n', rng.choice(["\n", "\r\n"]).unwrap()),
            Fault::BrokenEvent => format!("{whole}{STRAY}"),
            _ => whole.to_string(),
        };
        let routes =
            [json!({}), json!({ "policy": "annotate" }), enforce(), fail_closed(), fail_closed()];
        Self { api, is_stream, route: rng.choice(routes).unwrap(), answer, body, ending, fault }
    }

    fn run(&self, rng: &mut Rng) -> Outcome {
        run(grounded(self.api, &self.route), head(self.is_stream), |gateway| {
            for piece in self.body.as_bytes().chunks(rng.choice([1, 7, 90, 700, 99_999]).unwrap()) {
                gateway.push(piece);
                match (rng.u8(..20), self.fault) {
                    (0, Fault::ModelFails) => gateway.break_model(),
                    (0, Fault::ModelIsLate) => gateway.wait(Duration::from_secs(5)),
                    (1..5, _) => gateway.score(),
                    _ => gateway.wait(Duration::from_micros(100)),
                }
            }
            match self.ending {
                Ending::Whole | Ending::Error => gateway.end(),
                Ending::Abort => gateway.abort(),
                Ending::Cancel => {}
            }
        })
    }
}

/// The text that is the answer, of all that a client has of the content.
fn without_reasoning(text: &str) -> &str {
    let after = || text.split_once("</think>").map_or("", |(_, answer)| answer);
    if text.starts_with('<') { after() } else { text }
}

fn check(case: &Case, Outcome { client, counted, scored }: &Outcome) -> Result<(), &'static str> {
    let ensure = |holds: bool, rule| if holds { Ok(()) } else { Err(rule) };
    let (text, policy) =
        (without_reasoning(&client.text), case.route["policy"].as_str().unwrap_or("observe"));
    let (result, reason) = match &counted[..] {
        [result] => (result.as_str(), None),
        [result, reason] if ["unchecked", "blocked"].contains(&result.as_str()) => {
            (result.as_str(), Some(reason.as_str()))
        }
        _ => return Err("it is counted once"),
    };
    let is_flawed = case.answer.contains(WRONG_YEAR);
    if case.route == fail_closed() {
        ensure(scored.starts_with(text), "only scored text arrives")?;
        ensure(
            !text.contains(WRONG_YEAR) && !client.raw.contains(STRAY),
            "no flagged or unknown text arrives",
        )?;
    }
    ensure(case.answer.starts_with(text), "text arrives in order")?;
    ensure(
        client.final_text.as_ref().is_none_or(|last| *last == client.text),
        "the last event agrees with the deltas",
    )?;
    let is_withheld = client.is_filtered || case.ending != Ending::Whole;
    if policy == "observe" || (policy == "enforce" && !is_withheld) {
        ensure(client.raw == case.body, "every byte arrives unchanged")?;
    } else if !is_withheld && case.fault != Fault::BrokenEvent {
        ensure(text == case.answer, "all text arrives")?;
    }
    ensure(client.is_filtered == (result == "blocked"), "a block is counted as one")?;
    ensure(
        case.ending != Ending::Error || client.has_error != client.is_filtered,
        "an error arrives",
    )?;

    let is_true_reason = match reason {
        None => {
            client.is_filtered || !matches!(case.fault, Fault::UnknownText | Fault::BrokenEvent)
        }
        Some("upstream") => matches!(case.ending, Ending::Error | Ending::Abort),
        Some("error") => case.fault == Fault::ModelFails,
        Some("deadline") => case.fault == Fault::ModelIsLate,
        Some("format") => matches!(case.fault, Fault::UnknownText | Fault::BrokenEvent),
        Some(_) => false,
    };
    let is_true_result = match (result, case.ending) {
        ("blocked", _) => {
            policy == "enforce" && (is_flawed || (reason.is_some() && case.route == fail_closed()))
        }
        ("unchecked", _) => reason.is_some(),
        ("cancelled", Ending::Cancel) => true,
        ("flagged", Ending::Whole) => is_flawed && policy != "enforce",
        ("clean", Ending::Whole) => !is_flawed && *scored == case.answer,
        ("no_text", Ending::Whole) => case.answer.is_empty(),
        _ => false,
    };
    ensure(is_true_reason && is_true_result, "it is counted under what is true")
}

#[test]
fn nothing_unscored_passes_nothing_clean_changes_and_all_is_counted_once() {
    let mut results = BTreeSet::new();
    for seed in 0..CASES {
        let rng = &mut Rng::with_seed(seed);
        let case = Case::draw(rng);
        let outcome = case.run(rng);
        if let Err(rule) = check(&case, &outcome) {
            panic!(
                "seed {seed} breaks: {rule}\n{case:#?}\n{:#?}\n{:?}",
                outcome.client, outcome.counted
            );
        }
        results.extend(outcome.counted);
    }
    assert_eq!(results.len(), 10, "the cases reach each result and four reasons: {results:?}");
}
