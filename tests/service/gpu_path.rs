//! Flash attention and CUDA graphs, as far as they can be tested without a GPU. `properties` and
//! `golden` also run on the stand-ins.

use std::process::Command;

use regex::Regex;
use serde_json::json;

use crate::support::{
    LIBTORCH, Server, Tiny, assert_same_result, fixture, scoring, stand_in, stdout, words,
};

const PROMPT: &str = "the bridge in 1931 is a bridge in a day, and the day is in the year 1931.";
const ANSWER: &str = "the bridge in a day in 1931 a bridge. It is the bridge in a year.";

async fn assert_streams_as_on_the_cpu(server: &Server, model: &str) {
    let plain = Server::of(model, &[("dtype", "f32")]).await;
    let mut call = server.call(&scoring(PROMPT)).await;
    for word in words(ANSWER) {
        call.exchange(word).await;
    }
    let expected = plain.check(&scoring(PROMPT), ANSWER).await.unwrap();
    assert_same_result(&call.finish().await.unwrap(), &expected);
}

#[tokio::test]
async fn small_steps_replay_graphs_and_give_the_scores_of_the_cpu() {
    // The same tensors make three query heads and one key head of the size that flash needs.
    let grouped = Tiny::copy_of(&fixture("eurobert"));
    grouped.edit_json("config.json", |config| {
        let heads = json!({ "num_attention_heads": 3, "num_key_value_heads": 1, "head_dim": 8 });
        config.as_object_mut().unwrap().extend(heads.as_object().unwrap().clone());
    });
    let incremental = Tiny::new();
    for model in [incremental.source(), grouped.source(), fixture("modernbert")] {
        let server = Server::of(&model, &[stand_in()]).await;
        let replays = || server.log().matches("stand-in: replay").count();
        let at_start = replays();
        server.assert_uses_the_gpu_path().await;
        assert_streams_as_on_the_cpu(&server, &model).await;
        assert_eq!((replays() - at_start) as f64, server.metric("batch_tokens_count").await);
    }
}

#[tokio::test]
async fn a_fast_path_that_is_wrong_is_not_used_and_says_so_everywhere() {
    let model = Tiny::new();
    for (fault, kernel, left) in [
        ("flash", "attention=flash", "attention=sdpa"),
        ("graphs", "graphs=cuda", "attention=flash"),
    ] {
        let server = Server::of(&model.source(), &[stand_in(), ("STAND_IN_FAULT", fault)]).await;
        let [listed] = server.models().await.try_into().unwrap();
        assert_eq!(listed.kernels, ["linear=libtorch", left]);
        assert!(listed.fallbacks[0].starts_with(&format!("{kernel}: it differs")), "{listed:?}");
        assert!(server.log().lines().any(|line| line.contains("WARN") && line.contains(kernel)));
        assert_eq!(server.metric("kernel_fallbacks").await, 1.0);
        assert_streams_as_on_the_cpu(&server, &model.source()).await;
    }
}

#[tokio::test]
async fn turning_graphs_off_is_no_fallback() {
    let server = Server::tiny(&[stand_in(), ("cuda_graphs", "false")]).await;
    assert_eq!(server.models().await[0].kernels, ["linear=libtorch", "attention=flash"]);
    assert_eq!(server.metric("kernel_fallbacks").await, 0.0);
}

#[test]
#[cfg(target_arch = "x86_64")]
fn libtorch_exports_every_symbol_of_cuda_graphs_that_is_looked_up() {
    let mut readelf = Command::new("readelf");
    readelf.args(["--dyn-syms", "--wide", &format!("{LIBTORCH}/lib/libtorch_cuda.so")]);
    let exported = stdout(readelf.output().unwrap());
    let names = Regex::new(r"_ZN\w+").unwrap();
    let names = Vec::from_iter(names.find_iter(include_str!("../../src/device/cuda_graph.h")));
    assert_eq!(names.len(), 6);
    for name in names {
        assert!(exported.contains(&format!(" {}\n", name.as_str())), "{name:?}");
    }
}
