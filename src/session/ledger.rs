//! What has been found in an answer, and how much of it the client has been told.

use std::sync::Arc;

use super::Options;
use super::coverage::Reading;
use crate::model::Detector;
use crate::proto::{self, Report};
use crate::text::{CharacterScores, Flag, Offset, Offsets, Token};

pub struct Ledger {
    detector: Arc<Detector>,
    options: Options,
    answered_bytes: usize,
    scored_bytes: usize,
    settled_end: Offset,
    /// Only ever appended to.
    settled: Findings,
    provisional: Option<Findings>,
    sent_spans: usize,
    sent_tokens: usize,
    has_news: bool,
}

#[derive(Default)]
struct Findings {
    spans: Vec<proto::Span>,
    tokens: Vec<proto::Token>,
    /// These two cover the answer from its start.
    risk: f32,
    reading: Reading,
}

impl Ledger {
    pub fn new(detector: Arc<Detector>, options: Options) -> Self {
        let reading = Reading::new(options.prompt_legibility);
        Self {
            detector,
            options,
            answered_bytes: 0,
            scored_bytes: 0,
            settled_end: Offset::default(),
            settled: Findings { reading, ..Findings::default() },
            provisional: None,
            sent_spans: 0,
            sent_tokens: 0,
            has_news: false,
        }
    }

    pub fn answered_bytes(&self) -> usize {
        self.answered_bytes
    }

    pub fn settled_bytes(&self) -> usize {
        self.settled_end.bytes
    }

    pub fn has_news(&self) -> bool {
        self.has_news
    }

    pub fn owe_report(&mut self) {
        self.has_news = true;
    }

    pub fn answer_up_to(&mut self, bytes: usize) {
        self.has_news |= bytes > self.answered_bytes;
        self.answered_bytes = self.answered_bytes.max(bytes);
    }

    /// Replaces the provisional findings with those in `text`, which follows the settled text.
    pub fn draft(&mut self, text: &str, scored: &[(Token, f32)]) {
        self.provisional = Some(self.judge(text, scored, false));
    }

    /// Settles `sentence`, which follows the settled text.
    pub fn settle(&mut self, sentence: &str, scored: &[(Token, f32)]) {
        let Findings { spans, tokens, risk, reading } = self.judge(sentence, scored, true);
        self.settled.spans.extend(spans);
        self.settled.tokens.extend(tokens);
        self.settled.risk = risk;
        self.settled.reading = reading;
        self.settled_end = self.settled_end + Offset::end_of(sentence);
        self.provisional = None;
    }

    pub fn report(&mut self) -> Report {
        let mut report = self.summary();
        report.spans = self.settled.spans[self.sent_spans..].to_vec();
        report.tokens = self.settled.tokens[self.sent_tokens..].to_vec();
        if let Some(provisional) = &self.provisional {
            report.spans.extend_from_slice(&provisional.spans);
            report.tokens.extend_from_slice(&provisional.tokens);
        }
        self.sent_spans = self.settled.spans.len();
        self.sent_tokens = self.settled.tokens.len();
        self.has_news = false;
        report
    }

    pub fn last_report(self) -> Report {
        let summary = self.summary();
        Report { spans: self.settled.spans, tokens: self.settled.tokens, done: true, ..summary }
    }

    fn summary(&self) -> Report {
        let latest = self.provisional.as_ref().unwrap_or(&self.settled);
        let (coverage, reason) = latest.reading.coverage();
        Report {
            received_bytes: wire(self.answered_bytes),
            scored_bytes: wire(self.scored_bytes),
            settled_bytes: wire(self.settled_end.bytes),
            risk: latest.risk,
            coverage: coverage.into(),
            reason,
            closed_book: self.options.closed_book,
            model: self.detector.name.clone(),
            model_digest: self.detector.digest.clone(),
            request_id: self.options.request_id.clone(),
            ..Report::default()
        }
    }

    fn judge(&mut self, text: &str, scored: &[(Token, f32)], settled: bool) -> Findings {
        let origin = self.settled_end;
        self.scored_bytes = self.scored_bytes.max(origin.bytes + text.len());
        self.has_news = true;

        let offsets = Offsets::new(text);
        let ranges = scored.iter().map(|(token, probability)| (token.bytes.clone(), *probability));
        let scores = CharacterScores::new(text, &offsets, ranges);
        let span = |Flag { range, score }| {
            let (start, end) = (origin + range.start, origin + range.end);
            proto::Span {
                start: wire(start.chars),
                end: wire(end.chars),
                start_byte: wire(start.bytes),
                end_byte: wire(end.bytes),
                text: text[range.start.bytes..range.end.bytes].to_owned(),
                score,
                settled,
            }
        };
        let token = |(token, probability): &(Token, f32)| {
            let chars = offsets.chars(token.bytes.clone());
            let (start, end) = (origin + offsets.at(chars.start), origin + offsets.at(chars.end));
            proto::Token {
                start: wire(start.chars),
                end: wire(end.chars),
                start_byte: wire(start.bytes),
                end_byte: wire(end.bytes),
                probability: *probability,
                settled,
                id: token.id,
            }
        };
        let reported = if self.options.token_scores { scored } else { &[] };
        let legibility =
            self.detector.tokenizer.legibility(text, scored.iter().map(|(token, _)| token));
        Findings {
            spans: scores.flags(self.options.threshold).into_iter().map(span).collect(),
            tokens: reported.iter().map(token).collect(),
            risk: self.settled.risk.max(scores.highest()),
            reading: self.settled.reading.with_sentence(origin.bytes, legibility),
        }
    }
}

fn wire(offset: usize) -> u32 {
    u32::try_from(offset).expect("max_answer_bytes is a u32")
}
