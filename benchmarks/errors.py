"""How far off each word's surprisal is, and whether the stated errors hold.

python benchmarks/errors.py DATA [--half tuning] [--references FOLDER]

DATA has prose/wiki.valid.raw, prose/wiki.test.raw, prose/pride_and_prejudice.txt and
udhr/deu_1996.txt. The references take about half an hour for a half.
"""

import argparse
import warnings
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

import numpy as np
import pandas as pd
from common import MODEL, plain_seconds, timed
from paragraphs import reference, word_bits
from passages import HALVES, Passage, passages

import fstlm
from fstlm import grammars
from fstlm.model import pipeline_of

GERMAN_FACTOR = 10  # German needs ten times the work, so its reference is so much coarser


class Job(NamedTuple):
    name: str
    lm: fstlm.LanguageModel
    wide: float  # the reference's threshold
    max_error: float


def jobs_for(lm: fstlm.LanguageModel) -> list[Job]:
    folded = lm >> grammars.lowercase() >> grammars.words()
    return [Job("words", lm, 1e-7, 0.005), Job("lowercase, words", folded, 1e-6, 0.03)]


def references(job: Job, passage: Passage, folder: Path) -> tuple[np.ndarray, np.ndarray]:
    """The reference, and a search ten times coarser, which shows how far it has converged."""
    wide = job.wide * (GERMAN_FACTOR if passage.kind == "German" else 1)
    find = partial(reference, job.lm, job.name, word_bits, passage.text, folder=folder)
    return find(float(f"{wide:g}")), find(float(f"{10 * wide:g}"))


def measure(job: Job, passage: Passage, truth: np.ndarray, model: str, **options) -> pd.DataFrame:
    """A row for each word."""
    source = pipeline_of(job.lm).source
    source.forget()
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        table, seconds = timed(lambda: job.lm.surprisal(passage.text, **options))
    return pd.DataFrame(
        {
            "error": abs(table.surprisal_bits - truth),
            "stated": table.get("error_bits", table.get("stderr_bits", np.nan)),
            "time": seconds / plain_seconds(source, model, passage.text),
            "warned": any(x.category is RuntimeWarning for x in caught),
        }
    )


def summary(words: pd.DataFrame) -> pd.Series:
    texts, is_stated = words.groupby("text"), words.stated.notna().all()
    return pd.Series(
        {
            "mean": words.error.mean(),
            "worst word": words.error.max(),
            "over 0.3": (words.error > 0.3).sum(),
            "over 1": (words.error > 1).sum(),
            "worst text": texts.error.mean().max(),
            "time": texts.time.first().mean(),
            "warned": texts.warned.first().sum(),
            "covered": (words.error <= words.stated).mean() if is_stated else np.nan,
            "over 5 stated": (words.error > 5 * words.stated).mean() if is_stated else np.nan,
            "stated / true": words.stated.mean() / words.error.mean(),
        }
    )


def main(scratch: Path) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--model", default=MODEL)
    parser.add_argument("--half", choices=HALVES, default="untuned")
    parser.add_argument("--count", type=int, default=4, help="passages of each kind")
    parser.add_argument("--references", type=Path, default=scratch, help="a folder to keep them")
    parser.add_argument("--job", action="append", help="run only this job")
    parser.add_argument("--run", action="append", choices=["default", "max_error", "seeds"])
    parser.add_argument("--english", action="store_true", help="leave out the German passages")
    arguments = parser.parse_args()
    chosen = passages(arguments.data, arguments.half, arguments.count)
    chosen = [x for x in chosen if x.kind != "German" or not arguments.english]
    tables = []
    for job in jobs_for(fstlm.load(arguments.model, device="cpu")):
        job.lm.surprisal("Imports and first calls are not timed.")
        runs = {"default": {}, "max_error": {"max_error": job.max_error}, "seeds": {"seeds": 4}}
        for passage in chosen if job.name in (arguments.job or [job.name]) else ():
            truth, coarser = references(job, passage, arguments.references)
            found = {"reference": pd.DataFrame({"error": abs(coarser - truth), "warned": False})}
            for run in arguments.run or runs:
                found[run] = measure(job, passage, truth, arguments.model, **runs[run])
            language = "German" if passage.kind == "German" else "English"
            for run, table in found.items():
                names = {"job": job.name, "run": run, "language": language}
                tables.append(table.assign(**names, **passage._asdict()))
            errors = (
                f"{run} {x.error.mean():.4f} ({x.error.max():.2f})" for run, x in found.items()
            )
            print(job.name, passage.kind, *errors, sep="\t", flush=True)
    words = pd.concat(tables)
    print(f"{words.text.nunique()} passages. The reference's row is its last tenfold step.")
    for part, by in ((words, "language"), (words[words.run == "default"], "kind")):
        if len(part):
            table = part.groupby(["job", "run", by], sort=False).apply(summary)
            print(table.to_string(float_format="{:.3g}".format, na_rep=""))


if __name__ == "__main__":
    with TemporaryDirectory() as temporary:
        main(Path(temporary))
