"""Exact sums over finite-state sources, against forward algorithms written for each case.

python benchmarks/exact.py [wiki.valid.raw]
"""

import argparse
import itertools
import math
import random
import statistics
from collections import defaultdict

from Bio.Seq import Seq
from common import timed

import fstlm
from fstlm import grammars

MEMORY, RESIDUES = 5, 2000


def random_dna_model(generator: random.Random) -> dict[str, dict[str, float]]:
    table = {}
    for length in range(MEMORY + 1):
        for history in itertools.product("ACGT", repeat=length):
            weights = [generator.uniform(0.2, 1) for _ in "ACGT"]
            table["".join(history)] = {b: w / sum(weights) for b, w in zip("ACGT", weights)}  # noqa: B905
    return table


def forward(table: dict[str, dict[str, float]], codons: dict[str, list[str]], protein: str) -> float:
    weights, logprob = {"": 1.0}, 0.0
    for residue in protein:
        following: dict[str, float] = defaultdict(float)
        for start, weight in weights.items():
            for codon in codons[residue]:
                history, p = start, weight
                for base in codon:
                    p *= table[history][base]
                    history = (history + base)[-MEMORY:]
                following[history] += p
        total = sum(following.values())
        weights = {history: weight / total for history, weight in following.items()}
        logprob += math.log(total)
    return logprob


def protein() -> None:
    generator = random.Random(0)
    table, codons = random_dna_model(generator), defaultdict(list)
    for codon in map("".join, itertools.product("ACGT", repeat=3)):
        codons[str(Seq(codon).translate())].append(codon)
    residues = "".join(generator.choices("ACDEFGHIKLMNPQRSTVWY", k=RESIDUES))

    def ours() -> float:
        lm = fstlm.from_function(lambda history: table["".join(history)], "ACGT", memory=MEMORY)
        return (lm >> grammars.translate()).prefix_logprob(residues)

    ours()  # imports
    rounds = [(timed(ours), timed(lambda: forward(table, codons, residues))) for _ in range(7)]
    (found, seconds), (expected, _) = rounds[0]
    ratio = statistics.median(a[1] / b[1] for a, b in rounds)
    print(f"protein: {found:.9f} nats, off by {abs(found - expected):.1e}")
    print(f"  {seconds:.2f} s from cold caches, {ratio:.1f} times the plain forward algorithm")


if __name__ == "__main__":
    argparse.ArgumentParser(description=__doc__).parse_args()
    protein()
