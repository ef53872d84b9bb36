"""Union, priority union, and completing a partial machine."""

from collections.abc import Collection, Iterator
from typing import Literal, NamedTuple, TypeAlias

from fstlm.automata.machine import Arc, Machine, Subset, build
from fstlm.strings import Label, String

_Sided: TypeAlias = tuple[Machine, int]
_Guarded: TypeAlias = tuple[int, Subset | None]


def union(first: Machine, second: Machine) -> Machine:
    """Every output of either."""

    def leaving(pair: _Sided) -> Iterator[tuple[Label, String, _Sided]]:
        side, state = pair
        return ((label, output, (side, to)) for label, output, to in side.leaving(state))

    def is_final(pair: _Sided) -> bool:
        side, state = pair
        return side.is_final(state)

    starts = ((output, (side, state)) for side in (first, second) for output, state in side.starts)
    return build(starts, leaving, is_final)


def priority_union(first: Machine, second: Machine) -> Machine:
    """`first` where it accepts, and `second` elsewhere.

    A state of `second` goes with the set that `first` is in, which must end up rejecting.
    """

    def leaving(pair: _Guarded) -> Iterator[tuple[Label, String, _Guarded]]:
        state, rivals = pair
        for label, output, successor in (first if rivals is None else second).leaving(state):
            yield label, output, (successor, None if rivals is None else first.step(rivals, label))

    def is_final(pair: _Guarded) -> bool:
        state, rivals = pair
        if rivals is None:
            return first.is_final(state)
        return second.is_final(state) and rivals.isdisjoint(first.finals)

    starts: list[Arc] = [(output, (state, None)) for output, state in first.starts]
    starts += [(output, (state, first.start_states())) for output, state in second.starts]
    return build(starts, leaving, is_final)


class _Scan(NamedTuple):
    state: int | Literal["between", "rejecting", "start", "empty"]  # a number is inside a match
    match: Subset  # every state that the current match's input leads to
    banned: Subset  # of matches that were cut short or never begun, and so must not succeed


def complete(machine: Machine, labels: Collection[Label], marker: String | None) -> Machine:
    """Applies the machine to the longest pieces that it accepts, from left to right.

    What lies between them is copied, or else each run of it is replaced by `marker`.
    """
    none: Subset = frozenset()
    fresh = machine.start_states()

    def matching(
        paths: Collection[Arc], match: Subset, banned: Subset, label: Label
    ) -> Iterator[tuple[Label, String, _Scan]]:
        match = machine.step(match, label)
        for written, state in paths:
            for output, successor in machine.successors(state, label):
                yield label, written + output, _Scan(successor, match, banned)
                if machine.is_final(successor):
                    yield label, written + output, _Scan("between", none, banned | match)

    def leaving(scan: _Scan) -> Iterator[tuple[Label, String, _Scan]]:
        for label in labels if scan.state != "empty" else ():
            banned = machine.step(scan.banned, label)
            if not banned.isdisjoint(machine.finals):
                continue
            if isinstance(scan.state, int):
                yield from matching([((), scan.state)], scan.match, banned, label)
                continue
            yield from matching(machine.starts, fresh, banned, label)
            begun = machine.step(fresh, label)
            if begun.isdisjoint(machine.finals):
                written = (
                    (label,) if marker is None else () if scan.state == "rejecting" else marker
                )
                yield label, written, _Scan("rejecting", none, banned | begun)

    on_empty = [output for output, state in machine.starts if machine.is_final(state)] or [()]
    return build(
        [
            ((), _Scan("start", none, none)),
            *((out, _Scan("empty", none, none)) for out in on_empty),
        ],
        leaving,
        lambda scan: scan.state in ("between", "rejecting", "empty"),
    )
