//! A `spanwatch serve` process on free ports.

use std::fs;
use std::process::{Child, Command};
use std::time::{Duration, Instant};

use regex::Regex;
use spanwatch::proto::admin_client::AdminClient;
use spanwatch::proto::verifier_client::VerifierClient;
use spanwatch::proto::{CheckRequest, ListModelsRequest, LoadModelRequest, Model, Report, Start};
use tempfile::NamedTempFile;
use tokio::sync::{Mutex, MutexGuard};
use tonic::Status;
use tonic::transport::{Channel, Endpoint};

use super::{Call, Tiny, spanwatch, stdout};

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
    pub http: String,
    /// Empty if there is no upstream.
    pub proxy: String,
    process: Child,
    log: NamedTempFile,
    turn: Option<MutexGuard<'static, ()>>,
}

impl Server {
    /// The default detector, unless `settings` name another of full size.
    pub async fn full_size(settings: &[(&str, &str)]) -> Self {
        let turn = Self::full_size_turn().await;
        let mut server = Self::start(with_settings(settings), "ready").await;
        server.turn = Some(turn);
        server
    }

    pub async fn full_size_turn() -> MutexGuard<'static, ()> {
        FULL_SIZE.lock().await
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
        let process =
            command.arg("serve").args(flags).stderr(log.reopen().unwrap()).spawn().unwrap();
        let mut server = Self {
            grpc: String::new(),
            admin: String::new(),
            http: String::new(),
            proxy: String::new(),
            process,
            log,
            turn: None,
        };

        let deadline = Instant::now() + START_TIMEOUT;
        let line = Regex::new(&format!(r#"INFO( |","message":"){awaited}.*\n"#)).unwrap();
        while !line.is_match(&server.log()) {
            let is_running = server.process.try_wait().unwrap().is_none();
            assert!(is_running && Instant::now() < deadline, "no start: {}", server.log());
            tokio::time::sleep(POLL).await;
        }
        let log = server.log();
        [server.grpc, server.http, server.admin, server.proxy] = ["grpc", "http", "admin", "proxy"]
            .map(|key| {
                let field = Regex::new(&format!(r#"\b{key}(?:=|":")([^\s"]+)"#)).unwrap();
                field.captures(&log).map(|found| found[1].into()).unwrap_or_default()
            });
        server
    }

    pub fn log(&self) -> String {
        fs::read_to_string(&self.log).unwrap()
    }

    /// A connection of its own.
    pub async fn channel(&self) -> Channel {
        self.endpoint().connect().await.unwrap()
    }

    pub fn endpoint(&self) -> Endpoint {
        Endpoint::from_shared(format!("http://{}", self.grpc)).unwrap()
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

    /// The engine hears of a stream's end a moment after its client does.
    pub async fn await_no_cache_in_use(&self) {
        self.await_metric("cache_used_bytes", |bytes| bytes == 0.0).await;
    }

    pub async fn assert_uses_the_gpu_path(&self) {
        let [model] = self.models().await.try_into().unwrap();
        assert_eq!(
            model.kernels,
            ["linear=libtorch", "attention=flash", "graphs=cuda"],
            "{model:?}"
        );
    }

    pub fn pid(&self) -> u32 {
        self.process.id()
    }

    pub async fn errors(&self, outcome: &str, reason: &str) -> f64 {
        self.metric(&format!(r#"stream_errors_total{{outcome="{outcome}",reason="{reason}"}}"#))
            .await
    }

    pub fn signal(&self, name: &str) {
        let mut kill = Command::new("sh");
        stdout(kill.args(["-c", &format!("kill -{name} {}", self.pid())]).output().unwrap());
    }

    pub async fn exit_code(&mut self) -> Option<i32> {
        let deadline = Instant::now() + TIMEOUT;
        loop {
            if let Some(status) = self.process.try_wait().unwrap() {
                return status.code();
            }
            assert!(Instant::now() < deadline, "no exit: {}", self.log());
            tokio::time::sleep(POLL).await;
        }
    }

    /// From now on, an allocation fails if it takes the process this far past what it has.
    pub fn cap_memory(&self, spare_mib: u64) {
        let cap = format!("--data={}", (self.memory_mib("VmData") + spare_mib) << 20);
        let mut prlimit = Command::new("prlimit");
        stdout(prlimit.args([format!("--pid={}", self.pid()), cap]).output().unwrap());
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

/// A key in capitals is the name of a variable.
fn with_settings(settings: &[(&str, &str)]) -> Command {
    let mut command = spanwatch();
    // Otherwise the machine's speed would decide whether a test's calls are admitted.
    command.env("SPANWATCH_MAX_QUEUE_SECONDS", "600");
    for (key, value) in settings {
        let prefix = if key.starts_with(char::is_uppercase) { "" } else { "SPANWATCH_" };
        command.env(format!("{prefix}{}", key.to_uppercase()), value);
    }
    command
}
