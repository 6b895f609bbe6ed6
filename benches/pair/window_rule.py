"""Compare min with max as the way to combine a token's scores over the windows of its prompt.

Usage: window_rule.py MODERNBERT_FOLDER RAGTRUTH_TRAIN SPANWATCH

The windows are cut here as spanwatch cuts them, and scored in transformers. The last line shows
that spanwatch's own scores are those of the min rule.
"""

import sys
from itertools import islice, pairwise

import torch
from ragtruth import Row, largest_difference, shuffled_rows, spanwatch_scores
from transformers import AutoModelForTokenClassification, AutoTokenizer

WINDOW, SPECIAL_TOKENS = 384, 3
ROWS, COMPARED_ROWS = 160, 10


def slide(length: int, size: int) -> list[slice]:
    last = max(length - size, 0)
    return [slice(start, start + size) for start in [*range(0, last, size - size // 4), last]]


class Scorer:
    def __init__(self, folder: str) -> None:
        self.tokenizer = AutoTokenizer.from_pretrained(folder)
        self.model = AutoModelForTokenClassification.from_pretrained(folder).eval()

    def ids(self, text: str) -> list[int]:
        return list(self.tokenizer.encode(text, add_special_tokens=False))

    def score(self, prompt: list[int], answer: list[int]) -> torch.Tensor:
        opening, separator = self.tokenizer.cls_token_id, self.tokenizer.sep_token_id
        ids = torch.tensor([[opening, *prompt, separator, *answer, separator]])
        with torch.no_grad():
            return self.model(ids).logits[0, -1 - len(answer) : -1].softmax(-1)[:, 1]

    def by_window(self, row: Row) -> torch.Tensor:
        """[prompt windows, answer tokens]"""
        prompt, answer = self.ids(row.prompt), self.ids(row.answer)
        room = WINDOW - SPECIAL_TOKENS
        size = min(len(answer), max(room - len(prompt), room // 2))
        parts, evidence = slide(len(answer), size), slide(len(prompt), room - size)
        cuts = [0, *((a.stop + b.start) // 2 for a, b in pairwise(parts)), len(answer)]
        columns = []
        for part, (start, end) in zip(parts, pairwise(cuts), strict=True):
            scores = torch.stack([self.score(prompt[window], answer[part]) for window in evidence])
            columns.append(scores[:, start - part.start : end - part.start])
        return torch.cat(columns, 1)

    def labels(self, row: Row) -> torch.Tensor:
        tokens = self.tokenizer(row.answer, add_special_tokens=False, return_offsets_mapping=True)
        offsets = tokens["offset_mapping"]
        return torch.tensor([any(s < b and a < e for s, e in row.spans) for a, b in offsets])


def f1(truth: torch.Tensor, flagged: torch.Tensor) -> float:
    return float(2 * (truth & flagged).sum() / (truth.sum() + flagged.sum()))


def figures(labels: list[torch.Tensor], scores: list[torch.Tensor]) -> str:
    wrong = torch.stack([row.any() for row in labels])
    flagged = torch.stack([row.max() > 0.5 for row in scores])
    truth, score = torch.cat(labels), torch.cat(scores)
    ranked = truth[score.argsort(descending=True)]
    precision = (ranked.cumsum(0) / torch.arange(1, len(ranked) + 1))[ranked].mean()
    return (
        f"answer F1 {f1(wrong, flagged):.1%}, token F1 {f1(truth, score > 0.5):.1%}, "
        f"token average precision {precision:.1%}, "
        f"{flagged[~wrong].sum()} of {(~wrong).sum()} clean answers flagged"
    )


def main(folder: str, data: str, binary: str) -> None:
    scorer = Scorer(folder)
    long = (row for row in shuffled_rows(data) if len(scorer.ids(row.prompt)) > WINDOW)
    rows = list(islice(long, ROWS))
    labels, windows = list(map(scorer.labels, rows)), list(map(scorer.by_window, rows))
    lowest = [scores.amin(0) for scores in windows]
    print(f"{sum(map(len, windows)) / len(rows):.1f} prompt windows a row")
    print("min:", figures(labels, lowest))
    print("max:", figures(labels, [scores.amax(0) for scores in windows]), flush=True)
    whole = [scorer.score(scorer.ids(row.prompt), scorer.ids(row.answer)) for row in rows]
    print("one pass:", figures(labels, whole), flush=True)

    lines: list[dict[str, object]] = [{"prompt": r.prompt, "answer": r.answer} for r in rows]
    ours = spanwatch_scores(binary, folder, lines[:COMPARED_ROWS], window=WINDOW)
    difference = largest_difference(ours, [row.tolist() for row in lowest[:COMPARED_ROWS]])
    print(f"spanwatch differs from min by at most {difference:.1e} on {COMPARED_ROWS} rows")


if __name__ == "__main__":
    main(*sys.argv[1:])
