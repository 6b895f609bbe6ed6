//! `spanwatch data`: labelled rows from captures, from unlabelled material, or from another language.

use std::io::{self, BufWriter, Write};
use std::num::NonZeroU16;
use std::path::PathBuf;

use anyhow::{Context, Result};
use clap::{ArgGroup, Args, Subcommand, ValueEnum};
use fastrand::Rng;
use tokio::task;

use super::device::DeviceFlags;
use super::export::Export;
use super::json;
use crate::encoder::Embedder;
use crate::lab::data::{Row, Selection, read_unlabelled};
use crate::lab::endpoint::Endpoint;
use crate::lab::synth::{Kind, Synthesizer, Words};
use crate::lab::translate::{Aligner, Translation, Translator};
use crate::text::Language;

#[derive(Subcommand)]
pub enum Data {
    /// Print the captured answers that have labels, as rows
    Export(Export),
    /// Print rows made from documents, JSON records or generated tool results, labelled by rule
    Synth(Synth),
    /// Translate labelled rows, and carry their spans over
    Translate(Box<Translate>),
}

impl Data {
    pub async fn run(self) -> Result<()> {
        match self {
            Self::Export(export) => export.run(),
            Self::Synth(synth) => synth.run(),
            Self::Translate(translate) => translate.run().await,
        }
    }
}

#[derive(Args)]
pub struct Synth {
    /// Plain text, or .json and .jsonl files of records or of objects with a text; gzip too
    #[arg(required_unless_present = "kinds", value_name = "FILE")]
    files: Vec<PathBuf>,
    /// The kinds of rows to make, in equal shares [default: a mix of passage, near_miss and record]
    #[arg(long, value_name = "KIND,...", value_delimiter = ',')]
    kinds: Vec<Kind>,
    /// How many prompts to make. Each has several answers
    #[arg(long, value_name = "N", default_value = "1000")]
    prompts: usize,
    /// The same seed and files give the same rows
    #[arg(long, value_name = "N", default_value = "0")]
    seed: u64,
    /// A TOML file of word lists and sentence patterns, in place of the built-in ones
    #[arg(long, value_name = "FILE")]
    words: Option<PathBuf>,
}

impl Synth {
    fn run(self) -> Result<()> {
        let words = Words::read(self.words.as_deref())?;
        let synthesizer = Synthesizer::read(&self.files, words, &self.kinds)?;
        let (mut rng, mut output) = (Rng::with_seed(self.seed), BufWriter::new(io::stdout()));
        for prompt in 1..=self.prompts {
            for (answer, row) in (1..).zip(synthesizer.make(&mut rng)?) {
                let row = Row { id: format!("synth-{}-{prompt}-{answer}", self.seed), ..row };
                json::write(&mut output, &row)?;
            }
        }
        Ok(output.flush()?)
    }
}

#[derive(Args)]
#[command(group = ArgGroup::new("translator").required(true))]
pub struct Translate {
    #[command(flatten)]
    rows: Selection,
    /// The language to reach, such as de or pt-BR
    #[arg(long, value_name = "TAG")]
    to: String,
    /// The JSON Lines to write. Rows that it already has are skipped
    #[arg(long, value_name = "FILE")]
    out: PathBuf,
    /// How spans are carried over [default: tags, or align with --translated]
    #[arg(long)]
    method: Option<Method>,
    /// An OpenAI-compatible URL, such as http://localhost:8000/v1
    #[arg(long, value_name = "URL", group = "translator")]
    endpoint: Option<String>,
    /// The endpoint's model
    #[arg(long, value_name = "NAME", default_value = "default")]
    model: String,
    /// A file with the endpoint's API key
    #[arg(long, value_name = "FILE", requires = "endpoint")]
    key_file: Option<PathBuf>,
    /// Calls to the endpoint at once
    #[arg(long, value_name = "N", default_value = "8")]
    concurrency: NonZeroU16,
    /// Rows that another tool has translated, under the same ids
    #[arg(long, value_name = "FILE", group = "translator")]
    translated: Option<PathBuf>,
    /// The BERT model that alignment compares texts with: a folder, or owner/name on the Hub
    #[arg(
        long,
        value_name = "SOURCE",
        default_value = "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"
    )]
    embedder: String,
    /// Align only to whole words, which is less work
    #[arg(long)]
    whole_words: bool,
    #[command(flatten)]
    device: DeviceFlags,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Method {
    /// Wrap spans in <hal> tags, for the translator to keep
    Tags,
    /// Translate plainly, then find each span by its meaning
    Align,
}

impl Translate {
    async fn run(self) -> Result<()> {
        let rows = self.rows.read()?;
        let (translator, usual) = match &self.translated {
            Some(file) => {
                let given = read_unlabelled(file)?.into_iter().map(|row| (row.id.clone(), row));
                (Translator::Given(given.collect()), Method::Align)
            }
            None => {
                let url = self.endpoint.unwrap_or_default();
                (
                    Translator::Endpoint(Endpoint::new(
                        &url,
                        &self.model,
                        self.key_file.as_deref(),
                    )?),
                    Method::Tags,
                )
            }
        };
        let aligner = if self.method.unwrap_or(usual) == Method::Align {
            let load = move || Embedder::load(self.embedder.parse()?, self.device.start()?);
            let embedder = task::spawn_blocking(load).await?.context("cannot load the embedder")?;
            Some(Aligner::new(embedder, self.whole_words))
        } else {
            None
        };
        let (language, concurrency) =
            (Language::from(&self.to).to_string(), self.concurrency.get().into());
        json::print(
            &Translation { translator, aligner, language, concurrency }
                .run(rows, &self.out)
                .await?,
        )
    }
}
