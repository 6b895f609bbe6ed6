"""Measure spanwatch beside its peers, on shared prompts, under rising load and in overload.

Usage: run.py SPANWATCH cpu|cuda PLOT.svg [peers] [load] [conversations]

With no part named, it runs all three.
"""

import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import peers
from matplotlib.figure import Figure
from server import Figures, Server, serve

ANSWER_TOKENS = 200


@dataclass
class Scale:
    """How much work makes a fair run of a few seconds or more."""

    dtypes: list[str]
    streams: int
    answers: int
    peer_batch: int
    lettucedetect_answers: int
    pair_passes: int
    tokens_per_second: int
    loads: list[int]
    overload_seconds: int


SCALES = {
    "cpu": Scale(["auto", "f32", "int8"], 8, 32, 2, 2, 6, 20, [1, 2, 4, 8], 120),
    "cuda": Scale(["auto"], 256, 5120, 64, 10, 500, 50, [100, 500, 1000, 1500], 10),
}


def show(name: str, figures: Figures) -> Figures:
    lags = [figures["report_lag_ms"], figures["settle_lag_ms"]]
    report, settle = (f"{lag['p50']:.1f}/{lag['p99']:.1f}" if lag else "none" for lag in lags)
    print(
        f"{name}: {figures['answers_per_second']:.3f} answers/s in {figures['seconds']:.1f} s; "
        f"p50/p99 ms to report {report}, to settle {settle}; "
        f"skipped {figures['skipped_updates']} of {figures['updates']}; "
        f"refused {figures['refused']}; peak {figures['peak_mib']} MiB",
        flush=True,
    )
    return figures


def against_peers(binary: str, device: str, scale: Scale, rates: dict[str, float]) -> None:
    with tempfile.TemporaryDirectory() as folder:
        peers.save_checkpoint(folder)
        with serve(binary, device=device, model=folder) as pair:
            jobs = pair.output(print_work=True, answers=scale.peer_batch)
            whole = {"streams": 1, "answers": scale.pair_passes, "chunk_tokens": ANSWER_TOKENS}
            passes = pair.output(print_work=True, **whole)
            ours = 1e3 / pair.bench(**whole)["report_lag_ms"]["p50"]
        theirs = peers.transformers(folder, device, passes, 1)
        print(f"pair, one pass: {1e3 / ours:.1f} ms, transformers {1e3 / theirs:.1f} ms")
        others = {
            "lettucedetect": peers.lettucedetect(
                folder, device, jobs[: scale.lettucedetect_answers]
            ),
            "batched transformers": peers.transformers(folder, device, jobs, scale.peer_batch),
        }
    for peer, rate in others.items():
        ratios = ", ".join(f"{dtype} {ours / rate:.1f} times" for dtype, ours in rates.items())
        print(f"{peer}: {rate:.4f} answers/s; {ratios}", flush=True)


def lag_against_load(server: Server, scale: Scale, plot: str) -> None:
    rate, runs = scale.tokens_per_second, []
    for streams in scale.loads:
        figures = server.bench(streams=streams, answers=2 * streams, rate=rate)
        runs.append(show(f"{streams} streams at {rate} tokens/s", figures))
    figure = Figure(figsize=(7, 3.8), layout="constrained")
    axes = figure.subplots()
    for key, name, colour in [
        ("report_lag_ms", "report", "C0"),
        ("settle_lag_ms", "settled", "C1"),
    ]:
        for percentile, line in [("p50", "o-"), ("p99", "o--")]:
            lags = [run[key][percentile] for run in runs]
            axes.plot(scale.loads, lags, line, color=colour, label=f"to {name}, {percentile}")
    axes.set(xlabel=f"Streams at {rate} tokens/s", ylabel="Lag (ms)", xticks=scale.loads)
    axes.set_ylim(bottom=0)
    axes.legend()
    figure.savefig(plot, metadata={"Date": None})


def longer_input(server: Server) -> None:
    one = {"streams": 1, "answers": 1}
    show("one stream", server.bench(streams=1, answers=3))
    show("prompt of 6,000 tokens", server.bench(prompt_tokens=6000, **one))
    show("answer of 2,000 tokens", server.bench(answer_tokens=2000, **one))


def repeated_prompt(server: Server) -> None:
    options = {"streams": 1, "answers": 1, "prompt_tokens": 6000, "answer_tokens": 40}
    runs = [server.bench(cache_salt="repeated", **options) for _ in range(2)]
    first, again = (run["first_sentence_ms"]["p50"] for run in runs)
    print(f"6,000 tokens, to the first sentence: {first:.0f} ms, then {again:.0f} ms", flush=True)


def conversations(binary: str, device: str) -> None:
    chat, base = "multilingual-chat", "multilingual-base"
    for model, sharing in [(chat, False), (chat, True), (base, True)]:
        # Eight whole prompts at once would otherwise be refused on a CPU.
        settings = {"model": model, "prefix_caching": sharing, "max_queue_seconds": 600}
        for options in [{}, {"settled_only": True}]:
            with serve(binary, device=device, **settings) as server:
                name = f"conversations, {model}, sharing {sharing}, {options}"
                show(name, server.bench(conversations=True, **options))
                print(f"tokens through the model: {server.model_tokens()}", flush=True)


def overload(server: Server, scale: Scale, peak: float) -> None:
    rate = scale.tokens_per_second
    streams = round(3 * peak * ANSWER_TOKENS / rate)
    answers = round(3 * peak * scale.overload_seconds)
    figures = server.bench(streams=streams, answers=answers, rate=rate, recheck=True)
    show(f"{streams} streams at {rate} tokens/s, three times the peak", figures)
    print(f"{figures['answers']} completed; ms to a refusal: {figures['refusal_ms']}")
    print(f"their largest difference from Check: {figures['largest_difference']:.1e}")

    with ThreadPoolExecutor() as pool:
        sizes = {"prompt_tokens": 32768, "answer_tokens": 8}
        long = pool.submit(server.output, streams=1, answers=1, **sizes)
        time.sleep(0.1)
        show("one stream beside a prompt of 32,768 tokens", server.bench(streams=1, answers=1))
        [figures] = long.result()
        print(f"that prompt took {figures['seconds']:.1f} s; refused {figures['refused']}")


def main(binary: str, device: str, plot: str, *parts: str) -> None:
    scale, parts = SCALES[device], parts or ("peers", "load", "conversations")
    lockstep = {"streams": scale.streams, "answers": scale.answers}
    if "peers" in parts:
        rates = {}
        for dtype in scale.dtypes:
            with serve(binary, device=device, dtype=dtype, max_queue_seconds=600) as server:
                figures = show(f"lockstep, {dtype}", server.bench(**lockstep))
                rates[dtype] = figures["answers_per_second"]
        against_peers(binary, device, scale, rates)
    if "load" in parts:
        with serve(binary, device=device) as server:
            longer_input(server)
            repeated_prompt(server)
            lag_against_load(server, scale, plot)
            peak = show("lockstep", server.bench(**lockstep))["answers_per_second"]
            overload(server, scale, peak)
    if "conversations" in parts:
        conversations(binary, device)


if __name__ == "__main__":
    main(*sys.argv[1:])
