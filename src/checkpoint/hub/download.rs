//! Requests to the Hub. The `hf-hub` crate would do this, but it has no time limit, does not resume,
//! and stores an error page as the file.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Seek};
use std::time::Duration;

use anyhow::{Context, Error, Result, bail, ensure};
use backon::{BlockingRetryable, ExponentialBuilder};
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use reqwest::blocking::{Client, RequestBuilder, Response};
use reqwest::header::{ACCEPT_ENCODING, RANGE};
use reqwest::redirect::Policy;
use reqwest::{Method, StatusCode, Url};
use sha2::{Digest, Sha256};

use super::{Repository, environment, is_commit};

const FIRST_PAUSE: Duration = Duration::from_millis(500);
/// With the default timeout, a Hub that never answers is an error within a minute.
const RETRIES: usize = 3;
const MAX_REDIRECTS: usize = 10;

pub enum Lookup {
    Present(Metadata),
    /// A mirror may not name the commit.
    Absent {
        commit: Option<String>,
    },
}

pub struct Metadata {
    pub commit: String,
    pub etag: String,
    size: Option<u64>,
    /// Only the files in Git LFS have one.
    sha256: Option<String>,
}

pub fn look_up(repository: &Repository, file: &str) -> Result<Lookup> {
    // The metadata is on the redirect to the CDN, so only redirects within the Hub are followed.
    let within_the_hub = Policy::custom(|attempt| match attempt.previous() {
        [first, rest @ ..]
            if first.origin() == attempt.url().origin() && rest.len() < MAX_REDIRECTS =>
        {
            attempt.follow()
        }
        _ => attempt.stop(),
    });
    let remote = Remote::new(repository, file, "HF_HUB_ETAG_TIMEOUT", within_the_hub)?;
    let attempt = || read_metadata(&remote.request(Method::HEAD).send()?, repository);
    remote.retry(attempt, is_transient)
}

fn read_metadata(response: &Response, repository: &Repository) -> Result<Lookup> {
    let header = |name| response.headers().get(name)?.to_str().ok();
    let commit = header("x-repo-commit").filter(|commit| is_commit(commit)).map(String::from);
    match (header("x-error-code"), response.status()) {
        (Some("RevisionNotFound"), _) => bail!("it has no revision {}", repository.revision),
        (Some("GatedRepo"), _) => bail!("it is gated, and HF_TOKEN has not been granted access"),
        (Some("RepoNotFound"), _) | (_, StatusCode::UNAUTHORIZED) => {
            bail!("there is no such repository, or HF_TOKEN may not read it")
        }
        (_, StatusCode::NOT_FOUND) => return Ok(Lookup::Absent { commit }),
        _ => response.error_for_status_ref()?,
    };
    // A tag becomes a file's name.
    let tag = |name| {
        let tag = header(name)?.trim_start_matches("W/").trim_matches('"');
        let is_plain = tag.chars().all(|c| c.is_ascii_alphanumeric() || "-_".contains(c));
        (is_plain && !tag.is_empty()).then(|| tag.to_owned())
    };
    let own_size = header("content-length").filter(|_| response.status().is_success());
    let linked_tag = tag("x-linked-etag");
    Ok(Lookup::Present(Metadata {
        commit: commit.context("the reply names no commit; is HF_ENDPOINT a Hub?")?,
        etag: linked_tag.clone().or_else(|| tag("etag")).context("the reply has no usable ETag")?,
        size: header("x-linked-size").or(own_size).and_then(|size| size.parse().ok()),
        sha256: linked_tag.filter(|tag| tag.len() == 64),
    }))
}

/// Appends what `content` lacks. It keeps a correct beginning if that fails, for the next time.
pub fn complete(
    repository: &Repository,
    file: &str,
    metadata: &Metadata,
    content: &File,
) -> Result<()> {
    let repository = repository.at(&metadata.commit)?;
    let redirects = Policy::limited(MAX_REDIRECTS);
    let remote = Remote::new(&repository, file, "HF_HUB_DOWNLOAD_TIMEOUT", redirects)?;
    let name = format!("{}/{file}", repository.name);
    tracing::info!(file = name, bytes = metadata.size, "downloading");
    let bar = ProgressBar::new(metadata.size.unwrap_or_default())
        .with_style(ProgressStyle::with_template("{msg} {wide_bar} {bytes}/{total_bytes} {eta}")?)
        .with_message(name)
        .with_finish(ProgressFinish::AndClear);
    // Retries count anew after any progress, so a large file survives a flaky connection.
    loop {
        let before = content.metadata()?.len();
        let has_grown = || content.metadata().is_ok_and(|now| now.len() > before);
        let attempt = || remote.resume(content, metadata.size, &bar);
        match remote.retry(attempt, |error| is_transient(error) && !has_grown()) {
            Err(error) if is_transient(&error) && has_grown() => {}
            result => break result?,
        }
    }
    verify(content, metadata).or_else(|error| {
        content.set_len(0)?;
        Err(error)
    })
}

fn verify(mut content: &File, metadata: &Metadata) -> Result<()> {
    check_size(content.metadata()?.len(), metadata.size)?;
    let Some(expected) = &metadata.sha256 else { return Ok(()) };
    content.rewind()?;
    let (mut reader, mut hasher) = (BufReader::with_capacity(1 << 20, content), Sha256::new());
    while let piece @ [_, ..] = reader.fill_buf()? {
        hasher.update(piece);
        let size = piece.len();
        reader.consume(size);
    }
    let actual: String = hasher.finalize().iter().map(|byte| format!("{byte:02x}")).collect();
    ensure!(actual == *expected, "the download's SHA-256 is not the one that the Hub names");
    Ok(())
}

fn check_size(sent: u64, announced: Option<u64>) -> Result<()> {
    let size = announced.unwrap_or(sent);
    ensure!(sent == size, "the Hub sent {sent} bytes in place of {size}, perhaps an error page");
    Ok(())
}

/// Whether the Hub could not be reached, broke off, or says to try later.
pub fn is_transient(error: &Error) -> bool {
    network_error(error).is_some_and(|error| match error.status() {
        Some(status) => status.is_server_error() || [408, 429].contains(&status.as_u16()),
        None => !error.is_builder() && !error.is_redirect(),
    })
}

/// Reading a body wraps it in an I/O error.
fn network_error(error: &Error) -> Option<&reqwest::Error> {
    error.downcast_ref().or_else(|| error.downcast_ref::<io::Error>()?.get_ref()?.downcast_ref())
}

/// One file on the Hub.
struct Remote {
    client: Client,
    url: Url,
    /// The limit on each wait, not on a whole download.
    timeout: Duration,
    timeout_variable: &'static str,
}

impl Remote {
    fn new(
        repository: &Repository,
        file: &str,
        timeout_variable: &'static str,
        redirects: Policy,
    ) -> Result<Self> {
        let (mut url, timeout) =
            (environment::endpoint()?, environment::timeout(timeout_variable)?);
        url.path_segments_mut()
            .expect("an http URL has a path")
            .pop_if_empty()
            .extend(repository.id().split('/'))
            .extend(["resolve", &repository.revision, file]);
        let client = Client::builder()
            .user_agent(concat!("spanwatch/", env!("CARGO_PKG_VERSION")))
            .timeout(timeout)
            .redirect(redirects)
            .build()?;
        Ok(Self { client, url, timeout, timeout_variable })
    }

    fn request(&self, method: Method) -> RequestBuilder {
        let request = self.client.request(method, self.url.clone());
        let request = request.header(ACCEPT_ENCODING, "identity");
        environment::token().into_iter().fold(request, RequestBuilder::bearer_auth)
    }

    fn resume(&self, mut content: &File, size: Option<u64>, bar: &ProgressBar) -> Result<()> {
        let had = content.metadata()?.len();
        let mut request = self.request(Method::GET);
        if had > 0 && size.is_some_and(|size| had < size) {
            request = request.header(RANGE, format!("bytes={had}-"));
        }
        // A CDN's address holds a signature, which must stay out of the log.
        let response = request.send().and_then(Response::error_for_status);
        let response = response.map_err(reqwest::Error::without_url)?;
        let start = if response.status() == StatusCode::PARTIAL_CONTENT { had } else { 0 };
        if let Some(length) = response.content_length() {
            check_size(start.saturating_add(length), size)?;
        }
        content.set_len(start)?;
        bar.set_position(start);
        io::copy(&mut bar.wrap_read(response), &mut content)?;
        Ok(())
    }

    fn retry<T>(
        &self,
        attempt: impl FnMut() -> Result<T>,
        is_worth_it: impl FnMut(&Error) -> bool,
    ) -> Result<T> {
        let pauses = ExponentialBuilder::new().with_min_delay(FIRST_PAUSE).with_max_times(RETRIES);
        attempt.retry(pauses).when(is_worth_it).call().map_err(|error| {
            if !network_error(&error).is_some_and(reqwest::Error::is_timeout) {
                return error;
            }
            let (seconds, variable) = (self.timeout.as_secs(), self.timeout_variable);
            error.context(format!("the Hub has sent nothing for {seconds} s ({variable})"))
        })
    }
}
