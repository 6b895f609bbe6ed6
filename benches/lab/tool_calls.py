"""How often the route option tool_calls flags calls that are taken to be right, and wrong copies.

Usage: tool_calls.py DATA train|dev|test

DATA has the folders open and conversations. Each call is replayed through the proxy, after all that
its conversation had said until then. Run it in the environment of `make test-stack`.
"""

import gzip
import hashlib
import json
import random
import re
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[2] / "tests/stack"))

from gateways import HTTP, spanwatch
from processes import ROOT, tiny_incremental_model
from upstream import scripted_upstream

OPEN_SETS = ["sgd", "tau-bench", "tooltalk", "functionchat", "api-bank"]
ROUTES = '[[routes]]\npolicy = "annotate"\ntool_calls = true'
Message = dict[str, str]
# The messages before a call, and its arguments.
Call = tuple[list[Message], object]


def parsed(text: str) -> object:
    try:
        return json.loads(text)
    except ValueError:
        return None


def arguments_of(entry: str) -> object:
    """Each set writes its calls in its own way. None if this is none."""
    if found := re.fullmatch(r"\w+\((\{.*\})\)", entry, re.DOTALL):
        return parsed(found[1])
    match parsed(entry):
        case {"call": {"parameters": arguments}} | {"request": {"parameters": arguments}}:
            return arguments
        case {"api_name": _, "input": arguments}:
            return arguments
        case [{"name": _, "arguments": str(arguments)}]:
            return parsed(arguments)
    return None


def open_calls(file: Path, split: str) -> Iterator[Call]:
    """A row has its turns apart from its calls, so a call gets all the turns."""
    for row in map(json.loads, gzip.decompress(file.read_bytes()).splitlines()):
        messages = [{"role": "user", "content": row["prompt"]}]
        for entry in row["context"] if row["split"] == split else []:
            if arguments := arguments_of(entry):
                yield messages, arguments
            messages = [*messages, {"role": "tool", "content": entry}]


def conversation_calls(folder: Path, split: str) -> Iterator[Call]:
    for file in sorted(folder.glob("*.txt")):
        for chat in re.split(r"(?m)^=== ", file.read_text())[1:]:
            eighth = hashlib.sha256(chat.split()[0].encode()).digest()[7] % 8
            if {0: "test", 1: "dev"}.get(eighth, "train") != split:
                continue
            _, *parts = re.split(
                r"(?m)^--- (system|user|assistant|call|tool|document|answer)\n", chat
            )
            messages: list[Message] = []
            for role, text in zip(parts[::2], parts[1::2], strict=True):
                if role == "call" and (arguments := arguments_of(text.strip())):
                    yield messages, arguments
                messages = [
                    *messages,
                    {"role": "user" if role == "user" else "tool", "content": text},
                ]


def distinct(calls: Iterator[Call]) -> list[Call]:
    """The rows of one dialogue repeat its calls. The first has the fewest later turns."""
    first: dict[str, Call] = {}
    for messages, arguments in calls:
        opening = [message["content"][:80] for message in messages[:1]]
        first.setdefault(json.dumps([opening, arguments]), (messages, arguments))
    return list(first.values())


def with_a_wrong_digit(call: Call, rng: random.Random) -> object:
    """Changes a run of three digits or more that was copied from the conversation, if there is one."""
    said, text = (
        " ".join(message["content"] for message in call[0]),
        json.dumps(call[1], ensure_ascii=False),
    )
    if not (copied := [run for run in re.finditer(r"\d{3,}", text) if run[0] in said]):
        return None
    last = rng.choice(copied).end() - 1
    return parsed(f"{text[:last]}{(int(text[last]) + rng.randint(2, 8)) % 10}{text[last + 1 :]}")


def main() -> None:
    data, split, rng = Path(sys.argv[1]), sys.argv[2], random.Random(0)
    sets = {name: open_calls(data / f"open/{name}.jsonl.gz", split) for name in OPEN_SETS}
    sets["conversations"] = conversation_calls(data / "conversations", split)
    sets["the project's conversations"] = conversation_calls(ROOT / "data/conversations", split)
    with (
        tempfile.TemporaryDirectory() as folder,
        scripted_upstream() as upstream,
        spanwatch(
            "--model", tiny_incremental_model(Path(folder)), routes=ROUTES, upstream=upstream.url
        ) as server,
    ):

        def is_flagged(messages: list[Message], arguments: object) -> bool:
            upstream.plays([], calls_tool=True, arguments=json.dumps(arguments))
            reply = HTTP.post(
                f"{server.proxy_url}/v1/chat/completions", json={"messages": messages}
            )
            return bool(reply.json()["spanwatch"][0]["arguments"])

        for name, found in sets.items():
            calls = distinct(found)
            passed = [call for call in calls if not is_flagged(*call)]
            wrong = [
                (call[0], changed) for call in passed if (changed := with_a_wrong_digit(call, rng))
            ]
            caught = sum(is_flagged(*call) for call in wrong)
            print(
                f"{name}: {len(calls) - len(passed)} of {len(calls)} flagged; {caught} of {len(wrong)} wrong copies"
            )


if __name__ == "__main__":
    main()
