"""Speed against one plain forward pass, and error against a far wider search.

python benchmarks/paragraphs.py [FILE ...]
"""

import argparse
import hashlib
import math
import statistics
from copy import copy
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd
import torch
from common import MODEL, read_paragraphs, stock, timed
from host import Stopwatch

import fstlm
from fstlm import grammars
from fstlm.inference.settings import Settings
from fstlm.model import pipeline_of

SIZE = 1000  # bytes
FAST = 0.01  # the threshold of the fast setting

# Model-written, for a run without data.
PARAGRAPH = (
    "The harbour at Port Ellery freezes in most winters, and the people who live around it have "
    "learned to plan their year by the ice. In November the fishing boats are hauled onto the "
    "shingle and covered with tarpaulins. By January a road has been marked across the bay with "
    "spruce branches, and the school bus takes it every morning, which saves the children nearly "
    "an hour. Nobody is in charge of deciding when the road is safe. Instead, a retired pilot "
    "named Agnes Thorne walks out each day with a drill and a notebook, and the rest of the town "
    "watches from its kitchen windows to see how far she goes. Her records now cover forty-one "
    "years. They show that the season has grown about three weeks shorter, although the change has "
    "been far from steady, and two of the coldest winters came within the last decade. When a "
    "university asked to borrow the notebooks, she agreed on one condition: they had to be back "
    "before the first hard frost, because she would be needing the last few empty pages herself."
)


def choose(path: str, count: int) -> list[str]:
    """Evenly spaced paragraphs that are long enough, cut after a word."""
    long = [text.encode() for text in read_paragraphs(path) if len(text.encode()) > SIZE]
    if len(long) == 1:  # a file with no blank lines is cut into paragraphs
        starts = range(0, len(long[0]) - 2 * SIZE, SIZE)
        long = [long[0][start:].split(b" ", 1)[1] for start in starts]
    step = max(len(long) // count, 1)
    return [data[: SIZE + 1].rsplit(b" ", 1)[0].decode() for data in long[::step][:count]]


def byte_bits(lm: fstlm.LanguageModel, text: str) -> np.ndarray:
    return -lm.symbol_logprobs(text) / math.log(2)


def word_bits(lm: fstlm.LanguageModel, text: str) -> np.ndarray:
    return lm.surprisal(text).surprisal_bits.to_numpy()


def reference(lm, job: str, score, text: str, wide: float, folder: Path) -> np.ndarray:
    """A far wider search takes most of the time, so its results are kept in a folder.

    Empty that after any change to the wide search itself, or to the model.
    """
    key = repr((pipeline_of(lm).source.name, job.removesuffix(", fast"), text, wide))
    path = folder / f"{hashlib.sha256(key.encode()).hexdigest()}.npy"
    if not path.exists():
        folder.mkdir(exist_ok=True)
        np.save(path, score(fstlm.LanguageModel(pipeline_of(lm), Settings(wide)), text))
    return np.load(path)


def main(scratch: Path) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("files", nargs="*")
    parser.add_argument("--model", default=MODEL)
    parser.add_argument("--count", type=int, default=4, help="paragraphs from each file")
    parser.add_argument("--wide", type=float, default=1e-5, help="the reference's threshold")
    parser.add_argument("--references", type=Path, default=scratch, help="a folder to keep them")
    parser.add_argument("--speed-only", action="store_true", help="skip the wide search")
    parser.add_argument("--job", action="append", help="run only this row of the table")
    arguments = parser.parse_args()
    texts = [text for path in arguments.files for text in choose(path, arguments.count)]

    lm = fstlm.load(arguments.model, device="cpu")
    source, baseline = pipeline_of(lm).source, stock(arguments.model)
    jobs = {
        "bytes": (lm, byte_bits),
        "words": (lm, word_bits),
        "words, fast": (fstlm.LanguageModel(pipeline_of(lm), Settings(FAST)), word_bits),
        "lowercase, words": (lm >> grammars.lowercase() >> grammars.words(), word_bits),
        "treebank": (lm >> grammars.treebank(), word_bits),
        "treebank, every sentence": (lm >> grammars.treebank(every_sentence=True), word_bits),
    }
    jobs = {job: jobs[job] for job in arguments.job or jobs}
    for model, _ in jobs.values():
        model.surprisal("Imports and first calls are not timed.")
    stopwatch = Stopwatch(source.model)

    rows = []
    for text in texts or [PARAGRAPH]:
        tokens = source.tokenize(text.encode())
        ids = torch.tensor([[source.tokenizer.bos, *(source.tokenizer.ids[t] for t in tokens)]])

        def plain(ids: torch.Tensor = ids) -> float:
            with torch.inference_mode():
                return timed(lambda: baseline(ids))[1]

        passes_timed = [plain(), plain(), plain()]
        for job, (model, score) in jobs.items():
            source.forget()
            before = copy(source.counts)
            bits, times = stopwatch.time(partial(score, model, text))
            passes_timed.append(plain())
            unit = statistics.median(passes_timed[-3:])
            row = {
                "job": job,
                "text": text[:24],
                "whole": times.whole / unit,  # in plain passes
                "network": times.network / unit,
                "torch": times.torch / unit,
                "host": times.host / unit,
                "bytes/s": len(text.encode()) / times.whole,
                "contexts/token": (source.counts.tokens - before.tokens) / len(tokens),
                "copied/token": (source.counts.copied_bytes - before.copied_bytes) / len(tokens),
                "passes": source.counts.passes - before.passes,
            }
            if not arguments.speed_only:
                wide = reference(model, job, score, text, arguments.wide, arguments.references)
                row["error, bits"] = np.abs(bits - wide).mean()
            rows.append(row)
            print(
                *(f"{v:.4g}" if isinstance(v, float) else v for v in row.values()),
                sep="\t",
                flush=True,
            )
    table = pd.DataFrame(rows).drop(columns="text").groupby("job", sort=False)
    print(table.agg(["mean", "max"]).to_string(float_format="{:.4g}".format))


if __name__ == "__main__":
    with TemporaryDirectory() as temporary:
        main(Path(temporary))
