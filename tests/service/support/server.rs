//! A `spanwatch serve` process on free ports.

use std::fs;
use std::process::{Child, Command};
use std::time::{Duration, Instant};

use spanwatch::proto::admin_client::AdminClient;
use spanwatch::proto::verifier_client::VerifierClient;
use spanwatch::proto::{CheckRequest, ListModelsRequest, LoadModelRequest, Model, Report, Start};
use tempfile::NamedTempFile;
use tokio::sync::{Mutex, MutexGuard};
use tonic::Status;
use tonic::transport::Channel;

use super::{Call, Tiny, spanwatch};

/// Long enough to download the base model.
const START_TIMEOUT: Duration = Duration::from_secs(1800);
const TIMEOUT: Duration = Duration::from_secs(120);
const POLL: Duration = Duration::from_millis(10);

/// A full-size model takes up to 2 GB, so only one test at a time loads one.
static FULL_SIZE: Mutex<()> = Mutex::const_new(());

pub struct Server {
    pub grpc: String,
    /// Empty if there is no admin listener.
    pub admin: String,
    http: String,
    process: Child,
    log: NamedTempFile,
    turn: Option<MutexGuard<'static, ()>>,
}

impl Server {
    /// The default detector, unless `settings` name another of full size.
    pub async fn full_size(settings: &[(&str, &str)]) -> Self {
        let turn = FULL_SIZE.lock().await;
        let mut server = Self::start(with_settings(settings), "ready").await;
        server.turn = Some(turn);
        server
    }

    pub async fn tiny(settings: &[(&str, &str)]) -> Self {
        Self::of(&Tiny::new().source(), settings).await
    }

    /// A server of a tiny model from `source`.
    pub async fn of(source: &str, settings: &[(&str, &str)]) -> Self {
        let mut command = with_settings(settings);
        command.env("SPANWATCH_MODEL", source).env("SPANWATCH_THREADS", "1");
        Self::start(command, "ready").await
    }

    /// Starts serving with `command`, and waits for the log to say `awaited`.
    pub async fn start(command: Command, awaited: &str) -> Self {
        Self::start_with(command, &[], awaited).await
    }

    pub async fn start_with(mut command: Command, flags: &[&str], awaited: &str) -> Self {
        let log = NamedTempFile::new().unwrap();
        command.args(["serve", "--listen", "127.0.0.1:0", "--http-listen", "127.0.0.1:0"]);
        let process = command.args(flags).stderr(log.reopen().unwrap()).spawn().unwrap();
        let mut server = Self {
            grpc: String::new(),
            admin: String::new(),
            http: String::new(),
            process,
            log,
            turn: None,
        };

        let deadline = Instant::now() + START_TIMEOUT;
        let is_awaited =
            |line: &str| line.ends_with('\n') && line.contains(&format!("INFO {awaited}"));
        while !server.log().split_inclusive('\n').any(is_awaited) {
            let is_running = server.process.try_wait().unwrap().is_none();
            assert!(is_running && Instant::now() < deadline, "no start: {}", server.log());
            tokio::time::sleep(POLL).await;
        }
        let log = server.log();
        let address = |key| log.split_whitespace().find_map(|word| word.strip_prefix(key));
        [server.grpc, server.http, server.admin] =
            ["grpc=", "http=", "admin="].map(|key| address(key).unwrap_or_default().into());
        server
    }

    pub fn log(&self) -> String {
        fs::read_to_string(&self.log).unwrap()
    }

    /// A connection of its own.
    pub async fn channel(&self) -> Channel {
        Channel::from_shared(format!("http://{}", self.grpc)).unwrap().connect().await.unwrap()
    }

    pub async fn client(&self) -> VerifierClient<Channel> {
        VerifierClient::new(self.channel().await).max_decoding_message_size(usize::MAX)
    }

    pub async fn check(&self, start: &Start, answer: &str) -> Result<Report, Status> {
        let response = self.client().await.check(CheckRequest::new(start.clone(), answer)).await?;
        Ok(response.into_inner().report.unwrap())
    }

    pub async fn call(&self, start: &Start) -> Call {
        let call = Call::open(self.client().await).await;
        call.start(start);
        call
    }

    pub async fn admin(&self) -> AdminClient<Channel> {
        AdminClient::connect(format!("http://{}", self.admin)).await.unwrap()
    }

    pub async fn load(&self, request: LoadModelRequest) -> Result<Model, Status> {
        Ok(self.admin().await.load_model(request).await?.into_inner().model.unwrap())
    }

    pub async fn models(&self) -> Vec<Model> {
        let listed = self.admin().await.list_models(ListModelsRequest::default()).await;
        listed.unwrap().into_inner().models
    }

    /// Waits until `is_reached`, and shows the log if that takes too long.
    pub async fn until(&self, is_reached: impl AsyncFn() -> bool) {
        let deadline = Instant::now() + TIMEOUT;
        while !is_reached().await {
            assert!(Instant::now() < deadline, "timed out: {}", self.log());
            tokio::time::sleep(POLL).await;
        }
    }

    /// The status and the body of an HTTP route.
    pub async fn get(&self, path: &str) -> (u16, String) {
        let client = reqwest::Client::builder().no_proxy().build().unwrap();
        let response = client.get(format!("http://{}{path}", self.http)).send().await.unwrap();
        (response.status().as_u16(), response.text().await.unwrap())
    }

    /// The sum of the series that start with `spanwatch_` and `series`. There must be one.
    pub async fn metric(&self, series: &str) -> f64 {
        let (_, page) = self.get("/metrics").await;
        let lines = page.lines().filter(|line| line.starts_with(&format!("spanwatch_{series}")));
        let values = lines.map(|line| line.rsplit(' ').next().unwrap().parse::<f64>().unwrap());
        values.reduce(|a, b| a + b).unwrap_or_else(|| panic!("no {series} in {page}"))
    }

    pub async fn await_metric(&self, series: &str, is_reached: impl Fn(f64) -> bool) {
        let deadline = Instant::now() + TIMEOUT;
        while !is_reached(self.metric(series).await) {
            assert!(Instant::now() < deadline, "{series} stays at {}", self.metric(series).await);
            tokio::time::sleep(POLL).await;
        }
    }

    pub fn pid(&self) -> u32 {
        self.process.id()
    }

    /// A line of the process's status, such as `VmRSS`.
    pub fn memory_mib(&self, key: &str) -> u64 {
        let status = fs::read_to_string(format!("/proc/{}/status", self.pid())).unwrap();
        let line = status.lines().find(|line| line.starts_with(key)).unwrap();
        line.split_whitespace().nth(1).unwrap().parse::<u64>().unwrap() >> 10
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        let _ = self.process.kill();
        let _ = self.process.wait();
    }
}

fn with_settings(settings: &[(&str, &str)]) -> Command {
    let mut command = spanwatch();
    for (key, value) in settings {
        command.env(format!("SPANWATCH_{}", key.to_uppercase()), value);
    }
    command
}
