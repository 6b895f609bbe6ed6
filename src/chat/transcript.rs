//! What a response has said so far. Streams repeat their texts whole, and some send no deltas, so
//! this tells a repetition from text that is new.

use std::collections::{BTreeMap, HashSet};

use super::{Event, Place, Text};

#[derive(Default)]
pub struct Transcript {
    texts: BTreeMap<Place, String>,
    arguments: BTreeMap<Place, String>,
}

impl Transcript {
    pub fn add_text(&mut self, place: Place, text: &str, events: &mut Vec<Event>) {
        if !text.is_empty() {
            self.texts.entry(place).or_default().push_str(text);
            events.push(Event::Text(Text { place, text: text.into() }));
        }
    }

    /// `whole` should be all the text at `place`. If it is another, it is an answer of its own.
    pub fn repeat_text(&mut self, place: Place, whole: &str, events: &mut Vec<Event>) {
        let rest = unseen(self.texts.get(&place), whole).unwrap_or_else(|| {
            self.texts.remove(&place);
            events.push(Event::Break(place.choice));
            whole
        });
        self.add_text(place, rest, events);
    }

    pub fn add_call(&mut self, place: Place, name: &str, arguments: &str, events: &mut Vec<Event>) {
        if !arguments.is_empty() || !self.arguments.contains_key(&place) {
            self.arguments.entry(place).or_default().push_str(arguments);
            events.push(Event::Call { place, name: name.into(), arguments: arguments.into() });
        }
    }

    /// As [`Self::repeat_text`], for a call's arguments.
    pub fn repeat_call(&mut self, place: Place, name: &str, whole: &str, events: &mut Vec<Event>) {
        let rest = unseen(self.arguments.get(&place), whole).unwrap_or_else(|| {
            self.replace_call(place, events);
            whole
        });
        self.add_call(place, name, rest, events);
    }

    /// Another call follows at the same place.
    pub fn replace_call(&mut self, place: Place, events: &mut Vec<Event>) {
        events.extend(self.arguments.remove(&place).map(|_| Event::CallEnd(place)));
    }

    pub fn has_call(&self, place: Place) -> bool {
        self.arguments.contains_key(&place)
    }

    /// All texts and arguments, trimmed, wherever they stood.
    pub fn all(&self) -> HashSet<String> {
        self.texts.values().chain(self.arguments.values()).map(|text| text.trim().into()).collect()
    }
}

/// What `whole` adds to `seen`, or `None` if the two disagree.
fn unseen<'a>(seen: Option<&String>, whole: &'a str) -> Option<&'a str> {
    let seen = seen.map_or("", String::as_str);
    let is_repeated = || seen.trim_start().starts_with(whole.trim());
    whole.strip_prefix(seen).or_else(|| is_repeated().then_some(""))
}
