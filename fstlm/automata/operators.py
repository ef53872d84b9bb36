"""Union and priority union."""

from collections.abc import Iterator
from typing import TypeAlias

from fstlm.automata.machine import Arc, LabelledArc, Machine, Subset, build

_Sided: TypeAlias = tuple[Machine, int]
_Guarded: TypeAlias = tuple[int, Subset | None]


def union(first: Machine, second: Machine) -> Machine:
    """Every output of either."""

    def leaving(pair: _Sided) -> Iterator[LabelledArc]:
        side, state = pair
        return ((x, output, (side, to), cost) for x, output, to, cost in side.leaving(state))

    def is_final(pair: _Sided) -> bool:
        side, state = pair
        return side.is_final(state)

    starts = ((out, (side, to), cost) for side in (first, second) for out, to, cost in side.starts)
    return build(starts, leaving, is_final, operands=first.size + second.size)


def priority_union(first: Machine, second: Machine) -> Machine:
    """`first` where it accepts, and `second` elsewhere.

    A state of `second` goes with the set that `first` is in, which must end up rejecting.
    """

    def leaving(pair: _Guarded) -> Iterator[LabelledArc]:
        state, rivals = pair
        for label, output, to, cost in (first if rivals is None else second).leaving(state):
            yield label, output, (to, None if rivals is None else first.step(rivals, label)), cost

    def is_final(pair: _Guarded) -> bool:
        state, rivals = pair
        if rivals is None:
            return first.is_final(state)
        return second.is_final(state) and rivals.isdisjoint(first.finals)

    starts: list[Arc] = [(output, (to, None), cost) for output, to, cost in first.starts]
    starts += [(output, (to, first.start_states()), cost) for output, to, cost in second.starts]
    return build(starts, leaving, is_final, operands=first.size + second.size)
