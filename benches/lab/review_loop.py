"""The steps of docs/review.md, on labelled rows that are replayed through Envoy.

Usage: review_loop.py ROWS.jsonl.gz COUNT FOLDER FALSE_ALARMS

The rows' own labels stand in for the reviewer. A tenth as many other rows are then replayed for the
shadow. A second run goes on from the captures in FOLDER. Run it in the environment of `make test-stack`.
"""

import gzip
import json
import shlex
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

sys.path.insert(0, str(Path(__file__).parents[2] / "tests/stack"))

from gateways import HTTP, envoy, spanwatch
from processes import BINARY, ROOT
from upstream import scripted_upstream

Row = dict[str, Any]


@contextmanager
def timed(step: str) -> Iterator[None]:
    print(f"\n$ {step}", flush=True)
    began = time.monotonic()
    yield
    print(f"({time.monotonic() - began:.0f} s)", flush=True)


def passages(row: Row) -> list[str]:
    return [row["context"]] if isinstance(row["context"], str) else row["context"]


def main() -> None:
    count, folder = int(sys.argv[2]), Path(sys.argv[3]).resolve()
    rows = list(map(json.loads, gzip.decompress(Path(sys.argv[1]).read_bytes()).splitlines()))
    folder.mkdir(exist_ok=True)
    settings = f'capture_file = "{folder}/captures.db"\ncapture_rate = 1'

    def run(command: str) -> None:
        with timed(f"spanwatch {command}"):
            subprocess.run(
                f"{shlex.quote(str(BINARY))} {command}", shell=True, cwd=folder, check=True
            )

    with (
        scripted_upstream() as upstream,
        spanwatch(settings=settings, has_admin=True) as server,
        envoy("observe", upstream.port, server.grpc_port) as url,
    ):

        def replay(rows: list[Row]) -> None:
            for row in rows:
                upstream.plays([row["answer"]])
                messages = [{"role": "tool", "content": text} for text in passages(row)]
                messages.append({"role": "user", "content": row["prompt"]})
                stored = server.metric("captures_total", result="stored")
                HTTP.post(f"{url}/v1/chat/completions", json={"messages": messages})
                server.process.until(lambda n=stored: server.metric("captures_total") > n)

        review = f"http://{server.admin}/review"
        new = rows[HTTP.get(f"{review}/queue").json()["matching"] : count]
        with timed(f"replay {len(new)} answers"):
            replay(new)
        with timed("review them"):
            for number, row in enumerate(rows[:count], 1):
                assert HTTP.get(f"{review}/captures/{number}").json()["answer"] == row["answer"]
                spans = [{key: span[key] for key in ("start", "end")} for span in row["spans"]]
                label = HTTP.put(f"{review}/captures/{number}/label", json={"spans": spans})
                label.raise_for_status()
            print(HTTP.get(f"{review}/queue").json()["summary"])

        run("data export captures.db > rows.jsonl")
        run("eval rows.jsonl --split test")
        run(f"calibrate rows.jsonl --split test --false-alarms {sys.argv[4]}")
        recipe = shlex.quote(str(ROOT / "recipes/adapt.toml"))
        run(f"train {recipe} --data . --out adapted --dtype int8")
        run("eval rows.jsonl --split test --model adapted")
        run(f"calibrate rows.jsonl --split test --false-alarms {sys.argv[4]} --model adapted")
        admin = f"admin --server {server.admin}"
        run(f"{admin} load candidate adapted")
        run(f"{admin} shadow candidate --sample-rate 1")
        with timed(f"replay {count // 10} more"):
            replay(rows[count : count + count // 10])
            server.process.until(lambda: server.metric("shadow_answers_total") == count // 10)
            for result in ("neither", "both", "model_only", "shadow_only", "shed"):
                print(result, server.metric("shadow_answers_total", result=result))
        run(f"{admin} promote")
        run(f"{admin} rollback")


if __name__ == "__main__":
    main()
