"""The time to first token with spanwatch observing, in Envoy and as a proxy, beside that without it.

Run it in the environment of `make test-stack`, with TEST_BINARY set to the binary.
"""

import re
import statistics
import sys
import time
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1] / "tests/stack"))

from chats import CLEAN, SOURCE, chunks, request
from gateways import HTTP, envoy, spanwatch
from upstream import scripted_upstream

ROUNDS, WARM_UP = 100, 3
# About the 600 tokens of the standard workload.
BODY = request("completions", " ".join([SOURCE] * 28)) | {"stream": True}


def without_spanwatch(config: str) -> str:
    return re.sub(r"(?s)(?<=http_filters:\n).*?(?= +- name: envoy.filters.http.router)", "", config)


MODES: dict[str, tuple[str, Callable[[str], str]]] = {
    "Envoy alone": ("observe", without_spanwatch),
    "observe.yaml": ("observe", str),
    "duplex.yaml": ("duplex", str),
}


def first_token_ms(url: str) -> float:
    began, first = time.perf_counter(), None
    with HTTP.stream("POST", f"{url}/v1/chat/completions", json=BODY) as response:
        for piece in response.iter_raw():
            if first is None and b'"The"' in piece:
                first = time.perf_counter()
    assert first is not None
    return 1000 * (first - began)


def main() -> None:
    with ExitStack() as stack:
        upstream = stack.enter_context(scripted_upstream())
        server = stack.enter_context(spanwatch(upstream=upstream.url))
        # Without a pause, the whole response would be written before the client reads any.
        upstream.plays(chunks(CLEAN), seconds_apart=0.001)
        urls = {
            mode: stack.enter_context(envoy(file, upstream.port, server.grpc_port, edit))
            for mode, (file, edit) in MODES.items()
        }
        urls |= {"The LLM alone": upstream.url, "spanwatch proxy": server.proxy_url}
        times: dict[str, list[float]] = {mode: [] for mode in urls}
        for _ in range(WARM_UP + ROUNDS):
            for mode, url in urls.items():
                times[mode].append(first_token_ms(url))
                # The model would take the cores that Envoy and the client also need.
                server.process.until(lambda: server.metric("streams_open") == 0)
                time.sleep(0.05)
        assert server.metric("gateway_responses_total", result="unchecked") == 0
    for mode, all_times in times.items():
        alone = statistics.median(
            times["Envoy alone" if mode in MODES else "The LLM alone"][WARM_UP:]
        )
        kept = all_times[WARM_UP:]
        median, p90 = statistics.median(kept), statistics.quantiles(kept, n=10)[-1]
        print(
            f"{mode}: median {median:.2f} ms, {median - alone:+.2f}, {median / alone:.2f} times; p90 {p90:.2f}"
        )


if __name__ == "__main__":
    main()
