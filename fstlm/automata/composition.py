"""Composing two whole machines, a bundle of arcs at a time."""

from collections.abc import Collection, Iterable, Iterator, Sequence
from functools import cache
from typing import TypeAlias

from fstlm.automata.bundles import COPY, Arc, Bundle, Labels, fill, settle
from fstlm.automata.machine import Machine, build_bundled
from fstlm.strings import Label, String

_Pair: TypeAlias = tuple[int, int]

_FEW_BUNDLES = 64  # up to here, trying each for a label beats unpacking the state's arcs


def compose_whole(first: Machine, second: Machine) -> Machine:
    """Applies `first`, then `second`."""
    lefts, rights = first.bundles, second.bundles

    @cache
    def both(these: Labels, those: Labels) -> Labels:
        return these & those

    @cache
    def on_label(state: int, label: Label) -> Sequence[Arc]:
        if len(rights[state]) > _FEW_BUNDLES:
            return second.successors(state, label)
        return [(fill(output, label), to) for x, output, to in rights[state] if label in x]

    def on_copy(state: int, labels: Labels) -> list[Bundle]:
        if len(rights[state]) > max(_FEW_BUNDLES, len(labels)):
            row = second.arcs[state]
            return [(frozenset([x]), *arc) for x in sorted(labels) for arc in row.get(x, ())]
        return [(shared, out, to) for x, out, to in rights[state] if (shared := both(labels, x))]

    def read(labels: Labels, middle: String, state: int) -> Collection[Bundle]:
        """Where `second` goes on what `first` writes for `labels`, which may part ways."""
        paths: Collection[Bundle] = [(labels, (), state)]
        for symbol in middle:
            following: dict[Bundle, None] = {}
            for some, written, at in paths:
                if symbol == COPY:
                    for fewer, output, to in on_copy(at, some):
                        following[fewer, settle(fewer, written + output), to] = None
                else:
                    for output, to in on_label(at, symbol):
                        following[some, written + output, to] = None
            paths = following
        return paths

    def leaving(pair: _Pair) -> Iterator[tuple[Labels, String, _Pair]]:
        in_first, in_second = pair
        for labels, middle, left in lefts[in_first]:
            if len(middle) == 1 and middle[0] != COPY:  # the usual case, at half the cost
                for output, right in on_label(in_second, middle[0]):
                    yield labels, output, (left, right)
                continue
            for some, output, right in read(labels, middle, in_second):
                yield some, output, (left, right)

    def is_final(pair: _Pair) -> bool:
        left, right = pair
        return left in first.finals and right in second.finals

    starts: Iterable[tuple[String, _Pair]] = (
        (written + output, (left, right))
        for middle, left in first.starts
        for written, state in second.starts
        for _, output, right in read(frozenset(), middle, state)
    )
    return build_bundled(starts, leaving, is_final)
