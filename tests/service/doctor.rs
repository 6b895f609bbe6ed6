//! `spanwatch doctor`.

use tempfile::TempDir;

use crate::support::{Server, Tiny, spanwatch, stand_in};

/// The exit status, and the report with its runs of spaces closed up.
fn doctor(flags: &[&str], variables: &[(&str, &str)]) -> (i32, String) {
    // Nothing listens there, and the cache is empty.
    let (mut command, cache) = (spanwatch(), TempDir::new().unwrap());
    command.env("HF_ENDPOINT", "http://127.0.0.1:1").env("HF_HUB_CACHE", cache.path());
    let output =
        command.envs(variables.iter().copied()).arg("doctor").args(flags).output().unwrap();
    let report = String::from_utf8(output.stdout).unwrap();
    (output.status.code().unwrap(), Vec::from_iter(report.split_whitespace()).join(" "))
}

#[track_caller]
fn assert_report((status, report): (i32, String), expected: i32, parts: &[&str]) {
    assert_eq!((status, report.contains("FAIL")), (expected, expected != 0), "{report}");
    for part in parts {
        assert!(report.contains(part), "{part:?} is not in: {report}");
    }
}

#[tokio::test]
async fn with_random_weights_it_checks_and_measures_with_no_download() {
    let _turn = Server::full_size_turn().await;
    let parts = [
        "device cpu",
        "ok linear",
        "ok attention",
        "ok scores",
        "update latency",
        "prefill",
        "answers/s",
    ];
    assert_report(doctor(&["--random-weights"], &[]), 0, &parts);
}

#[test]
fn a_fast_path_that_fails_its_check_fails_the_run_with_a_remedy() {
    let report =
        doctor(&["--model", &Tiny::new().source()], &[stand_in(), ("STAND_IN_FAULT", "graphs")]);
    assert_report(
        report,
        1,
        &["ok attention flash", "FAIL graphs", "cuda_graphs = false", "ok scores"],
    );
}

#[test]
fn so_does_a_missing_model_or_gpu() {
    assert_report(doctor(&[], &[]), 1, &["FAIL load", "remedy run `spanwatch fetch`"]);
    let report = doctor(&["--random-weights", "--device", "cuda"], &[("CUDA_VISIBLE_DEVICES", "")]);
    assert_report(report, 1, &["cannot use the device cuda:0", "remedy see that nvidia-smi"]);
}
