"""Turning a model's logits into a distribution over the vocabulary, on the host."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fstlm.errors import Error
from fstlm.sources.source import SMALLEST, Distribution

UNDERFLOW = -80.0  # float32 holds probabilities down to exp(-87)
MASKED = -1e8  # a logit this far below the greatest stands for -inf


class Softmax:
    """A softmax over the ids of the vocabulary's tokens and of the ends. The ends are added up."""

    def __init__(self, name: str, ids: list[int], ends: list[int]) -> None:
        self._name, self._eos, self._ends = name, len(ids), bool(ends)
        self._columns = np.array(ids + (ends or ids[:1]))

    def __call__(self, logits: NDArray[np.floating[Any]]) -> Distribution:
        scores: Distribution = logits.take(self._columns)
        if not self._ends:
            scores[self._eos] = -np.inf
        top = scores.max()
        require_finite(self._name, top)
        scores -= top
        if wide := scores.min() < UNDERFLOW:
            # Pythia's logits span 800 nats, which is too much for float64 too.
            scores = scores.astype(np.float64)
            np.maximum(scores, math.log(SMALLEST), out=scores, where=scores > MASKED)
        np.exp(scores, out=scores)
        scores /= scores.sum()
        if wide:
            np.maximum(scores, SMALLEST, out=scores, where=scores > 0)
        scores[self._eos] = scores[self._eos :].sum()
        return scores[: self._eos + 1]


def require_finite(name: str, top: float) -> None:
    """Refuses a row of logits whose greatest value, `top`, is not finite."""
    if top == -math.inf:
        raise Error(f"{name!r} gave no probability to any ordinary token or to the end")
    if not math.isfinite(top):
        raise Error(
            f"{name!r} gave the logit {top}; its weights may be damaged, or need dtype='float32'"
        )
