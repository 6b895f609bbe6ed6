//! The ways in: a Rust API, gRPC, HTTP and gateways. Each is a thin adapter onto a session, or onto
//! the registry of models.

mod access;
mod admin;
mod blocking;
mod caller;
mod feedback;
mod followup;
mod gateway;
mod grpc;
mod http;
mod instance;
mod limiter;
mod listener;
mod prefill;
mod record;
mod reports;
mod server;
mod shadow;
mod status;
mod verifier;
mod watch;

use caller::Caller;
pub use prefill::Prefill;
pub use reports::Reports;
pub use server::serve;
pub use verifier::Verifier;
