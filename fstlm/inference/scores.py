"""What one search finds."""

import math
import warnings
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from fstlm.automata.arrays import Codes
from fstlm.inference import policy
from fstlm.inference.pool import Numbering, Pool
from fstlm.inference.settings import Settings
from fstlm.inference.sweep import Sweep
from fstlm.inference.target import Event, Target
from fstlm.inference.traversal import Site
from fstlm.sources.source import SMALLEST
from fstlm.strings import BOUNDARY, Label

_FALL, _TOKEN = 650.0, 16  # nats within symbols that show a token at the smallest probability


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
        self.dropped: NDArray[np.float64] = rows["dropped"]  # as shares of each prefix's own
        self.merged: NDArray[np.float64] = rows["merged"]
        self._risks, self.work = rows["risk"], int(rows["kept"].sum())
        self.mean_risk = float(np.minimum(self._risks, policy.most_risk(settings)).mean())
        # Only for large networks has it been measured what a risk comes to.
        h = sweep.hypotheses
        self.is_calibrated = h.policy.weighs_surprise and not (h.uses_endings or h.chooses)
        self.feared = np.zeros(len(rows))  # the nats that each symbol's surprise may be too high by
        if rows["surprise"].any() and not policy.is_large_network(h.masses.contexts.source):
            lost = np.cumsum(self.dropped + self.merged)
            excess = np.minimum(rows["surprise"] - policy.EXPECTED_BY_NONE, 700)
            self.feared = np.log1p(np.where(excess > 0, np.minimum(lost, 1) * np.exp(excess), 0))
        self._boundaries: NDArray[np.float64] = rows["boundary"]
        self.events: dict[int, dict[Label, float]] = {}  # with rivals, and after the target
        for position, symbol, logp in sweep.events.read().tolist():
            self.events.setdefault(position, {})[codes.label(symbol)] = logp
        self.following = self.events.get(length, {})
        self.last = sweep.last.read()  # rows of `LastHypothesis`
        self.approximate = sweep.pool.is_approximate
        self.drawn = self.approximate and settings.seed is not None  # so a zero may be bad luck
        self.other: Scores | None = None  # of a coarser sweep, to compare with
        self.checkpoint = Checkpoint()

    @property
    def numbering(self) -> Numbering:
        """That of `last`."""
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
        if not self.approximate or self.drawn:
            return None
        kept = np.log(np.maximum(1 - self.dropped, 1e-9))
        lost = -math.expm1(np.convolve(kept, np.ones(policy.DROPPED_SYMBOLS)).min())
        if lost > policy.MUCH_DROPPED:
            return (
                f"the search dropped {lost:.0%} of the probability within "
                f"{policy.DROPPED_SYMBOLS} symbols"
            )
        if self.feared.max() > 1:
            at = self.first + int(self.feared.argmax())
            return f"the search may have lost a reading that expects the surprise at position {at}"
        risk = np.minimum(self._risks, policy.CROWD_RISK * policy.most_risk(self.settings)).sum()
        if self.is_calibrated and risk > policy.MUCH_RISK * (len(kept) + policy.START_SYMBOLS):
            return "the search merged or dropped many readings that may have mattered"
        return None
