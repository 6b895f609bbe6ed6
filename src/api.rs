//! The ways in: a Rust API, gRPC and HTTP. Each is a thin adapter onto a session, or onto the
//! registry of models.

mod admin;
mod grpc;
mod http;
mod reports;
mod server;
mod status;
mod verifier;
mod watch;

pub use reports::Reports;
pub use server::serve;
pub use verifier::Verifier;
