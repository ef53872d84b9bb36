"""Where the time of word surprisal goes, as shares that add up to one.

python benchmarks/breakdown.py [FILE ...]
"""

import argparse
import gc
from collections import Counter

from common import CLOCK, MODEL
from paragraphs import FAST, PARAGRAPH, choose

import fstlm
from fstlm import grammars
from fstlm.inference.search import Search
from fstlm.inference.settings import Settings
from fstlm.inference.walk import Walk, Walker
from fstlm.model import pipeline_of
from fstlm.sources.huggingface.network import Network
from fstlm.sources.huggingface.tree import TreeEvaluator
from fstlm.sources.logprob_cache import LogprobCache

PARTS = {
    "the network": (Network, "__call__"),
    "masks and the cache's slots": (TreeEvaluator, "_pass"),
    "softmax": (LogprobCache, "store"),
    "summing tokens": (Walk, "measure"),
    "trie walks": (Walker, "_walk"),
    "looking ahead": (Search, "_requests"),
}


class Clock:
    """Gives each moment to the innermost part that is running."""

    def __init__(self) -> None:
        self.seconds, self._stack, self._last = Counter(), ["the sweep, and the rest"], CLOCK()

    def switch(self, part: str | None) -> None:
        now = CLOCK()
        self.seconds[self._stack[-1]] += now - self._last
        self._last = now
        self._stack.append(part) if part else self._stack.pop()

    def watch(self, part: str, method):
        def watched(*args, **kwargs):
            self.switch(part)
            try:
                return method(*args, **kwargs)
            finally:
                self.switch(None)

        return watched


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("files", nargs="*")
    parser.add_argument("--count", type=int, default=4, help="paragraphs from each file")
    arguments = parser.parse_args()
    texts = [text for path in arguments.files for text in choose(path, arguments.count)]
    lm = fstlm.load(MODEL, device="cpu")
    jobs = {
        "words": lm,
        "words, fast": fstlm.LanguageModel(pipeline_of(lm), Settings(FAST)),
        "lowercase, words": lm >> grammars.lowercase() >> grammars.words(),
        "treebank": lm >> grammars.treebank(),
    }
    clock = Clock()
    for part, (owner, name) in PARTS.items():
        setattr(owner, name, clock.watch(part, getattr(owner, name)))
    gc.callbacks.append(lambda phase, _: clock.switch("garbage" if phase == "start" else None))
    for job, model in jobs.items():
        model.surprisal("Imports and first calls are not timed.")
        clock.seconds.clear()
        for text in texts or [PARAGRAPH]:
            pipeline_of(lm).source.forget()
            model.surprisal(text)
        total = clock.seconds.total()
        print(
            f"{job}, {total:.1f} s:",
            *(f"{k} {v / total:.1%};" for k, v in clock.seconds.most_common()),
        )


if __name__ == "__main__":
    main()
