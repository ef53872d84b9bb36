"""What one search finds."""

import math
import warnings
from collections.abc import Hashable
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from fstlm.automata.arrays import Codes
from fstlm.inference.losses import Losses
from fstlm.inference.pool import Numbering, Pool
from fstlm.inference.settings import Settings
from fstlm.inference.sweep import Sweep
from fstlm.inference.target import Event, Target
from fstlm.inference.traversal import Site
from fstlm.sources.source import SMALLEST
from fstlm.strings import BOUNDARY, Label

# A fall of this many nats within this many symbols shows a token at the smallest probability.
_FALL, _TOKEN = 650.0, 16


@dataclass(frozen=True)
class Checkpoint:
    """The part of a search that holds for every target that starts with its own."""

    numbering: Numbering | None = None
    pool: Pool | None = None  # just before the first hypothesis whose walk saw the end
    sites: list[Site] | None = None  # the same for all sites, even where no hypothesis is left

    def __reduce__(self) -> tuple[type, tuple[()]]:
        """Its tables cannot be copied, so a copy is empty, and its search starts afresh."""
        return Checkpoint, ()

    def renumbered(self, new: Numbering) -> "Checkpoint":
        old = self.numbering
        if old is None or old is new:
            return Checkpoint(new, self.pool, self.sites)
        sites = self.sites and [new.site(site, old) for site in self.sites]
        return Checkpoint(new, self.pool and self.pool.renumbered(new, old), sites)


class Scores:
    """Log probabilities along a target. The arrays start at `first`, where the search began."""

    def __init__(self, sweep: Sweep, settings: Settings, length: int, codes: Codes) -> None:
        self.settings, self.first, first = settings, sweep.first, sweep.first
        found = sweep.scores.read()
        rows = np.zeros(length + 1 - first, found.dtype)
        rows["logprob"] = rows["boundary"] = -math.inf
        rows[: len(found)] = found
        self.prefixes: NDArray[np.float64] = rows["logprob"]
        # As shares of each prefix's probability.
        self.dropped: NDArray[np.float64] = rows["dropped"]
        self.merged: NDArray[np.float64] = rows["merged"]
        self.losses = Losses(rows, first, sweep.hypotheses, settings)
        self.work = int(rows["kept"].sum())  # in hypotheses
        self._boundaries: NDArray[np.float64] = rows["boundary"]
        self.events: dict[int, dict[Label, float]] = {}  # with rivals, and after the target
        for position, symbol, logp in sweep.events.read().tolist():
            self.events.setdefault(position, {})[codes.label(symbol)] = logp
        self.following = self.events.get(length, {})
        self.last = sweep.last.read()  # rows of `LastHypothesis`
        self.approximate = sweep.pool.is_approximate
        self.drawn = self.approximate and settings.seed is not None  # so a zero may be bad luck
        self.other: Scores | None = None  # of a coarser sweep, to compare with
        self.errors: dict[Hashable, NDArray[np.float64]] = {}  # `row_errors` by its rows
        self.checkpoint = Checkpoint()

    @property
    def numbering(self) -> Numbering:
        """The numbering that the indices in `last` refer to."""
        assert self.checkpoint.numbering is not None
        return self.checkpoint.numbering

    def logprob(self, event: Event, target: Target) -> float:
        position, symbol = event
        if symbol == BOUNDARY:
            return float(self._boundaries[position - self.first])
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

    def doubt(self) -> str | None:
        """Why its values are probably far off, if they are."""
        return self.losses.doubt() if self.approximate and not self.drawn else None
