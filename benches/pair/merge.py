"""Merge an adapter into its base with PEFT, which gives a plain token classifier: a pair model.

Usage: merge.py ADAPTER OUTPUT
"""

import sys

from peft import PeftConfig, PeftModel
from transformers import AutoModelForTokenClassification, AutoTokenizer


def main(adapter: str, output: str) -> None:
    name = PeftConfig.from_pretrained(adapter).base_model_name_or_path
    base = AutoModelForTokenClassification.from_pretrained(name)
    PeftModel.from_pretrained(base, adapter).merge_and_unload().save_pretrained(output)
    AutoTokenizer.from_pretrained(name).save_pretrained(output)


if __name__ == "__main__":
    main(*sys.argv[1:])
