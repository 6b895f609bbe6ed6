//! Turns JSON's escapes in a text into the characters that an LLM understands them as.

use std::borrow::Cow;
use std::sync::LazyLock;

use regex::{Captures, Regex};

use super::json;

static ANY_ESCAPES: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r#"(?:\\u[0-9a-fA-F]{4}|\\["\\/bfnrt])+"#).expect("the pattern is valid")
});
static UNICODE_ESCAPES: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r"(?:\\u[0-9a-fA-F]{4})+").expect("the pattern is valid"));

/// All escapes are decoded in a text that begins as JSON does, even if it is cut short. Elsewhere
/// only `\u` is, since `\n` may be part of code or of a path. That also reaches JSON within JSON.
pub fn unescape(text: &str) -> String {
    let is_json = text.trim_start().starts_with(['{', '[', '"']);
    let text = if is_json { decode(&ANY_ESCAPES, text) } else { text.into() };
    decode(&UNICODE_ESCAPES, &text).into_owned()
}

fn decode<'a>(escapes: &Regex, text: &'a str) -> Cow<'a, str> {
    escapes.replace_all(text, |found: &Captures| {
        let decoded = json::parse(&format!("\"{}\"", &found[0])).unwrap_or_default();
        json::text(&decoded).into_owned()
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn escapes_become_characters_and_the_layout_stays() {
        for (written, read) in [
            (r#"{"a":  "\u041c\u0430\u044f\u043a\n\"1\""}"#, "{\"a\":  \"Маяк\n\"1\"\"}"),
            (r#"[{"text": "{\"a\": \"\\u706f\\u5854\"}"}]"#, r#"[{"text": "{"a": "灯塔"}"}]"#),
            (r#"{"cut": "\ud83d\udd2d \ud83d"#, "{\"cut\": \"🔭 \u{fffd}"),
            (r"Result: \u00e9 in C:\new\users", r"Result: é in C:\new\users"),
        ] {
            assert_eq!(unescape(written), read);
        }
    }
}
