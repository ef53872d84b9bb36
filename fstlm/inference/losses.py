"""What a sweep has merged and dropped, and how large an error that predicts.

A *risk* is what the policy expected to lose by not keeping an arrival. The factors were measured
with GPT-2, on the tuning half of benchmarks/errors.py.
"""

import math
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fstlm.inference.hypotheses import Hypotheses
from fstlm.inference.policy import RISK, is_large_network
from fstlm.inference.settings import Settings

# A position's risk counts up to this many thresholds; more comes from a crowd, whose errors cancel.
MOST_RISK = 2.0
# A word's mean error is about 40 times the risks taken in it, since a rival would have changed
# later words too; with 70, errors cover 95% of words. Those of a longer stretch partly cancel.
ERROR_OF_RISK, WORD_LENGTH = 70.0, 6
# With seeds, the risks of what no seed has drawn count this many times more. With 4 seeds, two
# words in three were over five standard errors off without this term, and one in fifty with it.
UNDRAWN_FACTOR = 2.5
# Unless the source is a large network, a lost hypothesis may have predicted what surprised the
# others. It is assumed to have gained the whole surprise, less this many nats.
UNEXPECTED_NATS = 14.0
# Values are probably far off once the risk is MUCH_RISK a symbol, which is about 0.2 bits a word.
# For this test a position's risk counts up to CROWD_RISK times MOST_RISK, and a text counts as
# START_SYMBOLS longer, since the start of every text is risky.
MUCH_RISK, CROWD_RISK, START_SYMBOLS = 7e-4, 5, 30
# They are also far off once this share is dropped within this many symbols.
MUCH_DROPPED, DROPPED_SYMBOLS = 0.2, 20


class Losses:
    """The errors predicted from a sweep's rows of `PositionScore`, which start at `first`."""

    def __init__(self, rows: NDArray[Any], first: int, h: Hypotheses, settings: Settings) -> None:
        self._rows, self._first = rows, first
        self._is_large_network = is_large_network(h.masses.contexts.source)
        self._is_calibrated = h.policy.weighs_surprise and not (h.uses_endings or h.chooses)
        # A limit on hypotheses acts somewhat like a threshold.
        threshold = max(settings.threshold, 0.01 / (settings.max_hypotheses or math.inf))
        self._most_risk = MOST_RISK * threshold

    @cached_property
    def _mean_risk(self) -> float:
        return float(np.minimum(self._rows["risk"], self._most_risk).mean())

    def error(self, length: float) -> float:
        """Returns the error in nats of `length` symbols that comparing two sweeps does not show."""
        return ERROR_OF_RISK * self._mean_risk * length / math.cbrt(max(length / WORD_LENGTH, 1.0))

    def undrawn_error(self, length: int) -> float:
        """Returns the error from what no seed has drawn; if not calibrated, its share."""
        if self._is_calibrated:
            return UNDRAWN_FACTOR * self.error(length)
        return self._mean_risk / RISK * length

    @cached_property
    def surprise_errors(self) -> NDArray[np.float64]:
        """For each symbol, the nats by which a lost hypothesis might lessen a great surprise."""
        excess = np.minimum(self._rows["surprise"] - UNEXPECTED_NATS, 700)
        lost = np.minimum(np.cumsum(self._rows["dropped"] + self._rows["merged"]), 1)
        counts = (excess > 0) & (not self._is_large_network)
        return np.log1p(np.where(counts, lost * np.exp(excess), 0))

    def doubt(self) -> str | None:
        """Why the values are probably far off, if they are."""
        kept = np.log(np.maximum(1 - self._rows["dropped"], 1e-9))
        lost = -math.expm1(np.convolve(kept, np.ones(DROPPED_SYMBOLS)).min())
        if lost > MUCH_DROPPED:
            share = f"{lost:.0%} of the probability"
            return f"the search dropped {share} within {DROPPED_SYMBOLS} symbols"
        if self._rows["surprise"].any() and self.surprise_errors.max() > 1:
            at = self._first + int(self.surprise_errors.argmax())
            return f"the search may have lost a reading that expects the surprise at position {at}"
        risk = np.minimum(self._rows["risk"], CROWD_RISK * self._most_risk).sum()
        if self._is_calibrated and risk > MUCH_RISK * (len(kept) + START_SYMBOLS):
            return "the search merged or dropped many readings that may have mattered"
        return None
