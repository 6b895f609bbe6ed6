use fastrand::Rng;
use serde_json::Value;

use super::*;
use crate::lab::data::Row;
use crate::lab::synth::draft::Draft;

fn twins(make: fn(&Catalog, &mut Rng) -> Option<Draft>) -> Vec<Vec<Row>> {
    let (catalog, mut rng) = (Catalog::built_in().unwrap(), Rng::with_seed(1));
    let drafts = (0..1000).filter_map(|_| make(&catalog, &mut rng));
    drafts.map(|draft| draft.into_rows(&Row::default())).collect()
}

fn number(text: &str) -> f64 {
    text.replace(|it: char| !it.is_ascii_digit() && it != '.', "").parse().unwrap()
}

#[test]
fn every_field_of_every_subject_can_be_said_right_and_wrong() {
    let (catalog, rng) = (Catalog::built_in().unwrap(), &mut Rng::with_seed(1));
    for label in catalog.subjects.iter().flat_map(|subject| &subject.fields) {
        let r#type = &catalog.types[&catalog.fields[label].r#type];
        for _ in 0..20 {
            let (right, form) = (r#type.draw(rng).unwrap(), r#type.draw_form(rng).unwrap());
            let wrong = r#type.rival(right, form, &[right], rng).expect(label);
            assert_ne!(r#type.say(right, form).unwrap(), r#type.say(wrong, form).unwrap());
        }
    }
}

#[test]
fn values_are_said_as_a_person_would_convert_them() {
    let catalog = Catalog::built_in().unwrap();
    for (name, value, stated, said) in [
        ("cents", 123_450, "123450", "$1,234.50"),
        ("millions", 1_249_000, "1249000", "about 1.2 million"),
        ("rate", 75, "0.075", "7.5%"),
        ("date", 336 + 4 * 28 + 2, "2019-05-03", "May 3, 2019"),
        ("time", 1, "00:05", "12:05 AM"),
        ("time", 150, "12:30", "12:30 PM"),
        ("time", 279, "23:15", "11:15 PM"),
        ("paid", 1, "false", "unpaid"),
    ] {
        let r#type = &catalog.types[name];
        assert_eq!([r#type.stated(value).unwrap(), r#type.say(value, 0).unwrap()], [stated, said]);
    }
}

#[test]
fn a_right_conversion_is_within_rounding_and_a_wrong_one_far_beyond() {
    let (catalog, rng) = (Catalog::built_in().unwrap(), &mut Rng::with_seed(1));
    let check = |name: &str, convert: fn(f64) -> f64, rng: &mut Rng| {
        let r#type = &catalog.types[name];
        for _ in 0..200 {
            let right = r#type.draw(rng).unwrap();
            let wrong = r#type.rival(right, 0, &[right + 1], rng).unwrap();
            let exact = convert(number(&r#type.stated(right).unwrap()));
            let error = |value| (number(&r#type.say(value, 0).unwrap()) - exact).abs();
            assert!(error(right) < 0.501 && error(wrong) > 0.1 * exact, "{name} {right} {wrong}");
        }
    };
    check("km", |km| km / 1.609_344, rng);
    check("kg", |kg| kg / 0.453_592_37, rng);
    check("lb", |lb| lb * 0.453_592_37, rng);
    check("cm", |cm| cm / 2.54, rng);
    check("metres", |metres| metres / 0.3048, rng);
    check("celsius", |degrees| degrees * 9.0 / 5.0 + 32.0, rng);
    check("seconds", |seconds| seconds / 60.0, rng);
}

#[test]
fn a_total_is_labelled_exactly_if_it_is_not_the_sum() {
    let mut checked = 0;
    for row in twins(arithmetic).concat() {
        let Some((before, after)) = row.answer.split_once("distance") else { continue };
        let Ok(Value::Array(items)) = row.context[0].parse() else { continue };
        let leads = [" is ", " adds up to ", " comes to "];
        let Some(lead) = leads.into_iter().find(|lead| after.starts_with(lead)) else { continue };
        let Some((said, _)) = after[lead.len()..].split_once(" kilometres") else { continue };
        let km = |item: &Value| item["distance_km"].as_f64().or(item["distKm"].as_f64());
        let Some(sum) = items.iter().map(km).sum::<Option<f64>>() else { continue };
        if !said.contains(' ') {
            let at = before.chars().count() + "distance".len() + lead.len();
            assert_eq!(row.hard_labels()[at], number(said) != sum, "{row:?}");
            checked += 1;
        }
    }
    assert!(checked >= 4, "{checked}");
}

#[test]
fn twins_differ_and_a_truth_stands_in_the_evidence() {
    for make in [reworded, arithmetic, table, code] {
        let all = twins(make);
        assert!(all.len() > 500);
        for rows in all {
            assert_ne!(rows[0].answer, rows[1].answer);
            let evidence = format!("{} {}", rows[0].context[0], rows[0].prompt);
            let mut truths = rows.iter().flat_map(|row| &row.spans).flat_map(|it| &it.truth);
            assert!(truths.all(|truth| evidence.contains(truth)), "{rows:?}");
        }
    }
}
