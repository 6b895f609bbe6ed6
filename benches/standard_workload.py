"""Time a server's updates on the standard workload, beside a peer that re-reads the prompt.

Each stream has its own prompt of 600 tokens, and an answer of 200 tokens sent 8 at a time. The next
chunk goes out when the one before has its report. docs/performance.md gives the command.
"""

import random
import re
import statistics
import subprocess
import sys
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from itertools import pairwise
from pathlib import Path
from queue import SimpleQueue

import grpc
import torch
from tokenizers import Tokenizer
from transformers import ModernBertConfig, ModernBertForTokenClassification

sys.path.append(str(Path(__file__).resolve().parent.parent / "proto"))
messages, services = grpc.protos_and_services("spanwatch/v1/verifier.proto")

PROMPT_TOKENS, ANSWER_TOKENS, CHUNK_TOKENS = 600, 200, 8
SOLO_STREAMS, CONCURRENT_STREAMS = 8, 8
TOWNS = ["Tartu", "Porto", "Graz", "Leiden", "Turku", "Lyon", "Brno", "Cork"]
SENTENCES = [
    "The library of {town} opened in {year} and now lends about {count} books every week.",
    (
        "After the flood of {year}, the council of {town} rebuilt the old harbour wall in granite, "
        "and added a footpath that {count} people use each day."
    ),
    "A direct train has linked {town} to the coast since {year}.",
    (
        "According to a survey taken in {year}, roughly {count} households in {town} heat their "
        "homes with wood, although that number has been falling for some time."
    ),
    "Visitors to {town} can climb the {count} steps of the water tower for a view of the valley.",
]


def chunks(tokenizer: Tokenizer, rng: random.Random, tokens: int) -> list[str]:
    """Seeded sentences of this many tokens, in chunks."""
    text = " ".join(
        rng.choice(SENTENCES).format(
            town=rng.choice(TOWNS), year=rng.randrange(1800, 2020), count=rng.randrange(100, 900)
        )
        for _ in range(tokens // 10)
    )
    ends = [end for _, end in tokenizer.encode(text, add_special_tokens=False).offsets]
    cuts = [0, *ends[CHUNK_TOKENS - 1 : tokens : CHUNK_TOKENS]]
    return [text[start:end] for start, end in pairwise(cuts)]


def stream(address: str, tokenizer: Tokenizer, seed: int) -> list[float]:
    """Seconds from each chunk to its report. The first includes encoding the prompt."""
    rng = random.Random(seed)
    prompt = "".join(chunks(tokenizer, rng, PROMPT_TOKENS))
    requests: SimpleQueue[object] = SimpleQueue()
    requests.put(messages.VerifyRequest(start=messages.Start(prompt=prompt)))
    lags, sent_bytes = [], 0
    with grpc.insecure_channel(address) as channel:
        responses = services.VerifierStub(channel).Verify(iter(requests.get, None))
        for chunk in chunks(tokenizer, rng, ANSWER_TOKENS):
            sent_bytes += len(chunk.encode())
            began = time.perf_counter()
            requests.put(messages.VerifyRequest(chunk=chunk))
            while next(responses).report.received_bytes < sent_bytes:
                pass
            lags.append(time.perf_counter() - began)
        requests.put(None)
        assert list(responses)[-1].report.done
    return lags


def rescoring() -> Iterator[float]:
    """Seconds for each update of one answer, if every update is a pass over all text so far."""
    model = ModernBertForTokenClassification(ModernBertConfig()).eval()
    with torch.inference_mode():
        model(torch.randint(1000, (1, PROMPT_TOKENS)))
        for answered in range(CHUNK_TOKENS, ANSWER_TOKENS + 1, CHUNK_TOKENS):
            began = time.perf_counter()
            model(torch.randint(1000, (1, PROMPT_TOKENS + answered)))
            yield time.perf_counter() - began


def memory_gb(pid: int, field: str) -> float:
    status = Path(f"/proc/{pid}/status").read_text()
    return int(re.findall(rf"{field}:\s+(\d+)", status)[0]) * 1024 / 1e9


def measure(address: str, pid: int) -> float:
    """Print the server's figures, and return its median update in seconds."""
    tokenizer = Tokenizer.from_pretrained("FacebookAI/xlm-roberta-base")
    print(f"memory, idle:            {memory_gb(pid, 'VmRSS'):.2f} GB")
    solo = [stream(address, tokenizer, seed) for seed in range(SOLO_STREAMS)]
    updates = [lag for lags in solo for lag in lags[1:]]
    median, p99 = statistics.median(updates), statistics.quantiles(updates, n=100)[-1]
    print(f"update, one stream:      median {median * 1e3:.0f} ms, p99 {p99 * 1e3:.0f} ms")
    print(f"prompt and first chunk:  {statistics.median(lags[0] for lags in solo) * 1e3:.0f} ms")

    seeds = range(SOLO_STREAMS, SOLO_STREAMS + CONCURRENT_STREAMS)
    with ThreadPoolExecutor(CONCURRENT_STREAMS) as pool:
        together = list(pool.map(lambda seed: stream(address, tokenizer, seed), seeds))
    shared = statistics.median(lag for lags in together for lag in lags[1:])
    print(f"update, {CONCURRENT_STREAMS} streams:       median {shared * 1e3:.0f} ms")
    print(f"memory, peak:            {memory_gb(pid, 'VmHWM'):.2f} GB")
    return median


def main(binary: str) -> None:
    ports = ["--listen", "127.0.0.1:0", "--http-listen", "127.0.0.1:0"]
    command = [binary, "serve", "--device", "cpu", *ports]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as server:
        try:
            log = ""
            while server.stderr and not log.endswith("ready\n"):
                line = server.stderr.readline()
                if not line:
                    sys.exit(log)
                log += line
            median = measure(re.findall(r"grpc=(\S+)", log)[0], server.pid)
        finally:
            server.kill()
    peer = statistics.median(rescoring())
    print(f"update, by re-scoring:   median {peer * 1e3:.0f} ms, {peer / median:.1f} times as long")


if __name__ == "__main__":
    main(sys.argv[1])
