//! What is left of the frame at which a response is blocked.

use std::collections::BTreeMap;
use std::slice;

use serde_json::Value;

use super::review::{Decision, Fragment, Review};
use crate::chat::{Data, Format, Text, json};

pub struct Cut {
    /// The text that may pass, in order.
    kept: Vec<Text>,
    /// For each choice that is blocked: where, and the text that is kept there.
    ends: BTreeMap<u64, Text>,
    /// Something is refused whose place we do not know.
    has_unplaced: bool,
}

impl Cut {
    pub fn new(review: &Review, fragments: &[Fragment]) -> Self {
        let mut cut = Self { kept: Vec::new(), ends: BTreeMap::new(), has_unplaced: false };
        for fragment in fragments {
            cut.has_unplaced |= matches!(fragment, Fragment::Refused(None));
            let cleared = review.cleared(fragment);
            let Some(text) = cleared.filter(|it| !cut.ends.contains_key(&it.place.choice)) else {
                continue;
            };
            let mut place = text.place;
            cut.kept.extend(Some(text).filter(|it| !it.text.is_empty()));
            if review.decide(slice::from_ref(fragment)) == Decision::Block {
                // A choice's text stands beside its calls, and stays if one of those is blocked.
                place.call_index = None;
                let here = cut.kept.iter().filter(|kept| kept.place == place);
                let text = here.map(|kept| kept.text.as_str()).collect();
                cut.ends.insert(place.choice, Text { place, text });
            }
        }
        cut
    }

    /// The frame itself is never sent, since fields that we do not know may spell out the rest.
    pub fn last_events(&self, format: &mut dyn Format) -> Vec<Value> {
        self.kept.iter().flat_map(|text| format.write_text(text)).collect()
    }

    pub fn whole(&self, format: &dyn Format, response: &Data) -> String {
        match response {
            Data::Json { text, payload } if !self.has_unplaced && !self.ends.is_empty() => {
                let mut payload = payload.clone();
                self.ends.values().for_each(|end| format.cut(&mut payload, end));
                json::rewritten(text, &payload)
            }
            _ => format.blank().to_string(),
        }
    }
}
