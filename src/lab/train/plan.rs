//! Every step of a run, laid out before it starts. The same recipe and data give the same plan.

use std::collections::BTreeSet;
use std::num::NonZeroUsize;
use std::path::Path;
use std::slice;

use anyhow::{Result, ensure};
use fastrand::Rng;
use sha2::{Digest, Sha256};

use super::Recipe;
use super::corpus::Corpus;
use super::encode::{Encoded, Encoder};
use crate::lab::data::Row;
use crate::lab::progress;
use crate::text::{Example, Layout, Tokenizer};

const DEFAULT_BATCH_ANSWERS: usize = 16;

pub type Step = Vec<Example>;

pub struct Plan {
    pub epochs: Vec<Vec<Step>>,
    pub validation: Vec<(Row, Encoded)>,
}

impl Plan {
    pub fn new(
        recipe: &Recipe,
        data: &Path,
        tokenizer: &Tokenizer,
        layout: &Layout,
    ) -> Result<Self> {
        let rng = &mut Rng::with_seed(recipe.seed.into());
        let corpus = Corpus::read(recipe, data, rng)?;
        let encoder = Encoder { tokenizer, layout, recipe, unfinished: recipe.unfinished.0 };

        let mut epochs = Vec::new();
        for epoch in
            progress::bar("preparing", recipe.epochs.get().into()).wrap_iter(0..recipe.epochs.get())
        {
            let mut examples = Vec::new();
            for group in corpus.epoch(epoch.into(), rng)? {
                let encoded = encoder.encode(&group, rng)?.into_iter();
                examples.extend(encoded.filter(|encoded| !encoded.tokens.is_empty()));
            }
            ensure!(!examples.is_empty(), "no answer is left to train on");
            if epoch == 0 {
                let total =
                    |count: fn(&Encoded) -> usize| examples.iter().map(count).sum::<usize>();
                tracing::info!(
                    answers = total(|it| it.answers),
                    tokens = total(|it| it.example.ids.len()),
                    cut_to_fit = total(|it| if it.is_cut { it.answers } else { 0 }),
                    held_out = corpus.validation.len(),
                    "an epoch has"
                );
            }
            rng.shuffle(&mut examples);
            epochs.push(batches(examples, recipe));
        }

        let (encoder, mut validation) = (Encoder { unfinished: 0.0, ..encoder }, Vec::new());
        for row in corpus.validation {
            let encoded = encoder.encode(slice::from_ref(&row), rng)?.remove(0);
            validation.push((row, encoded));
        }
        Ok(Self { epochs, validation })
    }

    /// Every token id that the run reads, sorted.
    pub fn ids(&self) -> Vec<u32> {
        let mut ids = BTreeSet::new();
        self.examples().for_each(|example| ids.extend(&example.ids));
        ids.into_iter().collect()
    }

    /// A hash of every token and label, which tells whether a saved run had the same data.
    pub fn fingerprint(&self) -> u64 {
        let mut hasher = Sha256::new();
        for Example { ids, targets, .. } in self.examples() {
            let numbers = ids.iter().copied().chain(targets.iter().map(|it| it.label.to_bits()));
            hasher.update(numbers.flat_map(u32::to_le_bytes).collect::<Vec<_>>());
        }
        hasher.finalize()[..6].iter().fold(0, |number, &byte| number << 8 | u64::from(byte))
    }

    fn examples(&self) -> impl Iterator<Item = &Example> {
        let held_out = self.validation.iter().map(|(_, encoded)| &encoded.example);
        self.epochs.iter().flatten().flatten().chain(held_out)
    }
}

fn batches(examples: Vec<Encoded>, recipe: &Recipe) -> Vec<Step> {
    let batches = match recipe.batch_tokens {
        Some(tokens) => pack(examples, tokens.get(), |encoded| encoded.example.ids.len()),
        None => {
            let answers = recipe.batch_answers.map_or(DEFAULT_BATCH_ANSWERS, NonZeroUsize::get);
            pack(examples, answers, |encoded| encoded.answers)
        }
    };
    batches.into_iter().map(|batch| batch.into_iter().map(|it| it.example).collect()).collect()
}

/// Runs of `items` whose sizes add up to at most `limit`. An item that is larger goes alone.
pub fn pack<T>(
    items: impl IntoIterator<Item = T>,
    limit: usize,
    size: fn(&T) -> usize,
) -> Vec<Vec<T>> {
    let (mut runs, mut filled) = (Vec::<Vec<T>>::new(), 0);
    for item in items {
        filled += size(&item);
        match runs.last_mut() {
            Some(run) if filled <= limit => run.push(item),
            _ => {
                filled = size(&item);
                runs.push(vec![item]);
            }
        }
    }
    runs
}
