"""How long `enforce` holds back the first sentence of each turn of a conversation.

The prompt begins with 4,000 tokens, and the LLM takes 3 s to its first token. Run it in the
environment of `make test-stack`, with TEST_BINARY set to the binary.
"""

import random
import sys
import time
from pathlib import Path
from typing import Any

sys.path.insert(0, str(Path(__file__).parents[1] / "tests/stack"))

from chats import CLEAN, QUESTION, chunks, request
from gateways import HTTP, spanwatch
from upstream import scripted_upstream

TURNS, RECORDS = 6, 204
SECONDS_TO_THINK, SECONDS_APART = 3, 0.02


def catalogue(rng: random.Random) -> str:
    return " ".join(
        f"Room {rng.randint(100, 999)} of the museum shows {rng.randint(20, 90)} paintings "
        f"from the years after {rng.randint(1500, 1950)} until further notice."
        for _ in range(RECORDS)
    )


def first_sentence_ms(url: str, body: dict[str, Any]) -> float:
    """Until its last word. `enforce` needs the next piece too, to know that the sentence has ended."""
    began, arrived = time.perf_counter(), None
    with HTTP.stream("POST", f"{url}/v1/chat/completions", json=body) as response:
        for line in response.iter_lines():
            if arrived is None and "seats" in line:
                arrived = time.perf_counter()
    assert arrived is not None
    return 1000 * (arrived - began)


def main() -> None:
    body = request("completions") | {"stream": True}
    body["messages"][0]["content"] = catalogue(random.Random(0))
    with (
        scripted_upstream() as upstream,
        spanwatch("--policy=enforce", upstream=upstream.url) as server,
    ):
        upstream.plays(
            chunks(CLEAN), seconds_to_think=SECONDS_TO_THINK, seconds_apart=SECONDS_APART
        )
        for turn in range(1, TURNS + 1):
            alone = first_sentence_ms(upstream.url, body)
            before = server.metric("model_tokens_total", purpose="prompt")
            with server.counts("gateway_responses_total", policy="enforce", result="clean"):
                held = first_sentence_ms(server.proxy_url, body)
            encoded = server.metric("model_tokens_total", purpose="prompt") - before
            print(
                f"turn {turn}: {held - alone:+.0f} ms, {held / alone:.2f} times; {encoded:.0f} prompt tokens encoded"
            )
            body["messages"] += [
                {"role": "assistant", "content": CLEAN},
                {"role": "user", "content": f"{QUESTION} This is my question number {turn + 1}."},
            ]


if __name__ == "__main__":
    main()
