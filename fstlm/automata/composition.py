"""Composing two whole machines, a bundle of arcs at a time."""

from collections.abc import Collection, Iterable, Iterator, Sequence
from functools import cache
from typing import TypeAlias

from fstlm.automata.bundles import COPY, Arc, Bundle, Labels, fill, in_order, label_set, settle
from fstlm.automata.machine import MAX_STATES, Machine, build_bundled
from fstlm.errors import LimitError
from fstlm.strings import Label, String

_Pair: TypeAlias = tuple[int, int]

MAX_PATHS = 100_000
_FEW_BUNDLES = 64  # up to here, trying each for a label beats unpacking the state's arcs


def compose_whole(first: Machine, second: Machine, max_states: int = MAX_STATES) -> Machine:
    """Applies `first`, then `second`. The costs of their paths add up."""
    lefts, rights = first.bundles, second.bundles

    @cache
    def both(these: Labels, those: Labels) -> Labels:
        return these & those

    @cache
    def on_label(state: int, label: Label) -> Sequence[Arc]:
        if len(rights[state]) > _FEW_BUNDLES:
            return second.successors(state, label)
        return [(fill(out, label), to, cost) for x, out, to, cost in rights[state] if label in x]

    def on_copy(state: int, labels: Labels) -> list[Bundle]:
        if len(rights[state]) > max(_FEW_BUNDLES, len(labels)):
            row = second.arcs[state]
            return [(label_set(x), *arc) for x in in_order(labels) for arc in row.get(x, ())]
        return [
            (shared, output, to, cost)
            for x, output, to, cost in rights[state]
            if (shared := both(labels, x))
        ]

    def read(labels: Labels, middle: String, state: int, paid: int) -> Collection[Bundle]:
        """Runs `second` on what `first` writes for `labels`, splitting the labels as needed."""
        paths: Collection[Bundle] = [(labels, (), state, paid)]
        for symbol in middle:
            following: dict[Bundle, None] = {}
            for some, written, at, paid in paths:
                if symbol == COPY:
                    for fewer, output, to, cost in on_copy(at, some):
                        following[fewer, settle(fewer, written + output), to, paid + cost] = None
                else:
                    for output, to, cost in on_label(at, symbol):
                        following[some, written + output, to, paid + cost] = None
            if len(following) > MAX_PATHS:
                raise too_many_paths()
            paths = following
        return paths

    def leaving(pair: _Pair) -> Iterator[tuple[Labels, String, _Pair, int]]:
        in_first, in_second = pair
        for labels, middle, left, paid in lefts[in_first]:
            if len(middle) == 1 and middle[0] != COPY:  # the usual case, at half the cost
                for output, right, cost in on_label(in_second, middle[0]):
                    yield labels, output, (left, right), paid + cost
                continue
            for some, output, right, cost in read(labels, middle, in_second, paid):
                yield some, output, (left, right), cost

    def is_final(pair: _Pair) -> bool:
        left, right = pair
        return left in first.finals and right in second.finals

    starts: Iterable[Arc] = (
        (written + output, (left, right), cost)
        for middle, left, paid in first.starts
        for written, state, more in second.starts
        for _, output, right, cost in read(frozenset(), middle, state, paid + more)
    )
    return build_bundled(starts, leaving, is_final, max_states, first.size + second.size)


def too_many_paths() -> LimitError:
    return LimitError(
        f"the second transducer has over {MAX_PATHS:,} paths for what one arc of the first writes; "
        "compose the two in Pynini, or call .cheapest() on the second"
    )
