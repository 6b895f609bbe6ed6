//! What has been found in an answer, and how much of it the client has been told.

use std::ops::Range;
use std::sync::Arc;
use std::{iter, mem};

use super::coverage::{Reading, Unread};
use super::{Options, Verdict, explain};
use crate::model::{Detector, Score};
use crate::proto::{self, Report};
use crate::telemetry;
use crate::text::{
    Flag, JudgedSentence, Layout, Offset, Offsets, ProvisionalFlags, Token, judge_sentences,
    sentences,
};

pub struct Reporter {
    detector: Arc<Detector>,
    options: Options,
    answered_bytes: usize,
    scored_bytes: usize,
    settled_end: Offset,
    /// Only ever appended to.
    settled: Findings,
    provisional: Option<Findings>,
    drafts: ProvisionalFlags,
    /// All that the last draft flagged, whether or not it was held back.
    last_draft: Vec<Range<u32>>,
    unread: Unread,
    sent_spans: usize,
    sent_tokens: usize,
    has_news: bool,
}

#[derive(Default)]
struct Findings {
    spans: Vec<proto::Span>,
    tokens: Vec<proto::Token>,
    /// `risk` and `reading` cover the whole answer so far, and not only these spans.
    risk: f32,
    reading: Reading,
}

impl Reporter {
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
            drafts: ProvisionalFlags::default(),
            last_draft: Vec::new(),
            unread: Unread::default(),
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

    pub fn leave_unread(&mut self, unread: Unread) {
        self.unread = unread;
    }

    /// Replaces the provisional findings with those in `text`, which follows the settled text.
    pub fn draft(&mut self, text: &str, scored: &[(Token, Score)]) {
        let mut findings = self.judge(text, scored, false);
        if let Some(threshold) = self.detector.thresholds.provisional {
            // A flag on the last word of an open sentence often goes with the next word.
            let before = mem::replace(&mut self.last_draft, code_points(&findings.spans).collect());
            findings.spans.retain(|span| {
                let next = before.partition_point(|flag| flag.end <= span.start);
                span.score > threshold && before.get(next).is_some_and(|flag| flag.start < span.end)
            });
        }
        self.drafts.note(code_points(&findings.spans));
        self.provisional = Some(findings);
    }

    /// Settles `text`, which follows the settled text.
    pub fn settle(&mut self, text: &str, scored: &[(Token, Score)]) {
        let Findings { spans, tokens, risk, reading } = self.judge(text, scored, true);
        self.drafts.settle(code_points(&spans)).for_each(telemetry::count_provisional_span);
        self.settled.spans.extend(spans);
        self.settled.tokens.extend(tokens);
        self.settled.risk = risk;
        self.settled.reading = reading;
        self.settled_end = self.settled_end + Offset::end_of(text);
        self.provisional = None;
    }

    pub fn report(&mut self) -> Report {
        let mut report = self.summary();
        report.spans = self.reported(&self.settled.spans[self.sent_spans..]);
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

    pub fn last_report(&mut self) -> Report {
        let (spans, tokens) =
            (self.reported(&self.settled.spans), mem::take(&mut self.settled.tokens));
        Report { spans, tokens, done: true, ..self.summary() }
    }

    /// The last report with all the evidence that was found, and without tokens.
    pub fn into_kept_report(self) -> Report {
        let summary = self.summary();
        Report { spans: self.settled.spans, done: true, ..summary }
    }

    pub fn update(&self, verdict: &mut Verdict) {
        let Findings { spans, risk, reading, .. } = &self.settled;
        verdict.settled_bytes = self.settled_end.bytes;
        verdict.risk = Some(*risk);
        verdict.coverage = Some(reading.coverage(self.unread).0);
        verdict.spans.extend(code_points(&spans[verdict.spans.len()..]));
    }

    fn reported(&self, spans: &[proto::Span]) -> Vec<proto::Span> {
        let mut spans = spans.to_vec();
        if !self.options.reports_evidence {
            spans.iter_mut().for_each(|span| span.evidence = None);
        }
        spans
    }

    fn summary(&self) -> Report {
        let latest = self.provisional.as_ref().unwrap_or(&self.settled);
        let (coverage, reason) = latest.reading.coverage(self.unread);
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
            threshold: self.options.threshold,
            block_threshold: self.detector.thresholds.block,
            ..Report::default()
        }
    }

    fn judge(&mut self, text: &str, scored: &[(Token, Score)], settled: bool) -> Findings {
        let origin = self.settled_end;
        self.scored_bytes = self.scored_bytes.max(origin.bytes + text.len());
        self.has_news = true;

        let Findings { risk, reading, .. } = self.settled;
        let mut findings = Findings { risk, reading, ..Findings::default() };
        let sentences = match self.detector.layout {
            Layout::Incremental(_) => iter::once(0..text.len()).collect(),
            Layout::Pair(_) => sentences(text),
        };
        let (tokens, scores): (Vec<_>, Vec<_>) = scored.iter().cloned().unzip();
        let prompt = self.options.prompt_sentences.as_ref().filter(|_| settled);
        let span = |Flag { range, score }| {
            let own = &scores[Token::touching(&tokens, &(range.start.bytes..range.end.bytes))];
            let (start, end) = (origin + range.start, origin + range.end);
            proto::Span {
                start: wire(start.chars),
                end: wire(end.chars),
                start_byte: wire(start.bytes),
                end_byte: wire(end.bytes),
                text: text[range.start.bytes..range.end.bytes].to_owned(),
                score,
                settled,
                kind: explain::kind(own).into(),
                evidence: prompt.and_then(|prompt| prompt.attended_by(own)),
            }
        };
        let scored =
            Vec::from_iter(scored.iter().map(|(token, it)| (token.clone(), it.probability)));
        for sentence in judge_sentences(text, sentences, &scored, self.options.threshold) {
            let JudgedSentence { bytes, tokens, flags, risk } = sentence;
            let legibility = self.detector.tokenizer.legibility(&text[bytes.clone()], &tokens);
            findings.spans.extend(flags.into_iter().map(span));
            findings.risk = findings.risk.max(risk);
            findings.reading =
                findings.reading.with_sentence(origin.bytes + bytes.start, legibility);
        }
        if self.options.token_scores {
            let offsets = Offsets::new(text);
            findings.tokens.extend(scored.iter().map(|(token, probability)| {
                let chars = offsets.chars(token.bytes.clone());
                let (start, end) =
                    (origin + offsets.at(chars.start), origin + offsets.at(chars.end));
                proto::Token {
                    start: wire(start.chars),
                    end: wire(end.chars),
                    start_byte: wire(start.bytes),
                    end_byte: wire(end.bytes),
                    probability: *probability,
                    settled,
                    id: token.id,
                }
            }));
        }
        findings
    }
}

fn code_points(spans: &[proto::Span]) -> impl Iterator<Item = Range<u32>> {
    spans.iter().map(|span| span.start..span.end)
}

fn wire(offset: usize) -> u32 {
    u32::try_from(offset).expect("max_answer_bytes is a u32")
}
