"""Compare spanwatch's token probabilities with the lettucedetect package's, on one checkpoint.

Usage: parity.py MODERNBERT_FOLDER RAGTRUTH SPANWATCH
"""

import re
import sys
from itertools import cycle, islice

from lettucedetect.detectors.prompt_utils import LANG_TO_PASSAGE, PROMPT_DIR
from lettucedetect.detectors.transformer import TransformerDetector
from ragtruth import Row, largest_difference, shuffled_rows, spanwatch_scores

ROWS = 50
QUESTION = re.compile(r"question:\n(.*?)\nBear in mind.*?passages:\n(.*)\nIn case", re.DOTALL)


def evidence(row: Row) -> tuple[str | None, list[str]]:
    """The question, if the task has one, and the passages."""
    if match := QUESTION.search(row.prompt):
        return match[1], [passage.strip() for passage in re.split(r"passage \d:", match[2])[1:]]
    return None, [row.prompt.partition("\n")[2]]


def main(folder: str, data: str, binary: str) -> None:
    peer = TransformerDetector(folder, device="cpu")

    def fits(row: Row) -> bool:
        return bool(len(peer.tokenizer(row.prompt, row.answer)["input_ids"]) <= peer.max_length)

    def compare(name: str, lines: list[dict[str, object]], theirs: list[list[float]]) -> None:
        ours = spanwatch_scores(binary, folder, lines, templates=PROMPT_DIR)
        difference, tokens = largest_difference(ours, theirs), sum(map(len, ours))
        print(f"{name}: {len(ours)} rows, {tokens} tokens, largest difference {difference:.1e}")

    def probabilities(tokens: list[dict[str, float]]) -> list[float]:
        # The package also scores the closing [SEP].
        return [token["prob"] for token in tokens[:-1]]

    rows = list(islice(filter(fits, shuffled_rows(data)), ROWS))
    compare(
        "predict_prompt",
        [{"prompt": row.prompt, "answer": row.answer} for row in rows],
        [probabilities(peer.predict_prompt(row.prompt, row.answer)) for row in rows],
    )

    lines: list[dict[str, object]] = []
    theirs = []
    for row, language in zip(rows, cycle(LANG_TO_PASSAGE)):
        question, passages = evidence(row)
        lines.append(
            {"prompt": question, "context": passages, "answer": row.answer, "language": language}
        )
        peer.lang = language
        theirs.append(probabilities(peer.predict(passages, row.answer, question)))
    compare("predict, through the templates of each language in turn", lines, theirs)


if __name__ == "__main__":
    main(*sys.argv[1:])
