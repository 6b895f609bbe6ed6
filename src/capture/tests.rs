//! The store, on real files.

use std::fs;
use std::path::PathBuf;
use std::time::Duration;

use fastrand::Rng;
use serde_json::{Value, json};
use tempfile::TempDir;

use super::*;
use crate::proto::{Span, Start};

pub const ROOMY: Retention = Retention { max_bytes: 1 << 30, max_age: Duration::from_hours(24) };
const FIRST_WORD: Marked = Marked { start: 0, end: 1 };

pub fn capture(request_id: &str, answer: &str, is_flagged: bool) -> Capture {
    let spans = Vec::from_iter(is_flagged.then(Span::default));
    Capture {
        id: fastrand::u128(..),
        route: "direct".into(),
        request: Arc::new(Start::new(request_id).into()),
        answer: answer.into(),
        report: Report { request_id: request_id.into(), spans, ..Report::default() },
    }
}

fn new_store() -> (TempDir, PathBuf, Store) {
    let folder = TempDir::new().unwrap();
    let path = folder.path().join("captures.db");
    let store = Store::open(&path).unwrap();
    (folder, path, store)
}

fn exported(store: &Store, options: Value) -> Vec<Value> {
    let mut cursor = serde_json::from_value::<Export>(options).unwrap().begin(store).unwrap();
    let pages = std::iter::repeat_with(|| cursor.next_page(store).unwrap());
    pages.take_while(|page| !page.is_empty()).flatten().map(|row| json!(row)).collect()
}

fn request_ids(store: &Store) -> Vec<Value> {
    exported(store, json!({ "all": true })).iter().map(|row| row["request_id"].clone()).collect()
}

#[test]
fn rates_hold_for_all_traffic_however_it_was_sampled_and_reviewed() {
    let (rng, (_folder, _, mut store)) = (&mut Rng::with_seed(0), new_store());
    // A fifth of answers are wrong. Half of those are flagged, and a tenth of the clean ones.
    let mut number = 0;
    for _ in 0..20_000 {
        let is_wrong = rng.f64() < 0.2;
        let is_flagged = rng.f64() < if is_wrong { 0.5 } else { 0.1 };
        let (probability, reviewed) = if is_flagged { (0.2, 0.6) } else { (0.05, 0.25) };
        if rng.f64() < probability {
            store.insert(&capture("", "a", is_flagged), probability).unwrap();
            number += 1;
            let label = Vec::from_iter(is_wrong.then_some(FIRST_WORD));
            if rng.f64() < reviewed {
                store.review(number, Some(label)).unwrap();
            }
        }
    }
    let summary = store.strata(&Filter::default()).unwrap().summary();
    for (estimate, truth) in [(summary.precision, 0.1 / 0.18), (summary.clean_flagged, 0.1)] {
        let estimate = estimate.unwrap();
        assert!(estimate.low < truth && truth < estimate.high, "{estimate:?}");
        assert!((estimate.share - truth).abs() < 0.04, "{estimate:?}");
    }
    assert!(!summary.is_skewed);
    for options in [json!({}), json!({ "all": true })] {
        let rows = exported(&store, options);
        let answers: f64 = rows.iter().map(|row| row["sample_weight"].as_f64().unwrap()).sum();
        assert!((answers / 20_000.0 - 1.0).abs() < 0.1, "{answers}");
    }
}

#[test]
fn labels_on_flagged_answers_alone_are_called_skewed() {
    let (_folder, _, mut store) = new_store();
    let is_skewed = |store: &Store| store.strata(&Filter::default()).unwrap().summary().is_skewed;
    store.insert(&capture("", "a", true), 1.0).unwrap();
    store.review(1, Some(vec![])).unwrap();
    assert!(is_skewed(&store));
    store.insert(&capture("", "a", false), 1.0).unwrap();
    assert!(is_skewed(&store));
    store.review(2, Some(vec![])).unwrap();
    assert!(!is_skewed(&store));
}

#[test]
fn a_review_overrides_feedback_until_it_is_taken_back() {
    let (_folder, _, mut store) = new_store();
    store.insert(&capture("id", "桥 a b", true), 1.0).unwrap();
    let label = |store: &Store| {
        let [row] = exported(store, json!({})).try_into().unwrap();
        json!([row["labelled_by"], row["spans"]])
    };
    let overlapping = vec![Marked { start: 2, end: 5 }, Marked { start: 0, end: 3 }];
    store.review(1, Some(overlapping)).unwrap();
    let spans = Some(vec![]);
    store.add_feedback(Feedback { request_id: "id".into(), answer: String::new(), spans }).unwrap();
    assert_eq!(label(&store), json!(["reviewer", [{ "start": 0, "end": 5 }]]));
    let too_long = store.review(1, Some(vec![Marked { start: 0, end: 6 }]));
    assert!(matches!(too_long, Err(Error::BadSpan { length: 5, .. })));
    store.review(1, None).unwrap();
    assert_eq!(label(&store), json!(["feedback", []]));
}

#[test]
fn a_full_store_evicts_the_oldest_unlabelled_and_then_refuses() {
    let (_folder, _, mut store) = new_store();
    let (retention, answer) = (Retention { max_bytes: 1 << 20, ..ROOMY }, "a".repeat(300_000));
    for (number, id) in (1..).zip(["a", "b", "c", "d", "e"]) {
        store.make_room(300_000, retention).unwrap();
        store.insert(&capture(id, &answer, false), 1.0).unwrap();
        if number == 1 {
            store.review(number, Some(vec![])).unwrap();
        }
    }
    assert!(matches!(store.make_room(2 << 20, retention), Err(Error::Full)));
    assert_eq!(request_ids(&store), ["a", "d", "e"]);
    [4, 5].into_iter().for_each(|number| store.review(number, Some(vec![])).unwrap());
    assert!(matches!(store.make_room(300_000, retention), Err(Error::Full)));
    assert!(store.used_bytes().unwrap() <= retention.max_bytes);
}

#[test]
fn what_is_deleted_or_too_old_is_in_no_file() {
    let (folder, _, mut store) = new_store();
    for (id, answer) in [("old", "Zanzibar"), ("gone", "Timbuktu"), ("kept", "Samarkand")] {
        store.insert(&capture(id, &answer.repeat(2000), false), 1.0).unwrap();
    }
    let is_on_disk = |text: &str| {
        let mut files = fs::read_dir(&folder).unwrap().map(|it| fs::read(it.unwrap().path()));
        files.any(|bytes| String::from_utf8_lossy(&bytes.unwrap()).contains(text))
    };
    store.database.execute("UPDATE captures SET time = time - 86500 WHERE number = 1", []).unwrap();
    store.expire(ROOMY).unwrap();
    assert_eq!(store.delete("gone").unwrap(), 1);
    assert_eq!(["Zanzibar", "Timbuktu", "Samarkand"].map(is_on_disk), [false, false, true]);
    assert_eq!(request_ids(&store), ["kept"]);
}

#[test]
fn a_store_of_format_1_opens_whole() {
    let folder = TempDir::new().unwrap();
    let path = folder.path().join("captures.db");
    fs::write(&path, include_bytes!("../../tests/fixtures/captures-1.db")).unwrap();
    let rows = exported(&Store::open(&path).unwrap(), json!({ "all": true }));
    let rows =
        rows.iter().map(|it| json!([it["context"], it["answer"], it["spans"], it["labelled_by"]]));
    let expected = json!([
        [["It opened in 1931."], "In 1947.", [{ "start": 3, "end": 7 }], "reviewer"],
        [["It opened in 1931."], "In 1931.", [], "feedback"],
        [["It opened in 1931."], "Long ago.", null, null],
    ]);
    assert_eq!(Value::from_iter(rows), expected);
}

#[test]
fn a_newer_or_foreign_database_is_refused_and_left_alone() {
    let (_folder, path, store) = new_store();
    store.database.pragma_update(None, "user_version", 2).unwrap();
    assert!(matches!(Store::open(&path), Err(Error::Newer(2))));
    store.database.pragma_update(None, "application_id", 0).unwrap();
    assert!(matches!(Store::open(&path), Err(Error::Foreign)));
    assert_eq!(store.pragma::<i32>("user_version").unwrap(), 2);
}
