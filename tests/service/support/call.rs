//! A `Verify` call, as a client that holds the server to its promises on every report.

use futures::channel::mpsc;
use spanwatch::proto::verifier_client::VerifierClient;
use spanwatch::proto::{Report, Span, Start, Token, VerifyRequest, VerifyResponse};
use tonic::transport::Channel;
use tonic::{Code, Status, Streaming};

const TOLERANCE: f32 = 1e-3;

pub struct Call {
    requests: mpsc::UnboundedSender<VerifyRequest>,
    responses: Streaming<VerifyResponse>,
    answer: String,
    settled_spans: Vec<Span>,
    settled_tokens: Vec<Token>,
    pub reports: Vec<Report>,
}

impl Call {
    pub async fn open(mut client: VerifierClient<Channel>) -> Self {
        let (requests, stream) = mpsc::unbounded();
        Self {
            requests,
            responses: client.verify(stream).await.unwrap().into_inner(),
            answer: String::new(),
            settled_spans: Vec::new(),
            settled_tokens: Vec::new(),
            reports: Vec::new(),
        }
    }

    pub fn request(&self, request: VerifyRequest) {
        // If the call has failed, its status says why.
        let _ = self.requests.unbounded_send(request);
    }

    pub fn start(&self, start: &Start) {
        self.request(VerifyRequest::start(start.clone()));
    }

    pub fn send(&mut self, chunk: &str) {
        self.answer.push_str(chunk);
        self.request(VerifyRequest::chunk(chunk));
    }

    /// Sends a chunk, and waits for the report that answers it.
    pub async fn exchange(&mut self, chunk: &str) -> Report {
        self.send(chunk);
        loop {
            let report = self.read().await.unwrap();
            if report.received_bytes as usize == self.answer.len() {
                return report;
            }
        }
    }

    pub fn end(&self) {
        self.requests.close_channel();
    }

    /// Ends the answer, and returns the last report.
    pub async fn finish(&mut self) -> Result<Report, Status> {
        self.end();
        loop {
            let report = self.read().await?;
            if report.done {
                assert_eq!(self.responses.message().await?, None);
                return Ok(report);
            }
        }
    }

    pub async fn read(&mut self) -> Result<Report, Status> {
        let report = self.responses.message().await?.expect("no last report").report.unwrap();
        assert_sound(&report, &self.answer);
        let before = self.reports.last().cloned().unwrap_or_default();
        assert!(report.received_bytes >= before.received_bytes);
        assert!(report.scored_bytes >= before.scored_bytes);
        assert!(report.settled_bytes >= before.settled_bytes);
        assert!(self.reports.is_empty() || report.model_digest == before.model_digest);

        let (mut spans, mut tokens) = (&report.spans[..], &report.tokens[..]);
        if report.done {
            spans = spans.strip_prefix(&*self.settled_spans).expect("settled spans changed");
            tokens = tokens.strip_prefix(&*self.settled_tokens).expect("settled tokens changed");
        }
        assert!(spans.iter().all(|span| span.start_byte >= before.settled_bytes));
        assert!(tokens.iter().all(|token| token.start_byte >= before.settled_bytes));
        self.settled_spans.extend(spans.iter().filter(|span| span.settled).cloned());
        self.settled_tokens.extend(tokens.iter().filter(|token| token.settled));
        self.reports.push(report.clone());
        Ok(report)
    }
}

/// A start that asks for token scores.
pub fn scoring(prompt: &str) -> Start {
    let mut start = Start::new(prompt);
    start.token_scores = true;
    start
}

pub fn words(text: &str) -> impl Iterator<Item = &str> {
    text.split_inclusive(' ')
}

pub fn flagged(report: &Report) -> Vec<&str> {
    report.spans.iter().map(|span| span.text.as_str()).collect()
}

/// What must hold for any one report on `answer`.
pub fn assert_sound(report: &Report, answer: &str) {
    assert!(report.settled_bytes <= report.scored_bytes);
    assert!(report.scored_bytes <= report.received_bytes);
    assert!(report.received_bytes as usize <= answer.len());
    assert!(!report.done || report.received_bytes as usize == answer.len());
    let is_cut = report.reason.contains("leaves out the answer");
    assert!(!report.done || is_cut || report.settled_bytes as usize == answer.len());
    assert!((0.0..=1.0).contains(&report.risk));
    if report.spans.is_empty() && report.tokens.is_empty() {
        return;
    }
    let characters: Vec<char> = answer.chars().collect();
    let by_character = |start, end| String::from_iter(&characters[start as usize..end as usize]);
    let by_byte = |start, end| &answer[start as usize..end as usize];
    for span in &report.spans {
        assert_eq!(by_character(span.start, span.end), span.text);
        assert_eq!(by_byte(span.start_byte, span.end_byte), span.text);
        assert_eq!(span.settled, span.end_byte <= report.settled_bytes);
        assert!(span.end_byte <= report.scored_bytes && span.score <= report.risk);
    }
    assert!(report.spans.is_sorted_by(|a, b| a.end <= b.start));
    for token in &report.tokens {
        assert_eq!(by_character(token.start, token.end), by_byte(token.start_byte, token.end_byte));
    }
}

#[track_caller]
pub fn assert_status(result: Result<Report, Status>, code: Code, cause: &str) {
    let status = result.unwrap_err();
    assert_eq!(status.code(), code, "{status}");
    assert!(status.message().contains(cause), "{status}");
}

/// Two last reports with token scores agree.
#[track_caller]
pub fn assert_same_result(actual: &Report, expected: &Report) {
    let tokens = |report: &Report| -> Vec<_> {
        report.tokens.iter().map(|token| (token.id, token.start, token.end)).collect()
    };
    assert_eq!(tokens(actual), tokens(expected));
    for (actual, expected) in actual.tokens.iter().zip(&expected.tokens) {
        let error = (actual.probability - expected.probability).abs();
        assert!(error <= TOLERANCE, "{actual:?} differs from {expected:?}");
    }
    let spans = |report: &Report| -> Vec<_> {
        report.spans.iter().map(|span| (span.start, span.end)).collect()
    };
    assert_eq!(spans(actual), spans(expected));
    assert!((actual.risk - expected.risk).abs() <= TOLERANCE);
    assert_eq!((actual.coverage, &actual.reason), (expected.coverage, &expected.reason));
}
