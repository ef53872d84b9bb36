"""Beam search over output symbols."""

import heapq
import math

from fstlm.generation.belief import Belief, refine
from fstlm.generation.choosing import in_order
from fstlm.strings import END, Output


def beam_search(start: Belief, width: int, max_symbols: int) -> list[tuple[Output, float]]:
    """Returns the likeliest outputs that it finds, with their log probabilities given `start`."""
    live = [(0.0, start)]
    found: list[tuple[Output, float]] = []
    for _ in range(max_symbols):
        while unsure := [belief for _, belief in live if _is_unsure(belief)]:
            refine(unsure)
        candidates = []
        for logp, belief in live:
            weights = belief.bounds()[0]
            total = sum(weights.values())
            best = heapq.nsmallest(width, weights, key=lambda s: (-weights[s], in_order(s)))
            candidates += [
                (logp + math.log(weights[s] / total), belief, s) for s in best if weights[s]
            ]
        chosen = heapq.nlargest(width, candidates, key=lambda candidate: candidate[0])
        found += [(belief.output, logp) for logp, belief, symbol in chosen if symbol == END]
        found = heapq.nlargest(width, found, key=lambda entry: entry[1])
        floor = found[-1][1] if len(found) == width else -math.inf  # extending only lowers it
        live = [(logp, b.advance(s)) for logp, b, s in chosen if s != END and logp > floor]
        if not live:
            break
    found += [(belief.output, logp) for logp, belief in live]
    return heapq.nlargest(width, found, key=lambda entry: entry[1])


def _is_unsure(belief: Belief) -> bool:
    weights, slack = belief.bounds()
    return slack > belief.settings.threshold * sum(weights.values())
