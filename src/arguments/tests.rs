use serde_json::json;

use super::*;

fn flags(system: &str, user: &str, arguments: &Value) -> Vec<(String, Kind)> {
    let messages =
        json!([{ "role": "system", "content": system }, { "role": "user", "content": user }]);
    let flags = GivenValues::read(&json!({ "messages": messages })).check(&arguments.to_string());
    flags.unwrap().into_iter().map(|flag| (flag.path, flag.kind)).collect()
}

#[test]
fn a_value_passes_in_any_form_that_was_given_and_its_near_miss_does_not() {
    for (said, key, given, invented, kind) in [
        ("Cancel order #W2378156.", "order_id", json!("#W2378156"), json!("#W2378165"), Kind::Id),
        ("It is order 4471.", "orderId", json!("ORD-4471"), json!("ORD-4417"), Kind::Id),
        ("订单A8812还没到", "order", json!("a8812"), json!("A8821"), Kind::Id),
        ("Flight BA 117, please.", "flight", json!("BA117"), json!("BA171"), Kind::Id),
        ("Ticket 7741.", "ticket", json!(7741), json!(774), Kind::Id),
        ("Call (555) 123-4567.", "to", json!("+15551234567"), json!("+15551234568"), Kind::Id),
        (
            "Mail ann@acme.example.",
            "to",
            json!("Ann@acme.example"),
            json!("bo@acme.example"),
            Kind::Id,
        ),
        ("Send $1,250.50.", "amount", json!(1250.5), json!(1205.5), Kind::Amount),
        ("Überweise 1.250,50 €.", "amount_cents", json!(125_050), json!(12_505), Kind::Amount),
        ("Pay two hundred and five bucks.", "amount", json!("205"), json!("250"), Kind::Amount),
        ("Under 45k.", "max_price", json!(45_000), json!(54_000), Kind::Amount),
        ("Open main.rs in src.", "path", json!("./src/main.rs"), json!("src/lib.rs"), Kind::Path),
        (
            r"See C:\logs\app.log",
            "target",
            json!(r"C:\logs\app.log"),
            json!("/etc/app.log"),
            Kind::Path,
        ),
        (
            "See www.acme.example/a.txt.",
            "url",
            json!("https://www.acme.example/a.txt"),
            json!("https://acme.example/b.txt"),
            Kind::Path,
        ),
        ("From the 3 to the 7 June.", "end", json!("2025-06-03"), json!("2025-07-03"), Kind::Date),
        ("Am 24.12.2025.", "day", json!("2025-12-24T10:00:00Z"), json!("2024-12-24"), Kind::Date),
        ("Book it for tomorrow.", "date", json!("2025-03-01"), json!("2025-03-10"), Kind::Date),
        ("3月5日に", "date", json!("2025-03-05"), json!("2025-02-30"), Kind::Date),
    ] {
        let check = |value| flags("Today is 2025-02-28.", said, &json!({ key: value }));
        assert_eq!(check(given), [], "{said}");
        assert_eq!(check(invented), [(format!("$.{key}"), kind)], "{said}");
    }
}

#[test]
fn what_a_model_may_choose_is_not_checked() {
    let arguments = json!({
        "query": "invoice 2291", "limit": 50, "page_number": 2, "time": "14:30", "window": "120d",
        "note": "Paid on 2025-01-01 by A-1234.", "period": "2025-Q1", "latitude": "52.5200",
        "sort_order": "desc", "path": ".", "files": ["**/*.rs"], "fee": 0, "id": null,
        "user_id": "me", "day": "04-21",
    });
    assert_eq!(flags("", "Hello.", &arguments), []);
}

#[test]
fn a_flag_has_its_path_and_the_log_only_declared_keys() {
    let schema = json!({ "properties": { "items": { "items": { "properties": { "sku": { "enum": ["K-100"] } } } } } });
    let given = GivenValues::read(
        &json!({ "input": "Hi.", "tools": [{ "name": "buy", "parameters": schema }] }),
    );
    let flags = given.check(r#"{"items": [{"sku": "K-100"}, {"Ann Lee": {"sku": "K-200"}}]}"#);
    let [flag] = &flags.unwrap()[..] else { panic!("one flag is due") };
    assert_eq!(flag.path, r#"$.items[1]["Ann Lee"].sku"#);
    assert_eq!(flag.declared_path, "$.items[1].*.sku");
    assert_eq!(given.check(r#"{"items": ["#), None);
    assert_eq!([given.check(""), given.check("any free text")], [Some(vec![]), Some(vec![])]);
}
