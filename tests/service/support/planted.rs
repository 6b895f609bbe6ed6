//! A folder with a recipe and rows for a planted task: the number 77 is never supported.

use std::fs;
use std::path::PathBuf;
use std::process::Command;

use fastrand::Rng;
use serde_json::{Value, json};
use tempfile::TempDir;

use super::lab::write_rows;
use super::{spanwatch, stdout};

pub const RECIPE: &str = r#"
    rate = 0.006
    warmup = 0.1
    epochs = 5
    batch_answers = 4
    dropout = 0.02
    pass_tokens = 200
    [[data]]
    files = ["train*.jsonl"]
    [[data]]
    files = ["held-out.jsonl"]
    validation = 1
"#;

pub struct Lab(pub TempDir);

impl Lab {
    pub fn new() -> Self {
        let (folder, rng) = (TempDir::new().unwrap(), &mut Rng::with_seed(1));
        let words = ["the", "bridge", "opened", "in", "a", "day", "is", "long", "1931", "77"];
        let mut text = |sentences: usize| {
            let mut sentence = || [(); 6].map(|()| rng.choice(words).unwrap()).join(" ") + ".";
            (0..sentences).map(|_| sentence()).collect::<Vec<_>>().join(" ")
        };
        for (name, prompts, sentences) in [("train.jsonl", 32, 2), ("held-out.jsonl", 4, 14)] {
            let rows = (0..prompts).flat_map(|_| {
                let prompt = text(sentences);
                [text(sentences), text(1)].map(|answer| {
                    let spans: Vec<_> =
                        answer.match_indices("77").map(|(at, _)| [at, at + 2]).collect();
                    json!({ "prompt": prompt, "answer": answer, "spans": spans })
                })
            });
            write_rows(folder.path(), name, rows);
        }
        fs::write(folder.path().join("recipe.toml"), RECIPE).unwrap();
        Self(folder)
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    pub fn train(&self, out: &str, base: &str, changes: &[&str]) -> Command {
        let mut command = spanwatch();
        command.args(["train", "--device", "cpu", "--threads", "1"]).arg(self.path("recipe.toml"));
        command.arg("--out").arg(self.path(out)).arg(format!("--set=base={base}"));
        command.args(changes.iter().map(|change| format!("--set={change}")));
        command
    }

    /// Trains, and returns the record of the run.
    pub fn trained(&self, out: &str, base: &str, changes: &[&str]) -> Value {
        stdout(self.train(out, base, changes).output().unwrap());
        self.record(out)
    }

    pub fn record(&self, out: &str) -> Value {
        serde_json::from_slice(&fs::read(self.path(out).join("training.json")).unwrap()).unwrap()
    }
}
