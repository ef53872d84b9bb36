"""Whether a machine is a function, by squaring (Béal, Carton, Prieur and Sakarovitch 2003)."""

from collections.abc import Collection
from contextlib import suppress
from functools import lru_cache
from typing import NamedTuple

from fstlm.automata.budget import MAX_WORK
from fstlm.automata.bundles import Labels
from fstlm.automata.lazy import AnyMachine
from fstlm.automata.machine import Machine
from fstlm.automata.paths import differing_paths, shortest_input
from fstlm.automata.square import EVEN, Delay, Pair, Square, Step
from fstlm.compiled.kernels import without_collection
from fstlm.errors import Error, LimitError
from fstlm.strings import String, Unit, quote


class Ambiguity(NamedTuple):
    """An input with two outputs."""

    input: String
    first: String
    second: String

    def describe(self, reads: Unit, writes: Unit) -> str:
        return (
            f"{quote(self.input, reads)} gives both {quote(self.first, writes)} and "
            f"{quote(self.second, writes)}"
        )


class NotAFunction(Error):
    """An input has two outputs. Unlike a rejected input, this is a fault of the machine."""


def not_a_function(
    reason: str,
    remedy: str = "make the rule choose one, for example with a right context in cdrewrite",
    *,
    has_cheapest: bool = True,
) -> Error:
    choose = "call .cheapest() on it to let its weights choose, or " if has_cheapest else ""
    return NotAFunction(f"the transducer is not a function: {reason}; {choose}{remedy}")


@without_collection()
def shortest_ambiguity(machine: Machine, work: int = MAX_WORK) -> Ambiguity | None:
    """An input with two outputs, or None if the machine is a function.

    It is a shortest one, unless the search for that passes the limit on `work`.
    """
    with suppress(LimitError):
        return _shortest(machine, work // 10)
    found = _from_branches(machine, work * 7 // 10)
    with suppress(LimitError):
        return found and _shortest(machine, work // 2)
    return found


def _shortest(machine: Machine, work: int) -> Ambiguity | None:
    """Finds a shortest input with two outputs, by breadth-first search.

    No continuation cancels two different delays, so it is enough to keep two for each pair of
    states.
    """
    for step in Square(machine, work).search(lambda _, __, kept: len(kept) < 2):
        if step.delay != EVEN and machine.finals.issuperset(step.pair):
            read, *outputs = step.trace()
            return Ambiguity(read, *sorted(outputs))
    return None


def _from_branches(machine: Machine, work: int) -> Ambiguity | None:
    """Follows two paths only from where they diverge until they meet, to skip most states."""
    origins = [Step((q, q), EVEN, None, ((), (), ())) for q in branching(machine)]
    branches, square = {origin.pair for origin in origins}, Square(machine, work)

    def is_new(pair: Pair, delay: Delay, kept: Collection[Delay]) -> bool:
        return len(kept) < 2 and (pair[0] != pair[1] or delay != EVEN or pair in branches)

    def from_starts(pair: Pair, delay: Delay, kept: Collection[Delay]) -> bool:
        return len(kept) < 2 and (pair[0] != pair[1] or delay != EVEN)

    searches = square.search(from_starts), square.search(is_new, *origins) if origins else iter(())
    for is_inside, search in enumerate(searches):
        for step in search:
            left, right = step.pair
            has_ended = machine.finals.issuperset(step.pair)
            if step.delay != EVEN and (left == right or has_ended):
                first = step
                while first.previous is not None:
                    first = first.previous
                before = shortest_input(machine, None, first.pair[0].__eq__) if is_inside else ()
                after = () if has_ended else shortest_input(machine, left, machine.is_final)
                assert before is not None and after is not None, "a machine is trim"
                return ambiguity_of(machine, before + step.trace().input + after)
    return None


def branching(machine: Machine) -> list[int]:
    """The states that have two arcs for some label."""
    return [
        state
        for state, row in enumerate(machine.bundles)
        if len(row) > 1 and _overlap(tuple([labels for labels, _, _, _ in row]))
    ]


@lru_cache(maxsize=1 << 12)
def _overlap(sets: tuple[Labels, ...]) -> bool:
    return sum(map(len, sets)) > len(frozenset().union(*sets))


def ambiguity_of(machine: AnyMachine, labels: String) -> Ambiguity | None:
    outputs = sorted(tuple(path.output) for path in differing_paths(machine, labels))
    return Ambiguity(labels, *outputs) if len(outputs) > 1 else None
