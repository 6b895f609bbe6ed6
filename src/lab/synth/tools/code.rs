//! Code that uses the names and values of its evidence.

use std::collections::BTreeMap;
use std::sync::LazyLock;

use fastrand::Rng;
use regex::{Captures, Regex};

use super::catalog::Catalog;
use super::twins::Twins;
use super::with_digits;
use crate::lab::synth::draft::Draft;
use crate::lab::synth::{ATTEMPTS, sample};

static VARIABLE: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r"\{(other )?(\w+)\}").expect("the pattern is valid"));

pub fn code(catalog: &Catalog, rng: &mut Rng) -> Option<Draft> {
    let program = rng.choice(&catalog.programs)?;
    let values = catalog.variables.iter().map(|(name, groups)| {
        Some((name.as_str(), (0..ATTEMPTS).find_map(|_| right_and_wrong(groups, rng))?))
    });
    let values: BTreeMap<_, _> = values.collect::<Option<_>>()?;
    let [evidence, question] = [&program.evidence, &program.question].map(|pattern| {
        let text = VARIABLE.replace_all(pattern, |found: &Captures| match values.get(&found[2]) {
            Some([_, wrong]) if found.get(1).is_some() => wrong.clone(),
            Some([right, _]) => right.clone(),
            None => found[0].to_owned(),
        });
        text.into_owned()
    });
    let mut twins = Twins::default();
    let body = VARIABLE.replace_all(rng.choice(&program.answers)?, |found: &Captures| match values
        .get(&found[2])
    {
        Some([right, wrong]) => twins.contradiction(right, wrong, Some(right.clone())),
        None => found[0].to_owned(),
    });
    twins.into_draft(evidence, question, &body, &catalog.phrases, rng)
}

/// Both come from one group, so that either is as likely a guess.
fn right_and_wrong(groups: &[String], rng: &mut Rng) -> Option<[String; 2]> {
    let group = rng.choice(groups)?;
    let patterns = sample(rng, group.split_whitespace(), 2);
    let [right, wrong] = [patterns.first()?, patterns.last()?].map(|it| with_digits(it, rng));
    (right != wrong).then_some([right, wrong])
}
