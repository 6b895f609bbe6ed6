//! Language tags, compared as people write them.

use std::collections::BTreeMap;
use std::fmt;

use serde::Deserialize;

/// In lower case, with `-` between its parts.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Deserialize)]
#[serde(from = "String")]
pub struct Language(String);

impl<T: AsRef<str>> From<T> for Language {
    fn from(tag: T) -> Self {
        let tag = tag.as_ref().trim().to_ascii_lowercase().replace('_', "-");
        // LettuceDetect's name for Chinese.
        Self(if tag == "cn" { "zh".into() } else { tag })
    }
}

impl Language {
    /// `de`, for `de-at`.
    pub fn primary(&self) -> &str {
        self.0.split('-').next().unwrap_or_default()
    }

    /// The entry for this very tag, or else for its primary language.
    pub fn find_in<'a, T>(&self, map: &'a BTreeMap<Self, T>) -> Option<(&'a Self, &'a T)> {
        map.get_key_value(self).or_else(|| map.get_key_value(&self.primary().into()))
    }
}

impl fmt::Display for Language {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.escape_debug().fmt(formatter)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_tag_finds_itself_or_its_primary_language() {
        let map = [("DE", 1), ("pt-BR", 2), ("cn", 3)].map(|(tag, n)| (tag.into(), n)).into();
        let find = |tag| Language::from(tag).find_in(&map).map(|(_, &number)| number);
        let found = ["de", "de_AT", "PT_br", "zh-Hans", "cn", "pt", ""].map(find);
        assert_eq!(found, [Some(1), Some(1), Some(2), Some(3), Some(3), None, None]);
    }
}
