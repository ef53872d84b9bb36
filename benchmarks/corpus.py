"""`fstlm surprisal` on whole files: against plain forward passes, and at ten times the input.

python benchmarks/corpus.py STORIES.tsv [--part stories|sentences|scaling]...

The table has the columns `item` and `word`, as Natural Stories' all_stories.tok does.
"""

import argparse
import json
import re
import resource
import subprocess
import sys
import tempfile
from pathlib import Path
from unittest.mock import patch

import pandas as pd
import torch
from common import MODEL, read_stories, timed

import fstlm
from fstlm.cli import main as command

PARTS = ("stories", "sentences", "scaling")
BATCH_TOKENS = 1024
SHORT = 12  # words
BY_ITEM = ("--column", "word", "--group-by", "item")


def short_sentences(stories: list[str], count: int) -> list[str]:
    """The stories have under 500 sentences, so long ones are cut in even parts. All differ."""
    found: dict[str, None] = {}
    for sentence in re.split(r"(?<=[.!?]) ", " ".join(stories)):
        words = sentence.split()
        parts = -(-len(words) // SHORT)
        cuts = [len(words) * part // parts for part in range(parts + 1)]
        found |= {" ".join(words[cuts[i] : cuts[i + 1]]): None for i in range(parts)}
    if len(found) < count:
        sys.exit(f"the table makes only {len(found):,} short sentences; lower --sentences")
    return list(found)[:count]


def plain_passes(lm: fstlm.LanguageModel, texts: list[str]) -> tuple[int, float]:
    """The tokens run and the seconds taken, in our windows, batched by length."""
    source = lm._pipeline.source
    windows = []
    for text in texts:
        ids = [source.tokenizer.ids[token] for token in source.tokenize(text.encode())]
        step = source.window - source.overlap + 1
        starts = range(0, max(len(ids) - source.overlap + 1, 1), step)
        windows += [[source.tokenizer.bos, *ids[at : at + source.window]] for at in starts]
    batches: list[list[list[int]]] = []
    for window in sorted(windows, key=len, reverse=True):
        if not batches or (len(batches[-1]) + 1) * len(batches[-1][0]) > BATCH_TOKENS:
            batches.append([])
        batches[-1].append(window)

    def run() -> None:
        for batch in batches:  # padding on the right needs no mask
            padded = [window + window[:1] * (len(batch[0]) - len(window)) for window in batch]
            source.model(torch.tensor(padded, device=source.model.device), use_cache=False)

    with torch.inference_mode():
        return sum(map(len, windows)), timed(run)[1]


def run_command(lm: fstlm.LanguageModel, table: pd.DataFrame, flags: tuple[str, ...]) -> float:
    """Seconds from the file read to the file written, with the model already loaded."""
    lm._pipeline.source.forget()
    with tempfile.TemporaryDirectory() as folder, patch("fstlm.load", lambda *_, **__: lm):
        path = Path(folder, "in.tsv")
        table.to_csv(path, sep="\t", index=False)
        arguments = ["surprisal", str(path), *flags, "-o", str(path.with_name("out.tsv"))]
        status, seconds = timed(lambda: command(arguments))
    if status:
        sys.exit(status)
    return seconds


def compare(
    name: str, lm: fstlm.LanguageModel, texts: list[str], table: pd.DataFrame, *flags: str
) -> None:
    tree = lm._pipeline.source.tree
    tokens, before = plain_passes(lm, texts)
    rows, passes = tree.rows, tree.passes
    seconds = run_command(lm, table, flags)
    plain = (before + plain_passes(lm, texts)[1]) / 2
    print(
        f"{name}: {len(texts):,} texts, {len(' '.join(texts).split()):,} words in {seconds:.1f} s, "
        f"{seconds / plain:.2f} times the plain passes' {plain:.1f} s (target: at most 5); "
        f"{(tree.rows - rows) / tokens:.2f} times their {tokens:,} tokens, "
        f"in {tree.passes - passes:,} passes",
        flush=True,
    )


def scaling(arguments: argparse.Namespace) -> None:
    """Each size has a process of its own, for its peak memory."""
    found = []
    for tenths in ("1", "10"):
        child = [sys.executable, __file__, *sys.argv[1:], "--tenths", tenths]
        found.append(json.loads(subprocess.run(child, stdout=subprocess.PIPE, check=True).stdout))
        print("{words:,} words: {seconds:.1f} s, peak {peak:.2f} GB".format(**found[-1]))
    words, seconds, peak = (found[1][key] / found[0][key] for key in ("words", "seconds", "peak"))
    print(
        f"scaling: {words:.1f} times the words take {seconds:.1f} times the time (target: at most "
        f"11) and {peak:.2f} times the memory (target: at most 1.2)"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("file")
    parser.add_argument("--part", action="append", choices=PARTS, help="run only these")
    parser.add_argument("--model", default=MODEL)
    parser.add_argument("--words", type=int, help="only so many from the start of each story")
    parser.add_argument("--sentences", type=int, default=1000)
    parser.add_argument("--tenths", type=int, help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    parts = arguments.part or PARTS
    table = read_stories(arguments.file)
    if arguments.words:
        table = table.groupby("item").head(arguments.words)
    stories = [" ".join(story.word) for _, story in table.groupby("item")]

    if "scaling" in parts and not arguments.tenths:
        scaling(arguments)
        if set(parts) == {"scaling"}:
            return
    lm = fstlm.load(arguments.model)
    lm.surprisal("Imports and first calls are not timed.")
    if arguments.tenths:
        # One story is the one whose length is nearest the mean, so ten are ten times as much.
        sizes = table.groupby("item").size()
        if arguments.tenths == 1:
            table = table[table["item"] == (sizes - sizes.mean()).abs().idxmin()]
        seconds = run_command(lm, table, BY_ITEM)
        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e9  # on Linux
        print(json.dumps({"words": len(table), "seconds": seconds, "peak": peak}))
        return
    if "stories" in parts:
        compare("stories", lm, stories, table, *BY_ITEM)
    if "sentences" in parts:
        texts = short_sentences(stories, arguments.sentences)
        compare("sentences", lm, texts, pd.DataFrame({"text": texts}), "--column", "text")


if __name__ == "__main__":
    main()
