"""The hypotheses of a search, swept from one position of the target to the next."""

import math
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Final, TypeAlias

from fstlm.automata.determinize import Frontier
from fstlm.inference.loops import log_add
from fstlm.inference.target import Event, Target
from fstlm.inference.walk import Masses, Site, Walk
from fstlm.sources.source import Context
from fstlm.strings import Label

if TYPE_CHECKING:
    from fstlm.inference.settling import Settlement

Arrival: TypeAlias = tuple[float, Context | None, int, Frontier]
"""(log weight, context, token that followed it, frontier). No context is the empty input."""

NO_TOKEN: Final = -1  # in an arrival whose context already has its last token


class Hypothesis:
    """Source prefixes that end at a token, and are scored with one context from here on."""

    __slots__ = ("context", "index", "links", "logweight", "masses", "silent_tokens", "walk")

    def __init__(self, index: int, context: Context, walk: Walk, masses: Masses) -> None:
        self.index, self.context, self.walk, self.masses = index, context, walk, masses
        self.logweight = -math.inf
        self.links: list[tuple[int, float]] = []
        self.silent_tokens = 0  # in a row, before it

    def leak(self) -> float:
        """The probability of taking no link. One minus that of the links would lose a rare exit."""
        silent = math.fsum(map(math.exp, self.masses.silent))
        linked = math.fsum(math.exp(logp) for _, logp in self.links)
        return math.exp(self.masses.rest) + max(silent - linked, 0.0)


@dataclass
class Pool:
    """What the hypotheses before `position` have sent on to it and beyond."""

    position: int = 0
    logprob: float = 0.0  # of the target up to `position`
    arrivals: dict[int, list[Arrival]] = field(default_factory=dict)
    events: dict[int, dict[Label, float]] = field(default_factory=dict)
    drafted: tuple[Context, int] | None = None  # the arrival that carries the draft on
    approximate: bool = False  # something has been dropped, or merged with what it is not
    horizon: float = math.inf  # the position from which output is no longer asked about

    def copy(self) -> "Pool":
        return replace(
            self,
            arrivals={position: list(found) for position, found in self.arrivals.items()},
            events={position: dict(found) for position, found in self.events.items()},
        )

    def sites(self) -> list[Site]:
        """Where hypotheses have arrived: the nearest first, and there the heaviest."""
        return list(
            {
                (position, arrival[3]): None
                for position, found in sorted(self.arrivals.items())
                for arrival in sorted(found, key=lambda arrival: -arrival[0])
            }
        )

    def expand(self, settled: "Settlement") -> None:
        """Sends on the hypotheses that this position keeps."""
        self.drafted = settled.drafted
        self.approximate |= settled.approximate
        for hypothesis in settled.kept:
            logweight, context = hypothesis.logweight, hypothesis.context
            if logweight == -math.inf:
                continue
            walk, masses = hypothesis.walk, hypothesis.masses
            for (token, (position, frontier)), logp in zip(walk.edges, masses.edges, strict=True):
                if logp > -math.inf:
                    arrival = logweight + logp, context, token, frontier
                    self.arrivals.setdefault(position, []).append(arrival)
            for event, logp in zip(walk.events, masses.events, strict=True):
                if logp > -math.inf:
                    self.record(event, logweight + logp)

    def record(self, event: Event, logp: float) -> None:
        found = self.events.setdefault(event[0], {})
        found[event[1]] = log_add(found.get(event[1], -math.inf), logp)

    def advance(self, target: Target) -> dict[Label, float]:
        """Leaves an expanded position, and returns its events, which are now complete."""
        here = self.position
        self.arrivals.pop(here, None)
        events = self.events.pop(here, {})
        self.logprob = (
            events.get(target.symbols[here], -math.inf) if here < target.length else -math.inf
        )
        self.position += 1
        return events
