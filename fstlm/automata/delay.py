"""Tests for bounded delay, and for finite quotients and remainders."""

from typing import NamedTuple, TypeAlias

from fstlm.automata.graph import Graph
from fstlm.automata.machine import Machine, push, reaching
from fstlm.automata.square import Delay, Pair, Square, Step
from fstlm.strings import Label, String, Unit, quote, readable_first

_Word: TypeAlias = list[tuple[Label, int]]
"""An element of the free group: symbols with the exponent 1 or -1."""


class Drift(NamedTuple):
    """After `prefix`, each further `loop` leaves two possible outputs further apart."""

    prefix: String
    loop: String

    def describe(self, reads: Unit) -> str:
        after = f"after {quote(self.prefix, reads)}, " if self.prefix else ""
        return f"{after}each further {quote(self.loop, reads)} leaves its output undecided"


def find_drift(machine: Machine) -> Drift | None:
    """Finds a loop that changes the delay between two paths, or None if the delay is bounded.

    This is Choffrut's twinning property. The delays that one loop preserves lie on a line (a coset
    of a cyclic group), unless it writes nothing. So for each pair of states it is enough to keep
    three delays that are not on one line.
    """
    square = Square(machine)
    groups = {min(group): group for group in square.loops(lambda _, __: True)}
    for step in square.search(lambda _, delay, kept: _widens(list(kept), delay)):
        if step.pair in groups:
            loop = _changing_loop(square, step, groups[step.pair])
            if loop is not None:
                return Drift(step.trace().input, loop)
    return None


def _changing_loop(square: Square, origin: Step, group: set[Pair]) -> String | None:
    """Returns a loop from `origin` that changes its delay. Two delays a pair are enough."""
    for step in square.search(lambda pair, _, kept: pair in group and len(kept) < 2, origin):
        if step.pair == origin.pair and step.delay != origin.delay:
            return step.trace().input
    return None


def _widens(kept: list[Delay], delay: Delay) -> bool:
    """Whether to keep a delay: fewer than two are kept, or it is off the line through them."""
    if len(kept) != 2:
        return len(kept) < 2
    first, second = kept
    along, across = (_reduce(_word(first[::-1]) + _word(other)) for other in (second, delay))
    return _reduce(along + across) != _reduce(across + along)


def _word(delay: Delay) -> _Word:
    left, right = delay
    return [(label, -1) for label in reversed(left)] + [(label, 1) for label in right]


def _reduce(word: _Word) -> _Word:
    reduced: _Word = []
    for label, exponent in word:
        if reduced and reduced[-1] == (label, -exponent):
            reduced.pop()
        else:
            reduced.append((label, exponent))
    return reduced


def find_stall(machine: Machine) -> String | None:
    """Finds an output that an infinite input keeps possible but never makes certain, or None.

    Its precover has an infinite quotient or remainder. By König's lemma such an input has a path
    that stops writing though more could follow, or two paths whose outputs disagree.
    """
    machine = push(machine)
    square = Square(machine)
    next_output = _next_outputs(machine)
    resting = set().union(*square.loops(lambda first, _: not first))  # where the left can stop
    steps = [s for s in square.search(lambda _, __, kept: len(kept) < 2) if s.pair in resting]
    for step in steps:
        state, _ = step.pair
        if state in next_output:
            return step.trace().left + next_output[state]
    for step in steps:  # the left path writes no more, so the right must not write beyond it
        _, ahead = step.delay
        for later in square.search(lambda pair, _, __: pair in resting, step):
            left, right = later.delay
            if len(right) > len(left) or (left and right):
                return step.trace().right + later.trace().right[len(ahead) :]

    groups = square.loops(lambda _, __: True)
    arcs = ((pair, to) for pair in square.pairs for *_, to in square.leaving(pair))
    endless = reaching(set().union(*groups), arcs)
    longest = max((len(out) for row in Graph.of(machine).arcs for _, out, _, _ in row), default=0)
    opening = max((len(output) for output, _, _ in machine.starts), default=0)
    # A shortest path to a mismatch has no larger delay, or it would have loops that cancel out.
    lap = longest * max(map(len, groups), default=0)
    bound = opening + 3 * lap * (len(endless) + lap)
    for step in square.search(
        lambda pair, delay, _: pair in endless and max(map(len, delay)) <= bound
    ):
        if all(step.delay):
            return step.trace().left
    return None


def _next_outputs(machine: Machine) -> dict[int, String]:
    """For each state that can still write, something that it can write next."""
    found: dict[int, String] = {}
    silent: dict[int, list[int]] = {}
    for state in range(len(machine.arcs)):
        for _, output, successor, _ in sorted(
            machine.leaving(state), key=lambda a: readable_first(a[0])
        ):
            if output:
                found.setdefault(state, output[:1])
            else:
                silent.setdefault(successor, []).append(state)
    states = list(found)
    for state in states:  # grows as it is read
        for earlier in silent.get(state, ()):
            if earlier not in found:
                found[earlier] = found[state]
                states.append(earlier)
    return found
