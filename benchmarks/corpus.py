"""`fstlm surprisal` on whole files: against plain forward passes, and at ten times the input.

python benchmarks/corpus.py STORIES.tsv [--part stories|sentences|gpu]...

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
from common import MODEL, read_stories, stock, timed

import fstlm
from fstlm.cli import main as command
from fstlm.model import pipeline_of
from fstlm.sources.sizes import gpu_sizes

PARTS = ("stories", "sentences", "gpu")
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
    source = pipeline_of(lm).source
    model = stock(source.name)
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
            model(torch.tensor(padded), use_cache=False)

    with torch.inference_mode():
        return sum(map(len, windows)), timed(run)[1]


def run_command(lm: fstlm.LanguageModel, table: pd.DataFrame | Path, *line: str) -> float:
    """Seconds from the file read to the file written, with the model already loaded."""
    pipeline_of(lm).source.forget()
    with tempfile.TemporaryDirectory() as folder, patch("fstlm.load", lambda *_, **__: lm):
        path = table if isinstance(table, Path) else Path(folder, "in.tsv")
        if path is not table:
            table.to_csv(path, sep="\t", index=False)
        arguments = [*line, str(path), "-o", str(Path(folder, "out.tsv"))]
        status, seconds = timed(lambda: command(arguments))
    if status:
        sys.exit(status)
    return seconds


def measure(lm: fstlm.LanguageModel, texts: list[str], table: pd.DataFrame, *flags: str) -> dict:
    counts = pipeline_of(lm).source.counts
    rows, passes = counts.tokens, counts.passes
    seconds = run_command(lm, table, "surprisal", *flags)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e9  # on Linux
    tokens, plain = plain_passes(lm, texts)  # afterwards, since their logits would set the peak
    words = len(" ".join(texts).split())
    print(
        f"{len(texts):,} texts, {words:,} words in {seconds:.1f} s, {seconds / plain:.2f} times "
        f"the plain passes' {plain:.1f} s; {(counts.tokens - rows) / tokens:.2f} times their "
        f"{tokens:,} tokens, in {counts.passes - passes:,} passes; peak {peak:.2f} GB",
        file=sys.stderr,
    )
    return {"words": words, "seconds": seconds, "peak": peak}


def scaling() -> None:
    """One story, then all ten. Each has a process of its own, for its peak memory."""
    found = []
    for tenths in ("1", "10"):
        child = [sys.executable, __file__, *sys.argv[1:], "--tenths", tenths]
        found.append(json.loads(subprocess.run(child, stdout=subprocess.PIPE, check=True).stdout))
    words, seconds, peak = (found[1][key] / found[0][key] for key in ("words", "seconds", "peak"))
    print(f"{words:.1f} times the words: {seconds:.1f} times the time, {peak:.2f} times the memory")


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
    if arguments.tenths == 1:  # the story of the most average length
        sizes = table.groupby("item").size()
        table = table[table["item"] == (sizes - sizes.mean()).abs().idxmin()]
    stories = [" ".join(story.word) for _, story in table.groupby("item")]

    if "stories" in parts and not arguments.tenths:
        scaling()
    if "gpu" in parts and not arguments.tenths:  # the passes that a GPU would be given
        lm = fstlm.load(arguments.model, device="cpu")
        pipeline_of(lm).source.resize(gpu_sizes())
        measure(lm, stories, table, *BY_ITEM)
    if "sentences" in parts or arguments.tenths:
        lm = fstlm.load(arguments.model, device="cpu")
        lm.surprisal("Imports and first calls are not timed.")
        if arguments.tenths:
            print(json.dumps(measure(lm, stories, table, *BY_ITEM)))
        else:
            texts = short_sentences(stories, arguments.sentences)
            measure(lm, texts, pd.DataFrame({"text": texts}), "--column", "text")


if __name__ == "__main__":
    main()
