"""The figures of bloom.md.

python benchmarks/bloom.py PART... [--text wiki.valid.raw] [--pictures FOLDER]

The parts are heads, types, capacity, similarity, natural, ablation and marks. `natural` and `marks`
read --text, the validation set of WikiText.
"""

import argparse
from functools import cache, partial
from pathlib import Path

import pandas as pd
import torch
from common import MODEL, read_paragraphs, timed
from transformers import AutoConfig, AutoModelForCausalLM, AutoTokenizer

import fstlm
from fstlm.neural import bloom

PUBLISHED = "L0H1,L0H5,L1H11,L3H0"
INDUCTION = "L5H1,L5H5,L6H9,L7H10"
OTHERS = ["distilbert/distilgpt2", "EleutherAI/pythia-160m", "HuggingFaceTB/SmolLM2-135M"]

gpt2 = cache(partial(fstlm.load, MODEL))


def show(title: str, table: pd.DataFrame) -> None:
    print(f"{title}\n{table.to_string(index=False, float_format='{:.4g}'.format)}", flush=True)


def draw(arguments: argparse.Namespace, table: pd.DataFrame, name: str) -> None:
    if arguments.pictures:
        bloom.plot(table, Path(arguments.pictures, f"bloom_{name}.png"))


def untrained() -> fstlm.LanguageModel:
    torch.manual_seed(0)
    model = AutoModelForCausalLM.from_config(AutoConfig.from_pretrained(MODEL))
    return fstlm.load(model, AutoTokenizer.from_pretrained(MODEL))


def heads(arguments: argparse.Namespace) -> None:
    models = {MODEL: gpt2, "untrained": untrained} | {x: partial(fstlm.load, x) for x in OTHERS}
    for name, load in models.items():
        table, seconds = timed(partial(bloom.find_heads, load()))
        best = table.sort_values(["strong", "selectivity"], ascending=False)
        title = f"{name}: {table.strong.sum()} strong of {len(table)}, in {seconds:.0f} s"
        show(title, best.head(table.strong.sum() + 3))
        if name == MODEL:
            draw(arguments, table, "heads")


def types(arguments: argparse.Namespace) -> None:
    table = bloom.head_types(gpt2())
    table["name"] = [f"L{a}H{b}" for a, b in zip(table["layer"], table["head"], strict=True)]
    for column in ("induction", "previous_token"):
        print(f"{column} over 0.3:", *table.name[table[column] > 0.3])
    show("the published heads", table[table.name.isin(PUBLISHED.split(","))])


def capacity(arguments: argparse.Namespace) -> None:
    table = bloom.capacity_curve(gpt2(), f"{PUBLISHED},L5H5")
    show("capacity", table)
    draw(arguments, table, "capacity")


def similarity(arguments: argparse.Namespace) -> None:
    table = bloom.similarity_curve(gpt2(), PUBLISHED)
    show("similarity", table)
    draw(arguments, table, "similarity")


def natural(arguments: argparse.Namespace) -> None:
    texts = [text for text in read_paragraphs(arguments.text) if len(text) > 50][:800]
    show("natural text", bloom.natural_text(gpt2(), texts, f"{PUBLISHED},L0H0,L0H3,L2H2"))


def ablation(arguments: argparse.Namespace) -> None:
    table = bloom.ablation_effects(gpt2(), PUBLISHED, controls=5)
    show("the published heads", table)
    controls = table[table.role == "control"].groupby("method")
    print(
        controls[["repeat_change", "no_repeat_change", "repeated_bits"]]
        .agg(["median", "min", "max"])
        .T
    )
    show("induction heads", bloom.ablation_effects(gpt2(), INDUCTION))


def marks(arguments: argparse.Namespace) -> None:
    texts = [text for text in read_paragraphs(arguments.text) if len(text) > 50][:40]
    tables = {head: bloom.mark_by_head(gpt2(), texts, head) for head in PUBLISHED.split(",")}
    tables["256 bits, 2 hashes"] = bloom.mark_by_filter(gpt2(), texts, 256, 2)
    for name, table in tables.items():
        new, again = table[~table["repeat"]], table[table["repeat"]]
        print(
            f"{name}: {new.seen.mean():.1%} of {len(new):,} new tokens are false memories, and "
            f"{1 - again.seen.mean():.1%} of {len(again):,} repeats are missed"
        )
    show("expected and found", table[["p_repeat", "repeat", "p_seen", "seen"]].mean().to_frame().T)


def main() -> None:
    parts = {x.__name__: x for x in (heads, types, capacity, similarity, natural, ablation, marks)}
    parser = argparse.ArgumentParser()
    parser.add_argument("parts", nargs="+", choices=parts)
    parser.add_argument("--text")
    parser.add_argument("--pictures")
    arguments = parser.parse_args()
    if {"natural", "marks"} & set(arguments.parts) and not arguments.text:
        parser.error("natural and marks need --text")
    for name in arguments.parts:
        print(f"{name} took {timed(partial(parts[name], arguments))[1]:.0f} s\n", flush=True)


if __name__ == "__main__":
    main()
