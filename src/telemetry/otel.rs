//! Each check as an OpenTelemetry span, and its verdict as the event `gen_ai.evaluation.result`.
//!
//! The SDK sends them from threads of its own, and drops what a collector is too slow for.

use std::collections::HashMap;
use std::sync::OnceLock;
use std::time::{Duration, SystemTime};
use std::{env, thread};

use anyhow::{Context as _, Result};
use opentelemetry::logs::{AnyValue, LogRecord, Logger, LoggerProvider, Severity};
use opentelemetry::propagation::TextMapPropagator;
use opentelemetry::trace::{
    Span, SpanContext, SpanKind, Status, TraceContextExt, Tracer, TracerProvider,
};
use opentelemetry::{Context, KeyValue, Value};
use opentelemetry_otlp::{LogExporter, SpanExporter};
use opentelemetry_sdk::Resource;
use opentelemetry_sdk::logs::{SdkLogger, SdkLoggerProvider};
use opentelemetry_sdk::propagation::TraceContextPropagator;
use opentelemetry_sdk::trace::{SdkTracer, SdkTracerProvider};

use super::{Failure, coverage_label};
use crate::proto::Coverage;
use crate::session::Verdict;

const NAME: &str = "spanwatch";
const CONTENT_VARIABLE: &str = "OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT";

static EXPORTERS: OnceLock<Exporters> = OnceLock::new();

struct Exporters {
    traces: Option<(SdkTracer, SdkTracerProvider)>,
    logs: Option<(SdkLogger, SdkLoggerProvider)>,
    wants_text: bool,
}

/// The caller's span, if it named a valid one.
#[derive(Clone, Default)]
pub struct TraceParent(Option<SpanContext>);

impl TraceParent {
    /// `header` gives the value of one of the request's headers, or nothing.
    pub fn read<'a>(header: impl Fn(&str) -> &'a str) -> Self {
        if EXPORTERS.get().is_none() {
            return Self(None);
        }
        let propagator = TraceContextPropagator::new();
        let headers = propagator.fields().map(|name| (name.to_owned(), header(name).to_owned()));
        let context =
            propagator.extract_with_context(&Context::new(), &headers.collect::<HashMap<_, _>>());
        Self(Some(context.span().span_context().clone()).filter(SpanContext::is_valid))
    }

    pub fn or(self, other: Self) -> Self {
        Self(self.0.or(other.0))
    }
}

/// One call that has ended.
pub struct Check<'a> {
    pub parent: &'a TraceParent,
    pub began: SystemTime,
    pub route: &'a str,
    pub verdict: &'a Verdict,
    pub failure: Option<Failure>,
    /// Empty unless [`wants_text`].
    pub flagged_text: &'a [String],
}

/// Does nothing unless the `OTEL_*` variables ask for a signal.
pub fn install() -> Result<()> {
    let mut resource = Resource::builder();
    let names_service = variable("OTEL_RESOURCE_ATTRIBUTES").contains("service.name=");
    if variable("OTEL_SERVICE_NAME").is_empty() && !names_service {
        resource = resource.with_service_name(NAME);
    }
    let resource = resource.build();
    let mut exporters =
        Exporters { traces: None, logs: None, wants_text: variable(CONTENT_VARIABLE) == "true" };
    if is_asked_for("TRACES") {
        let exporter = SpanExporter::builder().build().context("bad OTEL_ variable for traces")?;
        let provider = SdkTracerProvider::builder().with_resource(resource.clone());
        let provider = provider.with_batch_exporter(exporter).build();
        exporters.traces = Some((provider.tracer(NAME), provider));
    }
    if is_asked_for("LOGS") {
        let exporter = LogExporter::builder().build().context("bad OTEL_ variable for logs")?;
        let provider = SdkLoggerProvider::builder().with_resource(resource);
        let provider = provider.with_batch_exporter(exporter).build();
        exporters.logs = Some((provider.logger(NAME), provider));
    }
    if exporters.traces.is_some() || exporters.logs.is_some() {
        EXPORTERS.get_or_init(|| exporters);
    }
    Ok(())
}

/// Blocks until what waits has been sent, or `patience` has passed.
pub fn shut_down(patience: Duration) {
    let Some(Exporters { traces, logs, .. }) = EXPORTERS.get() else { return };
    thread::scope(|scope| {
        scope.spawn(|| traces.as_ref().map(|(_, it)| it.shutdown_with_timeout(patience)));
        logs.as_ref().map(|(_, it)| it.shutdown_with_timeout(patience));
    });
}

pub fn wants_text() -> bool {
    EXPORTERS.get().is_some_and(|exporters| exporters.wants_text)
}

impl Check<'_> {
    pub fn export(self) {
        let Some(Exporters { traces, logs, .. }) = EXPORTERS.get() else { return };
        let (attributes, mut evaluated) = (self.attributes(), self.parent.0.clone());
        if let Some((tracer, _)) = traces {
            let parent = evaluated.clone().map(|it| Context::new().with_remote_span_context(it));
            let span = tracer.span_builder("spanwatch check").with_kind(SpanKind::Server);
            let span = span.with_start_time(self.began).with_attributes(attributes.clone());
            let mut span = span.start_with_context(tracer, &parent.unwrap_or_default());
            if let Some((outcome, _)) = self.failure.map(Failure::labels) {
                span.set_status(Status::error(outcome));
            }
            evaluated.get_or_insert_with(|| span.span_context().clone());
        }
        // The conventions put the event under the generation that it evaluates.
        if let Some((logger, _)) = logs {
            let mut event = logger.create_log_record();
            event.set_event_name("gen_ai.evaluation.result");
            event.set_timestamp(SystemTime::now());
            event.set_severity_number(Severity::Info);
            event.add_attributes(attributes.into_iter().map(|it| (it.key, log_value(it.value))));
            if let Some(span) = evaluated {
                event.set_trace_context(span.trace_id(), span.span_id(), Some(span.trace_flags()));
            }
            logger.emit(event);
        }
    }

    fn attributes(&self) -> Vec<KeyValue> {
        let Self { verdict, failure, .. } = self;
        let label = if !verdict.spans.is_empty() {
            "flagged"
        } else if failure.is_none() && verdict.coverage == Some(Coverage::Full) {
            "clean"
        } else {
            "unchecked"
        };
        let texts = [
            ("gen_ai.evaluation.name", "hallucination"),
            ("gen_ai.evaluation.score.label", label),
            ("gen_ai.evaluation.explanation", &self.flagged_text.join("\n")),
            ("error.type", failure.map_or("", |failure| failure.labels().1)),
            ("spanwatch.request_id", &verdict.request_id),
            ("spanwatch.route", self.route),
            ("spanwatch.model", &verdict.model),
            ("spanwatch.model_digest", &verdict.model_digest),
            ("spanwatch.coverage", verdict.coverage.map_or("", coverage_label)),
            ("spanwatch.spans", &verdict.listed_spans()),
        ];
        let texts = texts.into_iter().filter(|(_, text)| !text.is_empty());
        let risk = verdict.rounded_risk();
        let risk = risk.map(|risk| KeyValue::new("gen_ai.evaluation.score.value", risk));
        texts.map(|(key, text)| KeyValue::new(key, text.to_owned())).chain(risk).collect()
    }
}

fn log_value(value: Value) -> AnyValue {
    match value {
        Value::F64(number) => number.into(),
        text => text.to_string().into(),
    }
}

/// The SDK leaves these variables to its users. Without an endpoint it would send to localhost,
/// which nobody has asked for.
fn is_asked_for(signal: &str) -> bool {
    let endpoints = ["".into(), format!("{signal}_")]
        .map(|signal| variable(&format!("OTEL_EXPORTER_OTLP_{signal}ENDPOINT")));
    let is_chosen = match variable(&format!("OTEL_{signal}_EXPORTER")).as_str() {
        "" => endpoints.iter().any(|endpoint| !endpoint.is_empty()),
        exporters => exporters.split(',').any(|name| name.trim() == "otlp"),
    };
    is_chosen && variable("OTEL_SDK_DISABLED") != "true"
}

/// In lower case, and empty if it is unset.
fn variable(name: &str) -> String {
    env::var(name).unwrap_or_default().trim().to_lowercase()
}
