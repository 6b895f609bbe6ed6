"""How well alignment carries XQuAD's English answers into its other languages.

    python benches/lab/xquad.py SPANWATCH FOLDER [QUESTIONS]

FOLDER has xquad-LANGUAGE.jsonl.gz, whose rows have a `text` and `qas`, a map from a question's id
to the question and its answer. Each span is looked for in the sentence that has its translation.
"""

import gzip
import json
import random
import re
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

Row = dict[str, Any]


def read(path: Path) -> dict[str, Row]:
    """For each question whose answer stands once in its paragraph, the sentence with that span."""
    rows = {}
    with gzip.open(path, "rt") as lines:
        for paragraph in map(json.loads, lines):
            sentences = re.split(r"(?<=[.!?।؟]) |(?<=[。！？])", paragraph["text"])
            for key, (question, reply) in paragraph["qas"].items():
                holding = [sentence for sentence in sentences if reply in sentence]
                if holding and paragraph["text"].count(reply) == 1:
                    start = holding[0].index(reply)
                    spans = [{"start": start, "end": start + len(reply)}]
                    rows[key] = {"prompt": question, "answer": holding[0], "spans": spans}
    return rows


def iou(a: Row, b: Row) -> float:
    first, second = (set(range(row["spans"][0]["start"], row["spans"][0]["end"])) for row in (a, b))
    return len(first & second) / len(first | second)


def main(binary: str, folder: str, questions: str = "20") -> None:
    sets = {path.name[6:8]: read(path) for path in sorted(Path(folder).glob("xquad-*.jsonl.gz"))}
    shared = sorted(set.intersection(*map(set, sets.values())))
    keys, english = random.Random(0).sample(shared, int(questions)), sets.pop("en")
    sources = {f"{language} {key}": english[key] for language in sets for key in keys}
    targets = {f"{language} {key}": sets[language][key] for language in sets for key in keys}
    for flags in [[], ["--whole-words"]]:
        with tempfile.TemporaryDirectory() as scratch:
            for name, rows in [("source", sources), ("target", targets)]:
                lines = [json.dumps({"id": key, **row}) + "\n" for key, row in rows.items()]
                Path(scratch, name).write_text("".join(lines))
            command = [str(Path(binary).resolve()), "data", "translate", "source", "--to", "und"]
            began = time.monotonic()
            subprocess.run(
                [*command, "--translated", "target", "--out", "out", *flags],
                cwd=scratch,
                check=True,
            )
            seconds = time.monotonic() - began
            found = map(json.loads, Path(scratch, "out").read_text().split("\n")[:-1])
            scores = dict.fromkeys(targets, 0.0) | {
                row["id"]: iou(row, targets[row["id"]]) for row in found
            }
        means = {
            language: sum(scores[f"{language} {key}"] for key in keys) / len(keys)
            for language in sets
        }
        print(*flags, *(f"{language} {mean:.2f}," for language, mean in means.items()))
        exact = sum(score == 1 for score in scores.values()) / len(scores)
        print(
            f"mean IoU {sum(means.values()) / len(means):.3f}, exact {exact:.0%}, {seconds:.0f} s",
            flush=True,
        )


if __name__ == "__main__":
    main(*sys.argv[1:])
