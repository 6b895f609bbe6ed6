"""Detectors that re-read the prompt, timed on the work that `spanwatch bench` prints."""

import time
from itertools import accumulate

import torch
from lettucedetect.detectors.transformer import TransformerDetector
from server import Figures
from transformers import AutoConfig, AutoModelForTokenClassification, AutoTokenizer

BASE = "answerdotai/ModernBERT-base"


def save_checkpoint(folder: str) -> None:
    """A pair model with random weights, which take as long as trained ones."""
    torch.manual_seed(0)
    config = AutoConfig.from_pretrained(BASE)
    AutoModelForTokenClassification.from_config(config).save_pretrained(folder)
    AutoTokenizer.from_pretrained(BASE).save_pretrained(folder)


def lettucedetect(folder: str, device: str, jobs: list[Figures]) -> float:
    """Answers a second, re-scoring at every chunk."""
    detector = TransformerDetector(folder, device=device)
    detector.predict_prompt(jobs[0]["prompt"], "Warm.", "spans")
    began = time.perf_counter()
    for job in jobs:
        for answer in accumulate(job["chunks"]):
            detector.predict_prompt(job["prompt"], answer, "spans")
    return len(jobs) / (time.perf_counter() - began)


def transformers(folder: str, device: str, jobs: list[Figures], batch: int) -> float:
    """Answers a second, re-scoring a batch at every chunk, in the faster of f32 and bf16."""
    tokenizer = AutoTokenizer.from_pretrained(folder)
    # Without bf16 instructions, a CPU is several times slower in it.
    has_bf16 = device != "cpu" or torch.cpu._is_avx512_bf16_supported()
    dtype = torch.bfloat16 if has_bf16 else torch.float32
    model = AutoModelForTokenClassification.from_pretrained(folder, dtype=dtype).to(device).eval()

    def score(group: list[Figures], answers: list[str]) -> None:
        prompts = [job["prompt"] for job in group]
        inputs = tokenizer(prompts, answers, padding=True, return_tensors="pt").to(device)
        with torch.inference_mode():
            model(**inputs).logits.softmax(-1).cpu()

    score(jobs[:batch], ["Warm."] * batch)
    began = time.perf_counter()
    for first in range(0, len(jobs), batch):
        group = jobs[first : first + batch]
        for answers in zip(*(accumulate(job["chunks"]) for job in group), strict=True):
            score(group, list(answers))
    return len(jobs) / (time.perf_counter() - began)
