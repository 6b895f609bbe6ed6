//! The kinds of rows that can be made.

use std::fmt;

use clap::ValueEnum;
use serde::{Deserialize, Serialize};

/// Its name is the `task` of its rows.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ValueEnum)]
#[serde(rename_all = "snake_case")]
#[value(rename_all = "snake_case")]
pub enum Kind {
    /// Sentences of a text, with edited facts
    Passage,
    /// A sentence of a text, with a number that is right or almost
    NearMiss,
    /// A sentence of a text, with its own number or another from nearby
    Misplaced,
    /// The fields of a JSON record, in sentences
    Record,
    /// Sentences of a text, against the same text in another language
    Translation,
    /// A sentence of a labelled answer, against the few that support it
    Snippet,
    /// An overview of a business listing and its reviews
    Listing,
    /// A tool result's values in other units, formats and words; needs no file
    Reworded,
    /// Sums, differences and counts over a tool result; needs no file
    Arithmetic,
    /// A tool result as a Markdown table; needs no file
    Table,
    /// Code that uses given names and values; needs no file
    Code,
}

impl Kind {
    /// What its files must hold, if it reads any.
    pub(super) fn material(self) -> Option<&'static str> {
        match self {
            Self::Passage => Some("text"),
            Self::NearMiss | Self::Misplaced => Some("text that has numbers"),
            Self::Record => Some("JSON records"),
            Self::Translation => Some("paragraphs that share a para_id"),
            Self::Snippet => Some("labelled rows with faithful answers"),
            Self::Listing => Some("business listings"),
            Self::Reworded | Self::Arithmetic | Self::Table | Self::Code => None,
        }
    }

    pub(super) fn lacks_material(self) -> String {
        match self.material() {
            Some(material) => format!("the kind {self} needs files of {material}"),
            None => format!("the built-in patterns give no rows of the kind {self}"),
        }
    }
}

impl fmt::Display for Kind {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(formatter)
    }
}
