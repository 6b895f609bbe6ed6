//! A capture store in a folder of its own, and the review page's routes.

use std::fs;
use std::process::Command;

use serde_json::{Value, json};
use spanwatch::proto::Start;
use tempfile::TempDir;

use super::lab::parse_rows;
use super::{Server, spanwatch, stdout};

pub struct CaptureFile(pub TempDir);

impl CaptureFile {
    pub fn new() -> Self {
        Self(TempDir::new().unwrap())
    }

    pub fn path(&self) -> String {
        self.0.path().join("captures.db").to_str().unwrap().into()
    }

    /// A tiny model's server, which captures everything unless `settings` say otherwise.
    pub async fn serve(&self, settings: &[(&str, &str)]) -> Server {
        let own = [("capture_file", &*self.path()), ("capture_rate", "1")];
        Server::tiny(&[&own, settings].concat()).await
    }

    pub fn export(&self) -> Command {
        let mut command = spanwatch();
        command.args(["data", "export", &self.path()]);
        command
    }

    pub fn rows(&self, flags: &[&str]) -> Vec<Value> {
        parse_rows(&stdout(self.export().args(flags).output().unwrap()))
    }

    /// Whether any file in the folder has this text.
    pub fn holds(&self, text: &str) -> bool {
        let mut files = fs::read_dir(&self.0).unwrap().map(|it| fs::read(it.unwrap().path()));
        files.any(|bytes| String::from_utf8_lossy(&bytes.unwrap()).contains(text))
    }
}

/// A threshold of 0 flags any answer, and one of 1 none.
pub fn request(request_id: &str, is_flagged: bool) -> Start {
    let mut start = Start::new(format!("the bridge of {request_id}"));
    start.request_id = request_id.into();
    start.threshold = Some(if is_flagged { 0.0 } else { 1.0 });
    start
}

pub fn http() -> reqwest::Client {
    reqwest::Client::builder().no_proxy().build().unwrap()
}

impl Server {
    pub async fn review(&self, path: &str) -> Value {
        let response = http().get(format!("http://{}/review/{path}", self.admin)).send().await;
        response.unwrap().error_for_status().unwrap().json().await.unwrap()
    }

    pub async fn label(&self, number: usize, spans: Value) -> reqwest::Result<()> {
        let url = format!("http://{}/review/captures/{number}/label", self.admin);
        http().put(url).json(&json!({ "spans": spans })).send().await?.error_for_status().map(drop)
    }

    pub fn admin_command(&self, arguments: &[&str]) -> Command {
        let mut command = spanwatch();
        command.args(["admin", "--server", &self.admin]).args(arguments);
        command
    }
}
