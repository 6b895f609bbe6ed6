//! Which arguments are checked, by their key and their shape.

use std::sync::LazyLock;

use regex::Regex;
use serde::Serialize;
use serde_json::Value;

use super::{amounts, dates};

/// A longer key is no name of a parameter, and would be read again for each entry of its list.
const MAX_KEY_BYTES: usize = 100;
const ID_KEYS: [&str; 7] = ["id", "ids", "uuid", "guid", "sku", "pnr", "iban"];
/// These name an id only if its value has digits, unlike in `"sort_order": "desc"`.
const NUMBERED_KEYS: [&str; 9] =
    ["token", "ref", "reference", "account", "ticket", "invoice", "order", "number", "no"];
const AMOUNT_KEYS: [&str; 12] = [
    "amount", "price", "cost", "fee", "balance", "refund", "salary", "budget", "cents", "subtotal",
    "deposit", "payment",
];
const PATH_KEYS: [&str; 10] =
    ["path", "paths", "file", "files", "filename", "filepath", "dir", "directory", "folder", "url"];
/// Many APIs take these in place of an id.
const ALIASES: [&str; 8] = ["me", "self", "current", "default", "primary", "all", "last", "latest"];
/// The model is meant to make these up.
const INVENTED_KEYS: [&str; 6] = ["query", "pattern", "regex", "idempotency", "expression", "glob"];

static KEY_WORD: LazyLock<Regex> =
    LazyLock::new(|| Regex::new("[A-Z]?[a-z]+|[A-Z]+").expect("the pattern is valid"));
/// From the root, the home or here; a URL; or a relative one with an extension.
static PATH: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r"^(?:(?:~|\.{0,2})/\S|[A-Za-z]:\\|\w+://|\S+[/\\]\S+\.[A-Za-z]\w{0,4}$)")
        .expect("the pattern is valid")
});
/// Words with digits that are no ids.
static MEASURE: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(
        r"(?ix) ^(?:
            [-+]? \d+ [.:] [\d.:,]+ \w{0,2}                # 14:30, 52.5200
            | (?:[a-z]+_)? \d{1,4} _? [a-z]+               # 120d, last_120_days
            | (?:fy)? (?:19|20)\d\d (?:-? [qhw]? \d\d?)?   # FY2025, 2025-Q1, 2025-03
            | \d+ x \d+ | \d{1,3} [-/] \d\d?               # 1920x1080, 04-21, 120/80
        )$",
    )
    .expect("the pattern is valid")
});

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Kind {
    Id,
    Amount,
    Path,
    Date,
}

impl Kind {
    /// `None` for what a model may choose freely, such as a query, a limit or a message.
    pub fn of(key: &str, value: &Value) -> Option<Self> {
        let words = KEY_WORD.find_iter(&key[..key.floor_char_boundary(MAX_KEY_BYTES)]);
        let words = Vec::from_iter(words.map(|word| word.as_str().to_ascii_lowercase()));
        let has_word = |known: &[&str]| words.iter().any(|word| known.contains(&word.as_str()));
        let ends_in = |known: &[&str]| words.last().is_some_and(|it| known.contains(&it.as_str()));
        let may_name_id = ends_in(&ID_KEYS) || ends_in(&NUMBERED_KEYS);
        let is_amount = (has_word(&AMOUNT_KEYS) || ends_in(&["total"])) && !may_name_id;
        let text = match value {
            Value::String(text) if !has_word(&INVENTED_KEYS) => text.trim(),
            Value::Number(_) if is_amount => return Some(Self::Amount),
            // Small numbers are counts and positions as often as ids.
            Value::Number(number) if may_name_id => {
                return number.as_u64().filter(|&id| id >= 10).map(|_| Self::Id);
            }
            _ => return None,
        };
        let is_word = !text.contains(char::is_whitespace);
        let digits = text.bytes().filter(u8::is_ascii_digit).count();
        if dates::is_date(text) {
            Some(Self::Date)
        } else if is_amount && amounts::is_amount(text) {
            Some(Self::Amount)
        } else if (ends_in(&PATH_KEYS) && !text.contains('\n')) || (is_word && PATH.is_match(text))
        {
            Some(Self::Path)
        } else {
            let is_named = ends_in(&ID_KEYS) || (may_name_id && digits >= 2);
            let looks_like_one =
                text.contains('@') || (digits >= 3 && text.len() >= 5 && !MEASURE.is_match(text));
            (is_word && (is_named || looks_like_one) && !ALIASES.contains(&text))
                .then_some(Self::Id)
        }
    }
}
