//! A folder of prompt templates, named as LettuceDetect names its own.

use std::collections::BTreeMap;
use std::fs;
use std::path::Path;

use anyhow::{Context, Result, ensure};

use crate::decode;
use crate::text::{Language, PromptText, Template};

const DEFAULT_LANGUAGE: &str = "en";

pub struct Templates {
    /// Has `fallback`.
    question: BTreeMap<Language, Template>,
    /// For passages that come without a question.
    summary: BTreeMap<Language, Template>,
    fallback: Language,
}

impl Templates {
    /// `fallback` serves the calls that give no language, or one without a template.
    pub fn read(folder: &Path, fallback: Option<&Language>) -> Result<Self> {
        let fallback = fallback.cloned().unwrap_or_else(|| DEFAULT_LANGUAGE.into());
        let question = read_all(folder, "qa_prompt_")?;
        let found = fallback.find_in(&question).map(|(language, _)| language.clone());
        let fallback = found.with_context(|| {
            format!("{} has no qa_prompt_{fallback}.txt (template_language)", folder.display())
        })?;
        Ok(Self { question, summary: read_all(folder, "summary_prompt_")?, fallback })
    }

    pub fn fill(&self, language: &Language, passages: &[String], question: &str) -> PromptText {
        let language = language.find_in(&self.question).map_or(&self.fallback, |(found, _)| found);
        let summary = self.summary.get(language).filter(|_| question.is_empty());
        summary.unwrap_or(&self.question[language]).fill(language, passages, question)
    }
}

/// The templates in the files `PREFIX` + language + `.txt`.
fn read_all(folder: &Path, prefix: &str) -> Result<BTreeMap<Language, Template>> {
    let entries = fs::read_dir(folder);
    let mut templates = BTreeMap::new();
    for entry in
        entries.with_context(|| format!("cannot read templates in {}", folder.display()))?
    {
        let entry = entry?;
        let (name, path) = (entry.file_name().to_string_lossy().to_lowercase(), entry.path());
        let Some(language) = name.strip_prefix(prefix).and_then(|rest| rest.strip_suffix(".txt"))
        else {
            continue;
        };
        // Python reads every kind of line end as \n.
        let text = decode::read_file(&path)?.replace("\r\n", "\n").replace('\r', "\n");
        let template = text.parse().with_context(|| path.display().to_string())?;
        let is_first = templates.insert(language.into(), template).is_none();
        ensure!(is_first, "{} is the second template for its language", path.display());
    }
    Ok(templates)
}
