"""What each built-in grammar costs before its first result, over the time to load GPT-2.

python benchmarks/loading.py

The cost is that of loading the grammar, `lm >> grammar`, and the search's set-up, which scoring an
empty output forces without running the network. Each grammar gets a fresh process's caches.
Times are the processor's, so that other jobs matter less.
"""

import gc
import multiprocessing
import time
from collections.abc import Callable
from functools import partial
from multiprocessing.connection import Connection

from common import MODEL

import fstlm
from fstlm import grammars
from fstlm.corpus.grammar_files import NAMES


def seconds(work: Callable[[], object]) -> float:
    start = time.process_time()
    work()
    return time.process_time() - start


def ready(lm: fstlm.LanguageModel, names: list[str]) -> None:
    for name in names:
        lm >>= getattr(grammars, name)()
    lm.transform("The horse raced past the barn fell.")
    lm.prefix_logprob("")


def report(lm: fstlm.LanguageModel, names: list[str], results: Connection) -> None:
    results.send(seconds(partial(ready, lm, names)))


def main() -> None:
    cold = seconds(lambda: fstlm.load(MODEL))
    warm = seconds(lambda: fstlm.load(MODEL))
    lm = fstlm.load(MODEL)
    ready(lm, [])
    gc.freeze()  # or a child's first collection would copy all of the parent's memory
    print(f"loading GPT-2: {cold:.2f} s; again, with torch imported: {warm:.2f} s")
    print("grammars\tseconds\tof loading\tof loading again")
    pairs = [["lowercase", second] for second in ("words", "treebank") if second in NAMES]
    for names in [*([name] for name in NAMES), *pairs]:
        ours, theirs = multiprocessing.Pipe()
        child = multiprocessing.get_context("fork").Process(target=report, args=(lm, names, theirs))
        child.start()
        theirs.close()
        cost = ours.recv()
        child.join()
        print(f"{'+'.join(names)}\t{cost:.3f}\t{cost / cold:.3f}\t{cost / warm:.3f}")


if __name__ == "__main__":
    main()
