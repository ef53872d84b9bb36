"""Exact sums over finite-state sources, against forward algorithms written for each case.

python benchmarks/exact.py wiki.valid.raw
"""

import argparse
import random
import statistics

from common import read_paragraphs, timed

from fstlm import grammars
from fstlm.grammars import _treebank
from tests.inference.forward import bigram_logprob, byte_bigram, protein_logprob, random_dna_model
from tests.inference.forward_models import bigram_model, dna_model

MEMORY, RESIDUES, PARAGRAPHS = 5, 2000, 10


def protein() -> None:
    table = random_dna_model(MEMORY)
    residues = "".join(random.Random(0).choices("ACDEFGHIKLMNPQRSTVWY", k=RESIDUES))

    def ours() -> float:
        return (dna_model(table, MEMORY) >> grammars.translate()).prefix_logprob(residues)

    ours()  # imports
    rounds = [
        (timed(ours), timed(lambda: protein_logprob(table, MEMORY, residues))) for _ in range(7)
    ]
    (found, seconds), (expected, _) = rounds[0]
    ratio = statistics.median(a[1] / b[1] for a, b in rounds)
    print(f"{RESIDUES} residues: {found:.6f} nats, off by {abs(found - expected):.1e}")
    print(f"  {seconds:.2f} s from cold caches, {ratio:.1f} times the plain forward algorithm")


def paragraphs(path: str) -> None:
    texts = [text.encode() for text in read_paragraphs(path) if len(text) > 500]
    bigram, fst = byte_bigram(texts), _treebank.source()
    lm = bigram_model(bigram) >> grammars.treebank()
    outputs = [lm.transform(text) for text in texts[:PARAGRAPHS]]
    found, seconds = timed(lambda: [lm.logprob(output) for output in outputs])
    expected, oracle_seconds = timed(lambda: [bigram_logprob(bigram, fst, y) for y in outputs])
    error = max(abs(a - b) for a, b in zip(found, expected, strict=True))
    print(f"{len(outputs)} paragraphs: {sum(found):.6f} nats, each off by at most {error:.1e}")
    print(f"  {sum(map(len, outputs))} bytes in {seconds:.1f} s; the oracle {oracle_seconds:.1f} s")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("wikitext")
    arguments = parser.parse_args()
    protein()
    paragraphs(arguments.wikitext)
