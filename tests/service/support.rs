mod call;
pub mod collector;
mod hub;
pub mod lab;
pub mod planted;
pub mod review;
mod secrets;
mod server;
mod stand_in;
mod tiny;

use std::env;
use std::process::{Command, Output};

pub use call::{Call, assert_same_result, assert_sound, assert_status, flagged, scoring, words};
pub use hub::Hub;
pub use secrets::{Secrets, TOKEN};
pub use server::Server;
pub use stand_in::{LIBTORCH, stand_in};
pub use tiny::{BASE, ENGLISH, POISON, Shape, Tiny, fixture};

/// The binary, with none of the settings or library paths of whoever runs the tests.
pub fn spanwatch() -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_spanwatch"));
    for (name, _) in
        env::vars().filter(|(name, _)| name.starts_with("SPANWATCH") || name.starts_with("OTEL_"))
    {
        command.env_remove(name);
    }
    command.env_remove("LD_LIBRARY_PATH").env_remove("LIBTORCH").env_remove("CLICOLOR_FORCE");
    for listener in ["LISTEN", "HTTP_LISTEN", "ADMIN_LISTEN"] {
        command.env(format!("SPANWATCH_{listener}"), "127.0.0.1:0");
    }
    command.env("SPANWATCH_DEVICE", "cpu");
    // Tests run side by side, and an OpenMP thread that spins would take another test's core.
    command.env("OMP_WAIT_POLICY", "passive");
    command
}

/// What a command that must succeed printed.
pub fn stdout(output: Output) -> String {
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}

/// Runs a command that must fail, and checks that its message has all of `parts`.
#[track_caller]
pub fn assert_fails(command: &mut Command, parts: &[&str]) {
    let output = command.output().unwrap();
    let message = String::from_utf8_lossy(&output.stderr);
    assert_eq!(output.status.code(), Some(1), "{message}");
    for part in parts {
        assert!(message.contains(part), "{part:?} is not in: {message}");
    }
}
