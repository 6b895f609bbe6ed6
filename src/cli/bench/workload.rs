//! Seeded prompts and answers of real sentences, measured in the server's own tokens.

use std::iter;

use anyhow::{Context, Result};
use clap::{Args, value_parser};
use fastrand::Rng;
use serde::Serialize;

use crate::cli::client::Client;
use crate::cli::connect::explain;
use crate::proto::{CheckRequest, Start};

const TOWNS: [&str; 8] = ["Tartu", "Porto", "Graz", "Leiden", "Turku", "Lyon", "Brno", "Cork"];
/// About 25 tokens on average. An update costs its sentence so far, so this length matters.
const PATTERNS: [&str; 5] = [
    " The library of {town} opened in {year} and now lends about {count} books every week.",
    " After the flood of {year}, the council of {town} rebuilt the old harbour wall in granite, \
     and added a footpath that {count} people use each day.",
    " A direct train has linked {town} to the coast since {year}.",
    " According to a survey taken in {year}, roughly {count} households in {town} heat their \
     homes with wood, although that number has been falling for some time.",
    " Visitors to {town} can climb the {count} steps of the water tower for a view of the valley.",
];

/// The conversation workload.
pub const TURNS: usize = 6;
const SYSTEM_TOKENS: u32 = 800;
const PASSAGES: usize = 3;
const PASSAGE_TOKENS: u32 = 300;
const QUESTION_TOKENS: u32 = 30;
const REPLY_TOKENS: u32 = 80;

#[derive(Args, Clone, Copy)]
pub struct Sizes {
    /// Tokens in each prompt
    #[arg(long, value_name = "N", default_value_t = Self::STANDARD.prompt_tokens, value_parser = value_parser!(u32).range(..=1_000_000))]
    pub prompt_tokens: u32,
    /// Tokens in each answer
    #[arg(long, value_name = "N", default_value_t = Self::STANDARD.answer_tokens, value_parser = value_parser!(u32).range(1..=1_000_000))]
    pub answer_tokens: u32,
    /// Tokens in each chunk of an answer
    #[arg(long, value_name = "N", default_value_t = Self::STANDARD.chunk_tokens, value_parser = value_parser!(u32).range(1..=1_000_000))]
    pub chunk_tokens: u32,
}

impl Sizes {
    pub const STANDARD: Self = Self { prompt_tokens: 600, answer_tokens: 200, chunk_tokens: 8 };

    pub fn chunks(&self) -> u32 {
        self.answer_tokens.div_ceil(self.chunk_tokens)
    }
}

#[derive(Serialize)]
pub struct Job {
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub context: Vec<String>,
    pub prompt: String,
    pub chunks: Vec<String>,
}

impl Job {
    pub fn start(&self, options: &Start) -> Start {
        Start { context: self.context.clone(), prompt: self.prompt.clone(), ..options.clone() }
    }
}

pub struct Workload {
    /// The text of each token of each sentence.
    sentences: Vec<Vec<String>>,
}

impl Workload {
    /// Has the server tokenize the sentences, which also warms it up.
    pub async fn new(client: &Client, options: &Start) -> Result<Self> {
        let (mut rng, mut sentences) = (Rng::with_seed(0), Vec::new());
        for town in TOWNS {
            for pattern in PATTERNS {
                let text = (pattern.replace("{town}", town))
                    .replace("{year}", &rng.u32(1800..2020).to_string())
                    .replace("{count}", &rng.u32(100..900).to_string());
                let request =
                    CheckRequest::new(Start { token_scores: true, ..options.clone() }, &text);
                let report = client.check(request).await.map_err(explain)?;
                let ends = report.tokens.into_iter().map(|token| token.end_byte as usize);
                sentences.push(
                    cut(&text, ends).context("the server did not tokenize a whole sentence")?,
                );
            }
        }
        Ok(Self { sentences })
    }

    pub fn job(&self, sizes: Sizes, prompt_seed: u64, answer_seed: u64) -> Job {
        Job {
            context: Vec::new(),
            prompt: self.tokens(prompt_seed, sizes.prompt_tokens).concat(),
            chunks: self.chunks(!answer_seed, sizes.answer_tokens, sizes.chunk_tokens),
        }
    }

    /// Each turn's context is the system prompt, which all conversations share, the passages, of
    /// which it has replaced one, and the earlier turns.
    pub fn conversation(&self, chunk_tokens: u32, seed: u64) -> Vec<Job> {
        let mut rng = Rng::with_seed(seed);
        let text = |seed, count| self.tokens(seed, count).concat();
        let mut context = vec![text(0, SYSTEM_TOKENS)];
        context.extend((0..PASSAGES).map(|_| text(rng.u64(..), PASSAGE_TOKENS)));
        let turn = |turn: usize| {
            context[1 + turn % PASSAGES] = text(rng.u64(..), PASSAGE_TOKENS);
            let job = Job {
                context: context.clone(),
                prompt: text(rng.u64(..), QUESTION_TOKENS),
                chunks: self.chunks(rng.u64(..), REPLY_TOKENS, chunk_tokens),
            };
            context.extend([job.prompt.clone(), job.chunks.concat()]);
            job
        };
        (0..TURNS).map(turn).collect()
    }

    fn chunks(&self, seed: u64, count: u32, chunk_tokens: u32) -> Vec<String> {
        self.tokens(seed, count).chunks(chunk_tokens as usize).map(<[_]>::concat).collect()
    }

    fn tokens(&self, seed: u64, count: u32) -> Vec<&str> {
        let mut rng = Rng::with_seed(seed);
        let sentences = iter::repeat_with(|| &self.sentences[rng.usize(..self.sentences.len())]);
        sentences.flatten().map(String::as_str).take(count as usize).collect()
    }
}

/// `None` unless the last of `ends` is the text's.
fn cut(text: &str, ends: impl Iterator<Item = usize>) -> Option<Vec<String>> {
    let (mut pieces, mut start) = (Vec::new(), 0);
    for end in ends {
        pieces.push(text.get(start..end)?.to_owned());
        start = end;
    }
    (start == text.len()).then_some(pieces)
}
