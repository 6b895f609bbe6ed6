//! JSON bodies in, within the limits of gRPC, and errors out.

use std::time::Duration;

use axum::Json;
use axum::body::Body;
use axum::http::StatusCode;
use axum::http::header::WWW_AUTHENTICATE;
use axum::response::{AppendHeaders, IntoResponse, Response};
use futures::TryStreamExt;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use tokio::time::timeout;
use tonic::{Code, Status};

use crate::Settings;
use crate::api::blocking::if_large;
use crate::api::limiter::{CallLimiter, Reservation};
use crate::session::{Error, Limits};
use crate::settings::seconds;

#[derive(Clone)]
pub struct Reader {
    limits: Limits,
    max_bytes: usize,
    patience: Duration,
    limiter: CallLimiter,
}

impl Reader {
    pub fn new(limiter: CallLimiter, settings: &Settings) -> Self {
        Self {
            limits: Limits::new(settings),
            max_bytes: settings.max_message_bytes(),
            patience: seconds(settings.idle_timeout_seconds),
            limiter,
        }
    }

    pub async fn read<T: DeserializeOwned>(&self, body: Body) -> Result<T, Error> {
        let _permit = self.limiter.acquire()?;
        let idle = |_| Error::Idle { omission: "sent", seconds: self.patience.as_secs() };
        let mut memory = self.limiter.reserve();
        let bytes =
            timeout(self.patience, self.collect(body, &mut memory)).await.map_err(idle)??;
        let json = bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&bytes);
        if_large(json.len(), || parse(json)).map_err(Error::Json)
    }

    async fn collect(&self, body: Body, memory: &mut Reservation) -> Result<Vec<u8>, Error> {
        let (mut pieces, mut bytes) = (body.into_data_stream(), Vec::new());
        let cut = |_| Error::Transport(Status::aborted("the body was cut short"));
        while let Some(piece) = pieces.try_next().await.map_err(cut)? {
            bytes.extend_from_slice(&piece);
            if bytes.len() > self.max_bytes {
                return Err(self.limits.message_too_long());
            } else if !memory.resize(bytes.len()) {
                let cause = "too many large bodies are being read; retry later";
                return Err(Error::Transport(Status::resource_exhausted(cause)));
            }
        }
        Ok(bytes)
    }
}

/// serde's messages quote the values that they find, which may be users' text.
fn parse<T: DeserializeOwned>(bytes: &[u8]) -> Result<T, String> {
    let value: Value = serde_json::from_slice(bytes).map_err(|error| error.to_string())?;
    if !value.is_object() {
        return Err("it must be an object".into());
    }
    serde_path_to_error::deserialize(value).map_err(|error| {
        let (path, cause) = (error.path().to_string(), error.inner().to_string());
        match cause.rsplit_once(", expected ") {
            Some((found, fields)) if found.starts_with("unknown field") => {
                format!("a field is unknown; expected {fields}")
            }
            Some((_, expected)) => format!("{path}: expected {expected}"),
            None => cause,
        }
    })
}

/// A call's status, as HTTP gives it.
pub struct Refusal(Status);

impl<T: Into<Status>> From<T> for Refusal {
    fn from(status: T) -> Self {
        Self(status.into())
    }
}

impl Refusal {
    pub fn body(&self) -> Value {
        json!({ "error": { "code": self.codes().1, "message": self.0.message() } })
    }

    fn codes(&self) -> (StatusCode, &'static str) {
        match self.0.code() {
            Code::InvalidArgument | Code::Aborted => (StatusCode::BAD_REQUEST, "INVALID_ARGUMENT"),
            Code::FailedPrecondition => (StatusCode::BAD_REQUEST, "FAILED_PRECONDITION"),
            Code::Unauthenticated => (StatusCode::UNAUTHORIZED, "UNAUTHENTICATED"),
            Code::PermissionDenied => (StatusCode::FORBIDDEN, "PERMISSION_DENIED"),
            Code::NotFound => (StatusCode::NOT_FOUND, "NOT_FOUND"),
            Code::OutOfRange => (StatusCode::PAYLOAD_TOO_LARGE, "OUT_OF_RANGE"),
            Code::ResourceExhausted => (StatusCode::TOO_MANY_REQUESTS, "RESOURCE_EXHAUSTED"),
            Code::Unavailable => (StatusCode::SERVICE_UNAVAILABLE, "UNAVAILABLE"),
            Code::DeadlineExceeded => (StatusCode::GATEWAY_TIMEOUT, "DEADLINE_EXCEEDED"),
            _ => (StatusCode::INTERNAL_SERVER_ERROR, "INTERNAL"),
        }
    }
}

impl IntoResponse for Refusal {
    fn into_response(self) -> Response {
        let status = self.codes().0;
        let challenge =
            (status == StatusCode::UNAUTHORIZED).then_some((WWW_AUTHENTICATE, "Bearer"));
        (status, AppendHeaders(challenge), Json(self.body())).into_response()
    }
}
