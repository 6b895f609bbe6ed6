//! Overviews of a business from its listing and reviews, as in RAGTruth's data-to-text task.

mod overview;
mod patterns;

use std::collections::BTreeMap;
use std::path::PathBuf;

use anyhow::Result;
use fastrand::Rng;
use serde::Deserialize;
use serde_json::Value;

use super::draft::Draft;
use super::material::is_json;
use crate::lab::data::{Entry, entries};
use overview::Overview;
use patterns::Patterns;

const ANSWERS: usize = 3;

pub struct Listings {
    /// Each with the text in which a prompt gives it.
    all: Vec<(Business, String)>,
    patterns: Patterns,
}

#[derive(Deserialize)]
struct Business {
    name: String,
    address: String,
    city: String,
    business_stars: f64,
    hours: Option<BTreeMap<String, Option<String>>>,
    #[serde(default)]
    attributes: Value,
    #[serde(default)]
    review_info: Vec<Review>,
}

#[derive(Deserialize)]
struct Review {
    review_stars: f64,
    review_text: String,
}

impl Listings {
    pub fn read(files: &[PathBuf]) -> Result<Self> {
        let is_listing = |entry: &Entry| {
            entry.get("record").is_some_and(|record| record.get("business_stars").is_some())
        };
        let mut all = Vec::new();
        for file in files.iter().filter(|file| is_json(file)) {
            for entry in entries(file)?.into_iter().filter(is_listing) {
                all.push(entry.read(|entry| {
                    let prompt = entry.take("prompt")?;
                    let text = prompt.or_else(|| entry.get("record").map(Value::to_string));
                    Ok((entry.require("record")?, text.unwrap_or_default()))
                })?);
            }
        }
        Ok(Self { all, patterns: Patterns::built_in()? })
    }

    pub fn draft(&self, rng: &mut Rng) -> Option<Draft> {
        let ((business, text), (other, _)) = (rng.choice(&self.all)?, rng.choice(&self.all)?);
        let overview = Overview { business, other, patterns: &self.patterns };
        let answers = (0..ANSWERS).map(|_| overview.write(rng)).collect();
        Some(Draft { context: vec![text.clone()], prompt: String::new(), answers })
    }
}

impl Business {
    /// In lower case, of the reviews whose stars count.
    fn reviews(&self, counts: fn(f64) -> bool) -> String {
        let reviews = self.review_info.iter().filter(|review| counts(review.review_stars));
        Vec::from_iter(reviews.map(|review| review.review_text.to_lowercase())).join(" ")
    }

    fn hours_on(&self, day: &str) -> Option<&str> {
        self.hours.as_ref()?.get(day)?.as_deref()
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::lab::data::Row;

    #[test]
    fn a_claim_is_labelled_exactly_if_the_listing_does_not_support_it() {
        let business = json!({
            "name": "Lind's", "address": "4 Pier St", "city": "Sellin", "business_stars": 4.5,
            "hours": { "Monday": "9:0-17:30", "Tuesday": "9:0-17:30" },
            "attributes": { "OutdoorSeating": true, "WiFi": "no", "Music": null },
        });
        let all = vec![(serde_json::from_value(business).unwrap(), String::new())];
        let listings = Listings { all, patterns: Patterns::built_in().unwrap() };
        let rng = &mut Rng::with_seed(1);
        let rows = (0..1000).flat_map(|_| listings.draft(rng).unwrap().into_rows(&Row::default()));
        let rows = Vec::from_iter(rows);
        for (claim, is_wrong) in [
            ("offers outdoor seating", false),
            ("not offer outdoor seating", true),
            ("offers WiFi", true),
            ("not offer WiFi", false),
            ("offers music", true),
            ("Monday to Tuesday", false),
            ("to Friday", true),
            ("5:30 PM", false),
            ("6:30 PM", true),
        ] {
            let found = rows.iter().filter_map(|row| {
                Some(row.hard_labels()[row.answer.find(claim)? + claim.len() - 1])
            });
            let found = Vec::from_iter(found);
            assert!(!found.is_empty() && found.iter().all(|&it| it == is_wrong), "{claim}");
        }
    }
}
