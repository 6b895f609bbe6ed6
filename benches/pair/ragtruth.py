"""RAGTruth's answers joined with their prompts, and spanwatch's token scores for them."""

import gzip
import json
import os
import random
import subprocess
from dataclasses import dataclass


@dataclass
class Row:
    task: str
    prompt: str
    answer: str
    spans: list[tuple[int, int]]


def shuffled_rows(path: str) -> list[Row]:
    """Reads gzipped JSON lines of task_type, prompt, answer and labels, in a seeded order."""
    with gzip.open(path, "rt") as lines:
        rows = [
            Row(
                row["task_type"],
                row["prompt"],
                row["answer"],
                [(label["start"], label["end"]) for label in row["labels"]],
            )
            for row in map(json.loads, lines)
        ]
    random.Random(0).shuffle(rows)
    return rows


def spanwatch_scores(
    binary: str, model: str, lines: list[dict[str, object]], **settings: object
) -> list[list[float]]:
    """The probability of each answer token, for each line of `spanwatch check --jsonl`."""
    settings = {"dtype": "f32", **settings}
    variables = {f"SPANWATCH_{key.upper()}": str(value) for key, value in settings.items()}
    output = subprocess.check_output(
        [binary, "check", "--model", model, "--token-scores", "--jsonl", "-"],
        input="\n".join(map(json.dumps, lines)).encode(),
        env=os.environ | variables,
    )
    reports = map(json.loads, output.splitlines())
    return [[token["probability"] for token in report["tokens"]] for report in reports]


def largest_difference(ours: list[list[float]], theirs: list[list[float]]) -> float:
    rows = zip(ours, theirs, strict=True)
    return max(abs(a - b) for row in rows for a, b in zip(*row, strict=True))
