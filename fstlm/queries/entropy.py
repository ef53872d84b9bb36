"""The entropy of the next word: the likeliest words are summed, and the rest sampled."""

import math
from collections import Counter
from itertools import takewhile
from typing import NamedTuple

import numpy as np

from fstlm.inference.batching import run_search
from fstlm.inference.prefix import Branch, Prefix, choose
from fstlm.inference.search import Search
from fstlm.inference.target import Target
from fstlm.inference.trie import ROOT
from fstlm.queries.words import RAREST, WordTrie, word_probabilities
from fstlm.strings import BOUNDARIES, END

_SAMPLES_A_WORD = 8  # of the head
_STRATUM = 32  # first tokens, which cost no call of the source, for each pair of samples


class Entropy(NamedTuple):
    """An entropy in bits, with the standard error that sampling adds to it."""

    bits: float
    stderr: float


def word_entropy(prefix: Prefix, samples: int, generator: np.random.Generator) -> Entropy:
    """The end of the output is one more outcome, and further whitespace another."""
    trie = WordTrie(prefix)
    head = trie.top(None if prefix.settings.exact else math.ceil(samples / _SAMPLES_A_WORD))
    bits = math.fsum(-p * math.log2(p) for p in (*head.values(), *_no_word(prefix)) if 0 < p < 1)
    tail = list(trie.others(head))
    mass = math.fsum(branch.mass for branch in tail)
    if mass < RAREST:
        return Entropy(bits, 0.0)

    # A word's surprisal is mostly that of its first token, so the sample is stratified by that.
    pairs = math.ceil(samples / 2)
    drawn = _first_tokens(prefix, tail, pairs * _STRATUM, generator)
    chosen = [
        drawn[stratum * _STRATUM + int(offset)]
        for stratum in range(pairs)
        for offset in generator.choice(_STRATUM, 2, replace=False)
    ]
    outputs = prefix.complete(
        chosen, lambda output: not BOUNDARIES.isdisjoint(output), generator, "one word"
    )
    words = [bytes(map(int, takewhile(lambda x: x not in BOUNDARIES, y))) for y in outputs]
    rare = word_probabilities(prefix, set(words) - head.keys() - {b""})
    values = np.array([-math.log2(max(rare.get(word, 1.0), math.ulp(0))) for word in words])
    within = np.square(values[::2] - values[1::2]).sum() / len(values) ** 2
    variance = within * (1 - 2 / _STRATUM) + values.var(ddof=1) / len(drawn)
    return Entropy(bits + mass * float(values.mean()), mass * math.sqrt(variance))


def _no_word(prefix: Prefix) -> tuple[float, float]:
    """The probabilities that the output ends at once, and that whitespace comes.

    The trie holds only part of each: the rest waits behind tokens that write nothing.
    """
    target = Target(prefix.output, following=BOUNDARIES)
    search = Search(
        prefix.pipeline, prefix.settings, target, resume=prefix.checkpoint, thorough=False
    )
    scores = run_search(prefix.source, search)
    found = {x: math.exp(logp - scores.prefixes[-1]) for x, logp in scores.following.items()}
    return found.pop(END, 0.0), math.fsum(found.values())


def _first_tokens(
    prefix: Prefix, branches: list[Branch], count: int, generator: np.random.Generator
) -> list[Branch]:
    """Independent draws, each taken to the end of its token, from the rarest to the likeliest."""
    drawn: list[Branch] = []
    picks = choose([branch.mass for branch in branches], generator.random(count))
    for index, times in Counter(picks).items():
        branch = branches[index]
        if branch.node == ROOT:
            drawn += [branch] * times
            continue
        weights = prefix.distributions[branch.context][branch.tokens]
        scale = branch.mass / float(weights.sum())
        for offset in choose(weights, generator.random(times)):
            token = branch._replace(mass=scale * float(weights[offset]))
            drawn.append(prefix.after(token, branch.tokens.start + offset))
    return sorted(drawn, key=lambda branch: branch.mass)
