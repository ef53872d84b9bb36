"""Union and priority union."""

from collections.abc import Iterator
from functools import cache
from typing import TypeAlias

from fstlm.automata.budget import MAX_WORK, Budget
from fstlm.automata.bundles import Labels, partition, settle
from fstlm.automata.machine import (
    Arc,
    LabelledArc,
    Machine,
    Subset,
    TooManyStates,
    build,
    build_bundled,
)
from fstlm.errors import LimitError
from fstlm.strings import String

_WEIGHTS = "give the second machine a large weight, and use (first | second).cheapest()"

_Sided: TypeAlias = tuple[Machine, int]
_Guarded: TypeAlias = tuple[int, Subset | None]


def union(first: Machine, second: Machine) -> Machine:
    """Returns the machine with every output of either."""

    def leaving(pair: _Sided) -> Iterator[LabelledArc]:
        side, state = pair
        return ((x, output, (side, to), cost) for x, output, to, cost in side.leaving(state))

    def is_final(pair: _Sided) -> bool:
        side, state = pair
        return side.is_final(state)

    starts = ((out, (side, to), cost) for side in (first, second) for out, to, cost in side.starts)
    return build(starts, leaving, is_final, operands=first.size + second.size)


def priority_union(first: Machine, second: Machine) -> Machine:
    """Returns the machine that applies `first` where it accepts, and `second` elsewhere.

    Each state of `second` is paired with the set of states that `first` is in. It is final only if
    none of those is.
    """

    budget = Budget(MAX_WORK, "the priority union", _WEIGHTS)
    budget.allow(20 * (first.size + second.size))
    split = cache(partition)

    def leaving(pair: _Guarded) -> Iterator[tuple[Labels, String, _Guarded, int]]:
        state, rivals = pair
        if rivals is None:
            yield from ((x, y, (to, None), cost) for x, y, to, cost in first.bundles[state])
            return
        sets = frozenset([labels for rival in rivals for labels, *_ in first.bundles[rival]])
        for labels, output, to, cost in second.bundles[state]:
            for alike in split(labels, sets):
                budget.spend(4 + len(rivals))
                after = first.step(rivals, next(iter(alike)))
                yield alike, settle(alike, output), (to, after), cost

    def is_final(pair: _Guarded) -> bool:
        state, rivals = pair
        if rivals is None:
            return first.is_final(state)
        return second.is_final(state) and rivals.isdisjoint(first.finals)

    starts: list[Arc] = [(output, (to, None), cost) for output, to, cost in first.starts]
    starts += [(output, (to, first.start_states()), cost) for output, to, cost in second.starts]
    try:
        return build_bundled(starts, leaving, is_final, operands=2 * (first.size + second.size))
    except TooManyStates as error:
        raise LimitError(f"{error}, or {_WEIGHTS}") from None
