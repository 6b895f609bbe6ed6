//! Seeded random answers, cut at random. `Call` checks every report on the way: that settled spans
//! never change, that no count moves back, and that both kinds of offset slice out a span's text.

use std::cell::Cell;

use futures::future::join_all;
use proptest::prelude::*;
use proptest::test_runner::{RngSeed, TestRunner};
use serde_json::json;
use spanwatch::proto::{LoadModelRequest, Report, Start};
use tokio::runtime::Runtime;

use crate::support::{Server, Tiny, assert_same_result, assert_sound, fixture, scoring, stand_in};

const PIECES: &[&str] = &[
    "the",
    " the",
    " bridge",
    " in",
    " ",
    " ",
    "  ",
    "\n",
    "\r\n",
    "19",
    "31",
    "1,000",
    ".",
    ". ",
    "! ",
    "?\" ",
    "… ",
    "-",
    "'",
    "é",
    "e\u{301}",
    "→",
    "🔭",
    "👨‍👩‍👧",
    "大桥",
    "全长米",
    "。",
    " مرحبا",
    "؟ ",
    "</s>",
    "ᎣᏏᏲ",
    "\u{200b}",
    "                  \n",
    "unbrokenunbrokenunbrokenunbrokenunbrokenunbrokenunbrokenunbrokenunbroken",
];

#[derive(Clone, Debug)]
struct Stream {
    context: Vec<String>,
    prompt: String,
    answer: String,
    /// Taken in turn: a chunk's length in characters, and whether to wait for its report.
    cuts: Vec<(usize, bool)>,
    settled_only: bool,
}

impl Stream {
    fn start(&self) -> Start {
        let mut start = scoring(&self.prompt);
        start.context.clone_from(&self.context);
        start
    }
}

fn text(pieces: usize) -> impl Strategy<Value = String> {
    prop::collection::vec(prop::sample::select(PIECES), 0..pieces).prop_map(|parts| parts.concat())
}

fn stream() -> impl Strategy<Value = Stream> {
    let length = prop_oneof![4 => 0..12usize, 1 => 12..200usize];
    let cuts = prop::collection::vec((length, any::<bool>()), 0..12);
    (text(30), text(100), cuts, prop::bool::weighted(0.2)).prop_map(
        |(prompt, answer, mut cuts, settled_only)| {
            cuts.push((1, false));
            Stream { context: Vec::new(), prompt, answer, cuts, settled_only }
        },
    )
}

async fn send(server: &Server, stream: &Stream) -> Report {
    let mut start = stream.start();
    start.settled_only = stream.settled_only;
    let mut call = server.call(&start).await;
    let mut characters = stream.answer.chars();
    for &(length, waits) in stream.cuts.iter().cycle() {
        let chunk: String = characters.by_ref().take(length).collect();
        if waits {
            call.exchange(&chunk).await;
        } else {
            call.send(&chunk);
        }
        if characters.as_str().is_empty() {
            break;
        }
    }
    call.finish().await.unwrap()
}

fn runner(cases: u32) -> TestRunner {
    TestRunner::new(ProptestConfig {
        cases,
        rng_seed: RngSeed::Fixed(2),
        failure_persistence: None,
        max_shrink_iters: 200,
        ..ProptestConfig::default()
    })
}

fn assert_chunking_never_matters(
    model: &Tiny,
    settings: &[(&str, &str)],
    most_streams: usize,
    cases: u32,
) {
    let runtime = Runtime::new().unwrap();
    let server = runtime.block_on(Server::of(&model.source(), settings));
    if settings.iter().any(|(key, _)| *key == "LD_PRELOAD") {
        runtime.block_on(server.assert_uses_the_gpu_path());
    }
    let spans = Cell::new(0);
    let compare = async |streams: Vec<Stream>| {
        let reports = join_all(streams.iter().map(|stream| send(&server, stream))).await;
        for (stream, report) in streams.iter().zip(reports) {
            let whole = server.check(&stream.start(), &stream.answer).await.unwrap();
            assert_sound(&whole, &stream.answer);
            assert_same_result(&report, &whole);
            spans.set(spans.get() + whole.spans.len());
        }
        Ok(())
    };
    let streams = prop::collection::vec(stream(), 1..=most_streams);
    runner(cases).run(&streams, |streams| runtime.block_on(compare(streams))).unwrap();
    assert!(spans.get() > 100, "too few spans to show anything: {}", spans.get());
}

#[test]
fn any_chunking_gives_the_result_of_check() {
    assert_chunking_never_matters(&Tiny::new(), &[], 1, 100);
}

#[test]
fn so_it_does_among_other_streams() {
    assert_chunking_never_matters(&Tiny::new(), &[], 8, 30);
}

#[test]
fn so_it_does_when_steps_are_too_small_for_every_update() {
    assert_chunking_never_matters(&Tiny::new(), &[("step_tokens", "8")], 12, 15);
}

#[test]
fn so_it_does_with_rotary_positions_and_local_attention() {
    for name in ["modernbert", "eurobert"] {
        let model = Tiny::copy_of(&fixture(name));
        let layout = json!({
            "prompt_window": 900, "first_position": 0, "page_tokens": 60, "block_tokens": 24,
            "open_id": 0, "close_id": 2,
        });
        model.write_json("spanwatch.json", &json!({ "format": 1, "incremental": layout }));
        assert_chunking_never_matters(&model, &[], 4, 8);
        // Flash attention does not take the tiny EuroBERT's head size.
        if name == "modernbert" {
            assert_chunking_never_matters(&model, &[stand_in()], 4, 8);
        }
    }
}

#[test]
fn so_it_does_for_a_pair_model_in_one_window_in_many_and_past_the_cap() {
    let model = Tiny::copy_of(&fixture("modernbert"));
    for settings in [&[][..], &[("window", "256")], &[("window", "96"), ("max_pair_passes", "4")]] {
        assert_chunking_never_matters(&model, settings, 4, 8);
    }
}

#[test]
fn so_it_does_in_int8_over_two_workers() {
    assert_chunking_never_matters(&Tiny::new(), &[("dtype", "int8"), ("device", "cpu,cpu")], 8, 10);
}

#[test]
fn so_it_does_through_flash_attention_and_graphs() {
    assert_chunking_never_matters(&Tiny::new(), &[stand_in()], 8, 10);
}

/// Prompts are drawn from a few passages. The cache holds only a few rounds of them, and every 16th
/// swaps in the other model while its streams run.
#[test]
fn sharing_changes_no_result_under_evictions_and_swaps() {
    let (runtime, models) = (Runtime::new().unwrap(), [Tiny::new(), Tiny::aligned()]);
    for path in [("dtype", "auto"), stand_in()] {
        let start =
            |model: &Tiny, setting| runtime.block_on(Server::of(&model.source(), &[path, setting]));
        let references = models.each_ref().map(|model| start(model, ("prefix_caching", "false")));
        let (server, round) = (start(&models[0], ("cache_mib", "2")), Cell::new(0));
        let compare = async |streams: Vec<Stream>| {
            round.set(round.get() + 1);
            let swap = async {
                if round.get() % 16 == 0 {
                    let source = models[round.get() / 16 % 2].source();
                    server.load(LoadModelRequest::new("", source)).await.unwrap();
                }
            };
            let sent = join_all(streams.iter().map(|stream| send(&server, stream)));
            let (reports, ()) = tokio::join!(sent, swap);
            for (stream, report) in streams.iter().zip(reports) {
                let (start, answer) = (stream.start(), &stream.answer);
                let alone =
                    join_all(references.iter().map(|server| server.check(&start, answer))).await;
                let alone =
                    alone.into_iter().flatten().find(|it| it.model_digest == report.model_digest);
                assert_same_result(&report, &alone.unwrap());
            }
            Ok(())
        };
        let rounds = prop::collection::vec(text(40), 4).prop_flat_map(|passages| {
            let context = prop::collection::vec(prop::sample::select(passages), 0..3);
            let one =
                (stream(), context).prop_map(|(stream, context)| Stream { context, ..stream });
            prop::collection::vec(one, 1..=5)
        });
        runner(48).run(&rounds, |streams| runtime.block_on(compare(streams))).unwrap();
        for series in ["prefix_cache_hits_total", "prefix_cache_evictions_total"] {
            let count = runtime.block_on(server.metric(series));
            assert!(count > 20.0, "{series} is {count}");
        }
    }
}
