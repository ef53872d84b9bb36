"""The hypotheses at one position of an output that is still being written."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property, reduce
from typing import NamedTuple

from fstlm.automata.determinize import Frontier
from fstlm.generation.branches import Branch, Branches
from fstlm.inference.loops import log_add
from fstlm.inference.pool import Arrival, Pool
from fstlm.inference.pruning import Pruning
from fstlm.inference.settings import Settings
from fstlm.inference.walk import Masses, Site, Walk
from fstlm.sources.source import Context, Distribution, Source
from fstlm.strings import Label, String

_MAX_LOSS = 0.2  # a position that drops a greater share is settled again, wider
_MAX_FRONTIERS = 256  # at one position
# Past this many, hypotheses wait even if the source is cheap. A grammar that reads whole characters
# has thousands of light frontiers after a smoothed model of bytes.
_EAGER_FRONTIERS = 16


class Crowded(Exception):
    """Frontiers multiply, as with unbounded delay. Only a search, which cuts them, can go on."""


@dataclass(frozen=True)
class Rules:
    """What the stages of one output share."""

    source: Source
    branches: Branches
    settings: Settings
    # The heaviest arrival is often all that leads to some symbols. From this share on it is kept
    # while they are being chosen, which costs nothing unless the choice depends on it.
    tail: float = math.inf


class Flight:
    """A hypothesis part of the way through the output of its next token."""

    __slots__ = ("branch", "context", "distribution", "logweight", "masses")

    def __init__(
        self, logweight: float, context: Context, distribution: Distribution, branch: Branch
    ) -> None:
        self.logweight, self.context = logweight, context
        self.distribution, self.branch = distribution, branch
        self.masses = branch.masses(distribution)


class Owed(NamedTuple):
    """An arrival that comes once some certain output has been written."""

    output: String
    arrival: Arrival


class Settled(NamedTuple):
    flights: list[Flight]
    waiting: list[tuple[float, Context]]  # kept, at these log weights, but not yet evaluated


@dataclass
class Stage:
    """What reaches a position from the hypotheses before it that have been evaluated."""

    rules: Rules
    known: Mapping[Context, Distribution]
    position: int
    logprob: float
    flights: list[Flight]
    owed: list[Owed]
    chosen: Label | None = None  # the symbol here, once the output has passed it
    rounds: int = 0  # of refinement, each of which doubles the frontiers that need not wait

    @cached_property
    def settled(self) -> Settled:
        """Adds the hypotheses whose token ends here, by the rules of the search."""
        arrivals = [arrival for output, arrival in self.owed if not output]
        for flight in self.flights:
            for token, frontier in flight.branch.ended:
                if probability := flight.distribution[token]:
                    logweight = flight.logweight + math.log(probability)
                    arrivals.append((logweight, flight.context, token, frontier))
        return self._settle(arrivals) if arrivals else Settled(self.flights, [])

    def _settle(self, arrivals: list[Arrival]) -> Settled:
        source, branches, settings = self.rules.source, self.rules.branches, self.rules.settings
        expanded: set[Frontier] = set()
        found: list[tuple[Frontier, Distribution | None]] = []  # for each hypothesis, in order
        nowhere = Walk((0, frozenset()), [], {}, source.vocabulary.eos), Masses([], [], [], 0.0)

        def lookup(context: Context, site: Site) -> tuple[Walk, Masses]:
            frontier, distribution = site[1], None
            if source.batch_size:
                distribution = self.known.get(context)
            elif frontier in expanded or len(expanded) < _EAGER_FRONTIERS * 2**self.rounds:
                ((_, distribution),) = source.distributions([context])
            found.append((frontier, distribution))
            if distribution is None:
                return nowhere
            expanded.add(frontier)
            if len(expanded) > _MAX_FRONTIERS:
                raise Crowded
            walk = branches.silent_walk(frontier)
            return walk, walk.measure(distribution)

        pool = Pool(self.position, self.logprob, {self.position: arrivals})
        logweight, before, token, _ = max(arrivals, key=lambda arrival: arrival[0])
        if (
            before
            and not source.finite_state
            and (
                source.extend(before, token) in self.known
                or (self.chosen is None and _exp(logweight - self.logprob) >= self.rules.tail)
            )
        ):
            pool.drafted = before, token
        while (pruning := Pruning(pool, source, settings, {}, lookup)).dropped > _MAX_LOSS:
            settings = settings.wider()
            found.clear()
        settled = Settled(list(self.flights), [])
        for kept, (frontier, distribution) in zip(pruning.kept, found, strict=True):
            if kept.logweight == -math.inf:
                continue
            if distribution is not None:
                root = branches.root(frontier)
                settled.flights.append(Flight(kept.logweight, kept.context, distribution, root))
            elif self.chosen is None or branches.may_write(frontier, self.chosen):
                settled.waiting.append((kept.logweight, kept.context))
        return settled

    def knowing(self, known: Mapping[Context, Distribution]) -> "Stage":
        """The same stage, to be settled again with fewer hypotheses waiting."""
        return replace(self, known=known, rounds=self.rounds + 1)

    def weights(self, scale: float) -> dict[Label, float]:
        """The probability that has been found for each next symbol, over exp(scale)."""
        weights: dict[Label, float] = {}
        for flight in self.settled.flights:
            factor = _exp(flight.logweight - scale)
            for symbol, mass in flight.masses.items():
                if mass:
                    weights[symbol] = weights.get(symbol, 0.0) + factor * mass
        for output, arrival in self.owed:
            if output:
                weights[output[0]] = weights.get(output[0], 0.0) + _exp(arrival[0] - scale)
        return weights

    def after(self, symbol: Label, known: Mapping[Context, Distribution]) -> "Stage":
        owed = [Owed(rest[1:], arrival) for rest, arrival in self.owed if rest[:1] == (symbol,)]
        logweights = [arrival[0] for _, arrival in owed]
        flights = []
        for flight in self.settled.flights:
            if mass := flight.masses.get(symbol):
                logweights.append(flight.logweight + math.log(mass))
                branch = self.rules.branches.child(flight.branch, symbol)
                flights.append(
                    Flight(flight.logweight, flight.context, flight.distribution, branch)
                )
        logprob = reduce(log_add, logweights, -math.inf)
        return Stage(self.rules, known, self.position + 1, logprob, flights, owed)


def _exp(log: float) -> float:
    return math.exp(min(log, 700.0))
