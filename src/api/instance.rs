//! Where a server is in its life, and what its probes say of that.

use std::convert::Infallible;
use std::mem;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use tonic_health::ServingStatus;
use tonic_health::server::HealthReporter;

use super::followup::Followup;
use super::limiter::CallLimiter;
use super::record::Record;
use super::{Caller, Verifier};
use crate::proto::verifier_server::SERVICE_NAME;
use crate::session::Error;

const FAULT_POLL: Duration = Duration::from_millis(250);
const SERVICES: [&str; 2] = [SERVICE_NAME, ""];

/// The listeners open before the models have loaded, so that probes are answered meanwhile.
pub struct Instance {
    pub limiter: CallLimiter,
    pub followup: Arc<Followup>,
    verifier: OnceLock<Verifier>,
    is_draining: AtomicBool,
    health: HealthReporter,
}

impl Instance {
    pub async fn new(
        health: HealthReporter,
        limiter: CallLimiter,
        followup: Arc<Followup>,
    ) -> Self {
        let instance = Self {
            limiter,
            followup,
            verifier: OnceLock::new(),
            is_draining: false.into(),
            health,
        };
        instance.announce().await;
        instance
    }

    pub fn verifier(&self) -> Option<&Verifier> {
        self.verifier.get()
    }

    /// The verifier for a new call. A call that finds none is counted.
    pub fn admit(&self, caller: &Caller) -> Result<&Verifier, Error> {
        self.verifier().map_or_else(|| Record::open(caller.clone()).close(Err(Error::Loading)), Ok)
    }

    /// Why the liveness probe should fail, if it should. Loading is no cause: a restart would start
    /// it over.
    pub fn fault(&self) -> Option<&'static str> {
        self.verifier()?.fault()
    }

    /// Why the readiness probe should fail, if it should.
    pub fn unreadiness(&self) -> Option<&'static str> {
        match self.verifier() {
            _ if self.is_draining.load(Ordering::Relaxed) => Some("the server is shutting down"),
            Some(verifier) => verifier.fault(),
            None => Some("the model is still loading"),
        }
    }

    pub async fn begin(&self, verifier: Verifier) -> &Verifier {
        let verifier = self.verifier.get_or_init(|| verifier);
        self.announce().await;
        verifier
    }

    pub async fn begin_draining(&self) {
        self.is_draining.store(true, Ordering::Relaxed);
        self.announce().await;
    }

    /// Ends the clients' watches on gRPC health, which would keep their connections open.
    pub async fn end_watches(&self) {
        for service in SERVICES {
            self.health.clone().clear_service_status(service).await;
        }
    }

    /// Keeps gRPC health in step with the workers.
    pub async fn follow_faults(&self) -> Infallible {
        let mut known = None;
        loop {
            tokio::time::sleep(FAULT_POLL).await;
            let fault = self.fault();
            if mem::replace(&mut known, fault) != fault {
                match fault {
                    Some(cause) => tracing::error!(cause, "the probes now fail"),
                    None => tracing::info!("the probes pass again"),
                }
                self.announce().await;
            }
        }
    }

    async fn announce(&self) {
        let status =
            self.unreadiness().map_or(ServingStatus::Serving, |_| ServingStatus::NotServing);
        for service in SERVICES {
            self.health.set_service_status(service, status).await;
        }
    }
}
