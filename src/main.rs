//! The `spanwatch` command.

fn main() -> std::process::ExitCode {
    spanwatch::run_command_line()
}
