"""Peak memory as one text grows, through lowercase and words. Linux only.

python benchmarks/memory.py FILE [--sizes BYTES ...]
"""

import argparse
import resource

from common import MODEL, read_paragraphs, timed

import fstlm
from fstlm import grammars


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("file")
    parser.add_argument("--sizes", type=int, nargs="+", default=[1_000, 10_000, 30_000])
    arguments = parser.parse_args()
    text = " ".join(read_paragraphs(arguments.file)).encode()
    lm = fstlm.load(MODEL) >> grammars.lowercase() >> grammars.words()
    for size in sorted(arguments.sizes):
        table, seconds = timed(lambda: lm.surprisal(text[:size]))  # noqa: B023
        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e9
        print(f"{size:,} bytes, {len(table):,} words: {seconds:.0f} s, peak {peak:.2f} GB")


if __name__ == "__main__":
    main()
