//! A Hugging Face Hub on loopback, on which every repository has the same commits.

use std::fs;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::process::Command;
use std::sync::Arc;

use axum::Router;
use axum::extract::{Path, State};
use axum::http::{HeaderMap, StatusCode};
use axum::response::{IntoResponse, Response};
use axum::routing::get;
use parking_lot::Mutex;
use tempfile::TempDir;
use tokio::net::TcpListener;

use super::spanwatch;

/// The folder of each commit, whose hash is its index. The last is `main`.
type Commits = Arc<Mutex<Vec<String>>>;

pub struct Hub {
    commits: Commits,
    url: String,
    cache: TempDir,
}

impl Hub {
    pub async fn start() -> Self {
        let (commits, listener) =
            (Commits::default(), TcpListener::bind("127.0.0.1:0").await.unwrap());
        let url = format!("http://{}", listener.local_addr().unwrap());
        let routes = Router::new().route("/{owner}/{name}/resolve/{revision}/{file}", get(resolve));
        tokio::spawn(axum::serve(listener, routes.with_state(Arc::clone(&commits))).into_future());
        Self { commits, url, cache: TempDir::new().unwrap() }
    }

    /// Moves `main` to a commit with the files of `folder`, and gives its hash.
    pub fn push(&self, folder: &str) -> String {
        let mut commits = self.commits.lock();
        commits.push(folder.into());
        format!("{:040}", commits.len() - 1)
    }

    /// The binary, with this Hub and its own cache.
    pub fn spanwatch(&self) -> Command {
        let mut command = spanwatch();
        command.env("HF_ENDPOINT", &self.url).env("HF_HUB_CACHE", self.cache.path());
        command.env("NO_PROXY", "127.0.0.1").env_remove("HF_HUB_OFFLINE");
        command
    }
}

async fn resolve(
    State(commits): State<Commits>,
    Path((_, _, revision, file)): Path<(String, String, String, String)>,
    headers: HeaderMap,
) -> Response {
    let commits = commits.lock();
    let index = revision.parse().unwrap_or(commits.len() - 1);
    let commit = ("x-repo-commit", format!("{index:040}"));
    let Ok(bytes) = fs::read(format!("{}/{file}", commits[index])) else {
        let code = ("x-error-code", "EntryNotFound".into());
        return (StatusCode::NOT_FOUND, [commit, code]).into_response();
    };
    let mut hasher = DefaultHasher::new();
    bytes.hash(&mut hasher);
    let tag = format!("\"{:x}\"", hasher.finish());
    if headers.get("if-none-match").is_some_and(|known| *known == tag) {
        return (StatusCode::NOT_MODIFIED, [commit, ("etag", tag)]).into_response();
    }
    ([commit, ("etag", tag)], bytes).into_response()
}
