"""What the benchmarks share: reading the public data, and timing."""

import csv
import os
import re
import statistics
import sys
import time
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any, TypeVar

import pandas as pd

sys.path.append(str(Path(__file__).parents[1]))  # for the oracles and cases in tests/

MODEL = "openai-community/gpt2"

# On one thread the processor's time is the same thing, and other jobs barely disturb it.
CLOCK = time.process_time if os.environ.get("OMP_NUM_THREADS") == "1" else time.perf_counter

T = TypeVar("T")


def read_stories(path: str) -> pd.DataFrame:
    """Pimentel and Meister's table of Natural Stories, a word a row."""
    return pd.read_csv(path, sep="\t", quoting=csv.QUOTE_NONE, keep_default_na=False)


def read_paragraphs(path: str) -> list[str]:
    """The stories of that table, or the paragraphs of a text file, each on one line."""
    if path.endswith(".tsv"):
        return [" ".join(story.word) for _, story in read_stories(path).groupby("text_id")]
    text = Path(path).read_text(encoding="utf-8")
    if " @-@ " in text:
        return [_undo_wikitext(line) for line in text.splitlines()]
    return [" ".join(paragraph.split()) for paragraph in text.split("\n\n")]


def _undo_wikitext(line: str) -> str:
    line = re.sub(r" @(.)@ ", r"\1", line.strip())
    line = re.sub(r'" (.*?) "', r'"\1"', line)
    return re.sub(r"(?<=[(\[$]) | (?=[,.;:!?%)\]]|'s\b)", "", line)


@cache
def stock(name: str) -> Any:
    """The model as transformers loads it, for baselines: fstlm arranges its own copy's weights."""
    import torch
    from transformers import AutoConfig, AutoModelForCausalLM, AutoModelForSeq2SeqLM

    config = AutoConfig.from_pretrained(name)
    kind = AutoModelForSeq2SeqLM if config.is_encoder_decoder else AutoModelForCausalLM
    model = kind.from_pretrained(name, dtype="float32").eval()
    model.generate(torch.tensor([[1, 2]]), max_new_tokens=2, pad_token_id=0)  # a first call is slow
    return model


def plain_seconds(source: Any, name: str, text: str) -> float:
    """One forward pass of the stock model over a text's own tokens; the median of three."""
    import torch

    tokenizer, model = source.tokenizer, stock(name)
    ids = torch.tensor(
        [[tokenizer.bos, *(tokenizer.ids[x] for x in source.tokenize(text.encode()))]]
    )
    with torch.inference_mode():
        return statistics.median(timed(lambda: model(ids))[1] for _ in range(3))


def timed(work: Callable[[], T]) -> tuple[T, float]:
    start = CLOCK()
    result = work()
    return result, CLOCK() - start
