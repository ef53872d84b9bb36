"""The commands on whole studies: minimal pairs, a reading corpus, and word entropy.

    OMP_NUM_THREADS=1 python benchmarks/studies.py FILE [--part pairs|readers|entropy]...

FILE is prose, which supplies the texts. One set of pairs comes from model-written templates.
"""

import argparse
import itertools
import json
import random
import resource
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
from common import MODEL, read_paragraphs, timed
from corpus import plain_passes, run_command, short_sentences

import fstlm

PARTS = ("pairs", "readers", "entropy")
NOUNS = "author pilot surgeon farmer senator customer dancer teacher waiter guard tourist lawyer"
PLACES = "near, behind, in front of, next to, across from, beside"
VERBS = "has|have been waiting, was|were very tired, knows|know the way, is|are leaving today"
ORDERED = ("--column", "word", "--group-by", "item", "--order-by", "position")


def agreement_pairs(count: int) -> pd.DataFrame:
    """Like BLiMP's with a distractor. No two have the same first sentence."""
    nouns, rows = NOUNS.split(), []
    ways = itertools.product(nouns, PLACES.split(", "), nouns, VERBS.split(", "), (0, 1))
    for head, place, other, verb, plural in random.Random(0).sample(list(ways), count):
        forms, rest = verb.split(" ", 1)
        start = f"The {head}{'s' * plural} {place} the {other}{'s' * (1 - plural)}"
        rows.append([f"{start} {forms.split('|')[x]} {rest}." for x in (plural, 1 - plural)])
    return pd.DataFrame(rows, columns=["good", "bad"])


def swapped_pairs(paragraphs: list[str], count: int) -> pd.DataFrame:
    """Short sentences of prose, which share few prefixes, and each with two words exchanged."""
    generator, rows = random.Random(0), []
    sentences = [x for x in short_sentences(paragraphs, 2 * count) if len(x.split()) > 5]
    for words in map(str.split, sentences[:count]):
        at = generator.randrange(len(words) - 1)
        other = [*words[:at], words[at + 1], words[at], *words[at + 2 :]]
        rows.append([" ".join(words), " ".join(other)])
    return pd.DataFrame(rows, columns=["good", "bad"])


def pairs(lm: fstlm.LanguageModel, name: str, table: pd.DataFrame) -> None:
    seconds = run_command(lm, table, "score", "--column", "good", "--column", "bad")
    _, plain = plain_passes(lm, [*table.good, *table.bad])
    print(f"{len(table):,} pairs {name}: {seconds:.1f} s, {seconds / plain:.2f} plain passes")


def readers(lm: fstlm.LanguageModel, words: list[str], count: int) -> None:
    """Prints the seconds and the peak memory. The table is written without being held."""
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "in.tsv")
        text = pd.DataFrame({"item": 1, "position": range(1, len(words) + 1), "word": words})
        for reader in range(count):
            rows = text.sample(frac=1, random_state=reader).assign(reader=reader, gaze_ms=200)
            rows.to_csv(path, sep="\t", index=False, mode="a", header=not reader)
        seconds = run_command(lm, path, "surprisal", *ORDERED)
    print(json.dumps([seconds, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6]))


def compare_readers() -> None:
    """Each has a process of its own, for its peak memory."""
    alone = None
    for count in (1, 100, 1000):
        child = [sys.executable, __file__, *sys.argv[1:], "--readers", str(count)]
        seconds, peak = json.loads(subprocess.run(child, stdout=subprocess.PIPE, check=True).stdout)
        alone = alone or seconds
        print(f"{count * 1000:,} rows: {seconds:.1f} s, {seconds / alone:.2f} times, {peak:.2f} GB")


def entropy(lm: fstlm.LanguageModel, paragraphs: list[str]) -> None:
    texts = [" ".join(text.split()[:30]) for text in paragraphs[10::20][:4]]
    table, seconds = timed(lambda: lm.surprisal(texts, entropy=True))
    errors = table.entropy_stderr_bits
    print(
        f"entropy of {len(table)} words: {seconds / len(table):.2f} s a word, mean "
        f"{table.entropy_bits.mean():.3f} bits; standard error {np.sqrt((errors**2).mean()):.3f} "
        f"by root mean square, median {errors.median():.3f}"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("file")
    parser.add_argument("--part", action="append", choices=PARTS, help="run only these")
    parser.add_argument("--readers", type=int, help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    parts = arguments.part or PARTS
    paragraphs = [text for text in read_paragraphs(arguments.file) if len(text) > 400]
    if "readers" in parts and not arguments.readers:
        compare_readers()
    lm = fstlm.load(MODEL, device="cpu")
    lm.surprisal("Imports and first calls are not timed.")
    if arguments.readers:
        readers(lm, " ".join(paragraphs[10:]).split()[:1000], arguments.readers)
        return
    if "pairs" in parts:
        pairs(lm, "of prose", swapped_pairs(paragraphs, 1000))
        pairs(lm, "from templates", agreement_pairs(1000))
    if "entropy" in parts:
        entropy(lm, paragraphs)


if __name__ == "__main__":
    main()
