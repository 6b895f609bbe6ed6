"""Checks that transformers and PEFT load what `spanwatch train` writes, and score as spanwatch does.

    python benches/lab/exports.py SPANWATCH [FOLDER...]

It trains each tiny fixture that transformers knows, with all weights and as an adapter. A FOLDER is
another pair model to check.
"""

import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import torch
from peft import PeftModel
from tokenizers import Tokenizer
from transformers import AutoModelForTokenClassification

TINY = Path(__file__).parents[2] / "tests/fixtures/tiny"
PROMPT, ANSWER = "The bridge opened in 1931.", "It opened in 1947."
RECIPE = 'layout = "pair"\nrate = 0.005\n[[data]]\nfiles = ["rows.jsonl"]\nvalidation = 0.5'


def difference(binary: str, folder: Path) -> float:
    adapter = folder / "adapter_config.json"
    base = (
        Path(json.loads(adapter.read_text())["base_model_name_or_path"])
        if adapter.exists()
        else folder
    )
    model, loading = AutoModelForTokenClassification.from_pretrained(
        base, dtype=torch.float32, output_loading_info=True
    )
    assert not any(loading.values()), loading
    model = PeftModel.from_pretrained(model, folder) if adapter.exists() else model
    pair = Tokenizer.from_file(str(base / "tokenizer.json")).encode(PROMPT, ANSWER)
    scores = model.eval()(input_ids=torch.tensor([pair.ids])).logits[0].softmax(-1)[:, 1].tolist()
    theirs = [score for score, text in zip(scores, pair.sequence_ids, strict=True) if text == 1]
    command = [binary, "check", "--model", str(folder), "--token-scores", "--prompt", PROMPT]
    in_f32 = os.environ | {"SPANWATCH_DTYPE": "f32"}
    ours = json.loads(subprocess.check_output([*command, "--answer", ANSWER], env=in_f32))["tokens"]
    return float(max(abs(a - b["probability"]) for a, b in zip(theirs, ours, strict=True)))


def main(binary: str, *others: str) -> None:
    folders = [Path(other) for other in others]
    with tempfile.TemporaryDirectory() as scratch:
        rows = [
            {"prompt": f"{PROMPT} {n}", "answer": ANSWER, "spans": [[13, 17]]} for n in range(8)
        ]
        Path(scratch, "rows.jsonl").write_text("\n".join(map(json.dumps, rows)))
        Path(scratch, "recipe.toml").write_text(RECIPE)
        for base in ["xlm-roberta", "modernbert", "eurobert"]:
            for kind, flags in [("whole", []), ("adapter", ["--set=lora_rank=4"])]:
                folders.append(Path(scratch, f"{base}-{kind}"))
                command = [binary, "train", f"{scratch}/recipe.toml", f"--set=base={TINY / base}"]
                subprocess.run(
                    [*command, *flags, f"--out={folders[-1]}"], check=True, capture_output=True
                )
        for folder in folders:
            print(f"{folder.name}: the largest difference is {difference(binary, folder):.6f}")


if __name__ == "__main__":
    main(*sys.argv[1:])
