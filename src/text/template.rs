//! A prompt template, in the syntax of Python's `string.Template`.

use std::str::FromStr;
use std::sync::LazyLock;

use regex::Regex;

use super::{Language, PromptText};

static PLACEHOLDER: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r"\$(?:\$|\{[^}\n]*\}|(?-u:\w)*)").expect("the pattern is valid"));

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum TemplateError {
    #[error(
        "{0:?} is not ${{question}}, ${{context}}, ${{text}} or ${{num_passages}}; write $$ for $"
    )]
    Placeholder(String),
    #[error("a template needs ${{context}} or ${{text}} exactly once")]
    Passages,
}

#[derive(Debug)]
pub struct Template(Vec<Part>);

#[derive(Debug, PartialEq, Eq)]
enum Part {
    Literal(String),
    Question,
    Passages,
    PassageCount,
}

impl FromStr for Template {
    type Err = TemplateError;

    fn from_str(text: &str) -> Result<Self, TemplateError> {
        let (mut parts, mut read) = (Vec::new(), 0);
        for found in PLACEHOLDER.find_iter(text) {
            parts.push(Part::Literal(text[read..found.start()].into()));
            parts.push(match found.as_str()[1..].trim_matches(['{', '}']) {
                "$" => Part::Literal("$".into()),
                "question" => Part::Question,
                "context" | "text" => Part::Passages,
                "num_passages" => Part::PassageCount,
                _ => return Err(TemplateError::Placeholder(found.as_str().into())),
            });
            read = found.end();
        }
        parts.push(Part::Literal(text[read..].into()));
        match parts.iter().filter(|part| **part == Part::Passages).count() {
            1 => Ok(Self(parts)),
            _ => Err(TemplateError::Passages),
        }
    }
}

impl Template {
    pub fn fill(&self, language: &Language, passages: &[String], question: &str) -> PromptText {
        let (mut text, mut evidence) = (String::new(), 0..0);
        for part in &self.0 {
            match part {
                Part::Literal(literal) => text.push_str(literal),
                Part::Question => text.push_str(question),
                Part::PassageCount => text.push_str(&passages.len().to_string()),
                Part::Passages => {
                    let (start, label) = (text.len(), passage_label(language));
                    for (number, passage) in (1..).zip(passages) {
                        let separator = if number == 1 { "" } else { "\n" };
                        text.push_str(&format!("{separator}{label} {number}: {passage}"));
                    }
                    evidence = start..text.len();
                }
            }
        }
        PromptText { text, evidence, parts: Vec::new() }
    }
}

/// The word that LettuceDetect's models saw before each passage's number.
fn passage_label(language: &Language) -> &'static str {
    match language.primary() {
        "de" => "Passage",
        "es" => "pasaje",
        "hu" => "szövegrészlet",
        "it" => "brano",
        "pl" => "fragment",
        "zh" => "段落",
        _ => "passage",
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn passages_are_numbered_and_users_text_is_never_expanded() {
        let template: Template = "$$1 ${question} ($num_passages)\n${context}!".parse().unwrap();
        let passages = ["uno ${question}".to_owned(), String::new()];
        let PromptText { text, evidence, .. } =
            template.fill(&"es-MX".into(), &passages, "$context");
        assert_eq!(text, "$1 $context (2)\npasaje 1: uno ${question}\npasaje 2: !");
        assert_eq!(&text[evidence], "pasaje 1: uno ${question}\npasaje 2: ");
    }

    #[test]
    fn a_bad_template_is_refused() {
        let error = |text: &str| text.parse::<Template>().unwrap_err();
        for placeholder in ["${answer}", "$5", "$", "${ context }"] {
            let text = format!("${{context}} {placeholder}");
            assert_eq!(error(&text), TemplateError::Placeholder(placeholder.into()));
        }
        for text in ["", "${question}", "${context} ${text}"] {
            assert_eq!(error(text), TemplateError::Passages);
        }
    }
}
