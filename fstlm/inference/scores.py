"""What one search finds."""

import math
import warnings
from dataclasses import dataclass

import numpy as np

from fstlm.inference.pool import Hypothesis, Pool
from fstlm.inference.target import Event, Target
from fstlm.inference.walk import Site
from fstlm.sources.source import SMALLEST
from fstlm.strings import BOUNDARY, Label

# A loss worth a warning: this share, within this many positions.
_MUCH, _STRETCH = 0.2, 20
_FALL, _TOKEN = 650.0, 16  # nats within symbols that show a token at the smallest probability


@dataclass(frozen=True)
class Checkpoint:
    """The part of a search that holds for every target that starts with its own."""

    pool: Pool | None = None  # just before the first hypothesis whose walk saw the end
    sites: list[Site] | None = None  # the same for all sites, even where no hypothesis is left


class Scores:
    """Log probabilities along a target. The arrays start at `first`, where the search began."""

    def __init__(self, first: int, length: int) -> None:
        self.first = first
        self.prefixes = np.full(length + 1 - first, -math.inf)
        self.dropped = np.zeros(length + 1 - first)  # as shares of each prefix's probability
        self.merged = np.zeros(length + 1 - first)
        self.boundaries: dict[int, float] = {}
        self.following: dict[Label, float] = {}
        self.rivals: list[dict[Label, float]] = []  # each position's events, if asked for
        self.last: list[Hypothesis] = []  # those whose next token may pass the end
        self.approximate = False
        self.drawn = False  # by chance, so that a zero may be bad luck
        self.checkpoint = Checkpoint()

    def logprob(self, event: Event, target: Target) -> float:
        position, symbol = event
        if symbol == BOUNDARY:
            return self.boundaries.get(position, -math.inf)
        if position == target.length:
            return self.following.get(symbol, -math.inf)
        return float(self.prefixes[max(position + 1 - self.first, 0)])

    def why_zero(self, what: str) -> str:
        if self.drawn:
            return f"no draw found a way to write {what}; use more seeds, or none"
        return f"{what} has probability zero"

    def warn_of_floor(self) -> None:
        logs = self.prefixes[self.prefixes > -math.inf]
        if (logs[np.maximum(np.arange(len(logs)) - _TOKEN, 0)] - logs > _FALL).any():
            warnings.warn(
                f"this output seems to need a token whose probability is below {SMALLEST:g}, which "
                "was used in its place; the true log probability may be lower still",
                RuntimeWarning,
                stacklevel=1,
            )

    def warn_of_loss(self) -> None:
        kept = np.log(np.maximum(1 - self.dropped, 1e-9))
        lost = -math.expm1(np.convolve(kept, np.ones(_STRETCH)).min())
        if lost > _MUCH:
            warnings.warn(
                f"the search dropped {lost:.0%} of the probability within {_STRETCH} symbols, so "
                "its results may be far too low; lower the threshold, raise max_hypotheses, give a "
                "seed, or check that the transducer's delay is bounded",
                RuntimeWarning,
                stacklevel=1,
            )
