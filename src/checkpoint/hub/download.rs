//! One file's download. hf-hub has no time limit, stores an error page as the file, and takes every
//! 404 for a missing file, so this checks those three.

use std::path::{Path, PathBuf};
use std::time::Duration;
use std::{fs, panic, thread};

use anyhow::{Result, bail};
use hf_hub::HFError;
use hf_hub::progress::{DownloadEvent, Progress, ProgressEvent, ProgressHandler};
use indicatif::{ProgressBar, ProgressStyle};
use tokio::runtime;
use tokio::sync::watch;
use tokio::time::timeout;

use super::{Repository, environment, is_offline};

const MAX_SILENCE: Duration = Duration::from_secs(30);

#[derive(Debug, thiserror::Error)]
#[error("the Hub has sent nothing for {} seconds", MAX_SILENCE.as_secs())]
pub struct Silence;

#[derive(Clone, Copy, PartialEq)]
pub enum Freshness {
    /// A cached file will do if it has not changed.
    Checked,
    Forced,
}

/// `None` if the repository has no such file.
pub fn download(
    repository: &Repository,
    file: &str,
    freshness: Freshness,
) -> Result<Option<PathBuf>> {
    // The caller may be on a runtime's thread, where no other runtime can start.
    let run = || {
        let runtime =
            runtime::Builder::new_multi_thread().worker_threads(1).enable_all().build()?;
        let result = runtime.block_on(run(repository, file, freshness));
        // A lookup of the Hub's address may still hang.
        runtime.shutdown_background();
        result
    };
    thread::scope(|scope| {
        scope.spawn(run).join().unwrap_or_else(|panic| panic::resume_unwind(panic))
    })
}

async fn run(repository: &Repository, file: &str, freshness: Freshness) -> Result<Option<PathBuf>> {
    let model = environment::client()?.model(&repository.owner, &repository.name);
    let request = || model.download_file().filename(file).revision(&repository.revision);
    let (size, mut news) = watch::channel(0);
    let progress =
        Progress::new(DownloadBar::new(format!("{}/{file}", repository.name), size.clone()));
    let download =
        request().force_download(freshness == Freshness::Forced).local_files_only(is_offline());
    let result = tokio::select! {
        result = download.progress(progress).send() => result,
        () = async { while timeout(MAX_SILENCE, news.changed()).await.is_ok() {} } => {
            return request().local_files_only(true).send().await.map(Some).or(Err(Silence.into()));
        }
    };
    match result {
        Ok(path) => check_size(&path, *size.borrow()).map(|()| Some(path)),
        Err(HFError::LocalEntryNotFound { .. }) => Ok(None),
        Err(HFError::EntryNotFound { .. }) => {
            let asked =
                model.get_file_metadata().filepath(file).revision(&repository.revision).send();
            let Ok(Err(HFError::EntryNotFound { context: Some(context), .. })) =
                timeout(MAX_SILENCE, asked).await
            else {
                return Ok(None);
            };
            match context.error_code.as_deref() {
                Some("RevisionNotFound") => bail!("it has no revision {}", repository.revision),
                Some("RepoNotFound") => {
                    bail!("there is no such repository, or HF_TOKEN may not read it")
                }
                _ => Ok(None),
            }
        }
        Err(error) => Err(error.into()),
    }
}

/// `announced` is 0 if nothing was downloaded, or the Hub did not say.
fn check_size(link: &Path, announced: u64) -> Result<()> {
    let size = link.metadata()?.len();
    if announced == 0 || size == announced {
        return Ok(());
    }
    // A pinned commit's file is never fetched again, and other tools share the cache.
    fs::remove_file(link.canonicalize()?)?;
    fs::remove_file(link)?;
    bail!("the Hub sent {size} bytes in place of {announced}, perhaps an error page")
}

struct DownloadBar {
    bar: ProgressBar,
    /// The file's announced size. It is marked as changed at each sign of progress.
    size: watch::Sender<u64>,
}

impl DownloadBar {
    fn new(file: String, size: watch::Sender<u64>) -> Self {
        let style = ProgressStyle::with_template("{msg} {wide_bar} {bytes}/{total_bytes} {eta}");
        let style = style.expect("the template is valid");
        Self { bar: ProgressBar::no_length().with_style(style).with_message(file), size }
    }
}

impl ProgressHandler for DownloadBar {
    fn on_progress(&self, event: &ProgressEvent) {
        let (ProgressEvent::Download(event), bar) = (event, &self.bar) else { return };
        match event {
            DownloadEvent::Start { total_bytes, .. } => {
                tracing::info!(file = bar.message(), bytes = total_bytes, "downloading");
                bar.set_length(*total_bytes);
            }
            DownloadEvent::Progress { files } => {
                bar.set_position(files.iter().map(|file| file.bytes_completed).sum());
            }
            DownloadEvent::AggregateProgress { bytes_completed, .. } => {
                bar.set_position(*bytes_completed);
            }
            DownloadEvent::Complete => bar.finish_and_clear(),
        }
        self.size.send_replace(bar.length().unwrap_or_default());
    }
}
