//! `spanwatch check --jsonl`: many answers, and one line of output for each.

use std::collections::BTreeSet;
use std::pin::pin;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use futures::stream::BoxStream;
use futures::{StreamExt, TryStreamExt, future};
use serde_json::{Map, Value, json};
use tonic::Code;

use crate::cli::client::Client;
use crate::cli::connect::explain;
use crate::cli::json;
use crate::proto::{CheckRequest, Report, Start};

/// Enough lines at once to fill the model's batches.
const CONCURRENCY: usize = 8;
const RETRY_PAUSE: Duration = Duration::from_millis(500);

/// A line that fails gets an error in its place, so that the output still lines up.
pub async fn run(
    client: &Client,
    lines: BoxStream<'static, Result<Vec<u8>>>,
    options: &Start,
) -> Result<()> {
    let mut ignored_keys = BTreeSet::new();
    let results = lines
        .enumerate()
        .map(|(index, line)| line.map(|line| (index + 1, line)))
        .try_filter(|(_, line)| future::ready(!line.trim_ascii().is_empty()))
        .map_ok(|(number, line)| {
            let request = parse(&line, options, &mut ignored_keys);
            async move { Ok((number, async { check(client, request?).await }.await)) }
        })
        .try_buffered(CONCURRENCY);

    let mut results = pin!(results);
    let (mut total, mut failed) = (0, 0);
    while let Some((number, result)) = results.try_next().await? {
        total += 1;
        match result {
            Ok(report) => json::print(&report)?,
            Err(error) => {
                failed += 1;
                eprintln!("error: line {number}: {error:#}");
                json::print(&json!({ "line": number, "error": format!("{error:#}") }))?;
            }
        }
    }
    if total == 0 {
        eprintln!("warning: there are no lines to check");
    }
    ensure!(failed == 0, "{failed} of {total} lines could not be checked");
    Ok(())
}

/// Waits out a full cache, which this command's other lines may be holding. tonic cancels the first
/// call on a connection that the server has retired.
async fn check(client: &Client, request: CheckRequest) -> Result<Report> {
    loop {
        match client.check(request.clone()).await {
            Err(status) if matches!(status.code(), Code::ResourceExhausted | Code::Cancelled) => {
                tokio::time::sleep(RETRY_PAUSE).await;
            }
            result => return result.map_err(explain),
        }
    }
}

/// Keys match in any letter case. Others are ignored, with one warning each in case of a typo.
fn parse(line: &[u8], options: &Start, ignored: &mut BTreeSet<String>) -> Result<CheckRequest> {
    let line = str::from_utf8(line).context("not UTF-8")?;
    let fields: Map<String, Value> = match serde_json::from_str(line) {
        Ok(Value::Object(fields)) => fields,
        Ok(_) => bail!("not a JSON object"),
        Err(error) => {
            let cause = error.to_string().replace("line 1 column", "column");
            bail!("not JSON: {cause}; each line must be one object, and end in LF or CRLF")
        }
    };
    let mut start = options.clone();
    let (mut answer, mut has_evidence) = (None, false);
    for (key, value) in fields.into_iter().filter(|(_, value)| !value.is_null()) {
        let name = key.trim().to_lowercase();
        has_evidence |= name == "prompt" || name == "context";
        match (name.as_str(), value) {
            ("prompt", Value::String(text)) => start.prompt = text,
            ("answer", Value::String(text)) => answer = Some(text),
            ("request_id", Value::String(text)) => start.request_id = text,
            ("language", Value::String(tag)) => start.language = tag,
            ("prompt" | "answer" | "request_id", _) => bail!("{name} must be a string"),
            ("context", Value::String(text)) => start.context = vec![text],
            ("context", passages) => {
                let passages = serde_json::from_value(passages).ok();
                start.context =
                    passages.context("context must be a string or a list of strings")?;
            }
            _ if ignored.insert(name.clone()) => eprintln!("warning: ignoring the key {key:?}"),
            _ => {}
        }
    }
    ensure!(has_evidence, "there is no prompt and no context");
    Ok(CheckRequest::new(start, answer.context("there is no answer")?))
}
