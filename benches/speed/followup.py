"""What capturing every answer costs of answers/s, and tracing to a collector that is down.

Usage: followup.py BINARY

The servers run side by side, and are measured in turn, so that a noisy machine affects all alike.
"""

import os
import socket
import statistics
import sys
import tempfile
from contextlib import ExitStack
from unittest.mock import patch

from server import serve

ROUNDS, ANSWERS = 6, 16


def main() -> None:
    binary = sys.argv[1]
    with ExitStack() as stack:
        folder = stack.enter_context(tempfile.TemporaryDirectory())
        capture = serve(binary, capture_file=f"{folder}/captures.db", capture_rate=1)
        servers = {"neither": stack.enter_context(serve(binary))}
        servers["capture"] = stack.enter_context(capture)
        # Bound but not listening, so connections are refused.
        closed = stack.enter_context(socket.socket())
        closed.bind(("127.0.0.1", 0))
        collector = f"http://127.0.0.1:{closed.getsockname()[1]}"
        with patch.dict(os.environ, OTEL_EXPORTER_OTLP_ENDPOINT=collector, NO_PROXY="*"):
            servers["collector down"] = stack.enter_context(serve(binary))

        rates: dict[str, list[float]] = {name: [] for name in servers}
        for seed in range(ROUNDS + 1):
            for name, server in servers.items():
                figures = server.bench(streams=8, answers=ANSWERS, seed=seed, settled_only=True)
                # The first round warms the caches.
                rates[name] += [figures["answers_per_second"]] if seed else []
    for name, own in rates.items():
        ratios = [rate / alone for rate, alone in zip(own, rates["neither"], strict=True)]
        print(
            f"{name}: {statistics.median(own):.2f} answers/s, {statistics.median(ratios):.3f} times"
            f" ({min(ratios):.3f} to {max(ratios):.3f})"
        )


if __name__ == "__main__":
    main()
