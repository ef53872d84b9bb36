"""The automaton of a precover, and its split into quotient and remainder."""

from collections.abc import Collection, Hashable, Iterator
from functools import cached_property
from typing import TypeAlias

from fstlm.automata.machine import MAX_ARCS, MAX_STATES, LabelledArc, Machine, build, reaching
from fstlm.automata.universality import Universality
from fstlm.errors import LimitError
from fstlm.strings import Label, String

# Markers that no input or output can contain.
YES, NO = -4, -5

_Item: TypeAlias = tuple[int, int, Label | None]
"""A state, how much of the target its path has written, and the symbol after that if asked for."""

_State: TypeAlias = tuple[int, frozenset[_Item]]


class Coverage:
    """A deterministic automaton for a precover, within the language of a universality test.

    Its states accept *tags*: None for the target or, if `extended`, each symbol that follows the
    target. A state is not expanded once the machine's states that have written a tag are universal.
    """

    def __init__(
        self, universality: Universality, target: String, *, extended: bool = False
    ) -> None:
        self._machine, self._domain = universality.machine, universality.language
        self._target, self._extended = target, extended
        self.arcs: list[dict[Label, int]] = []
        self.progress: list[int] = []  # how much of the target all of a state's paths have written
        self._accepts: list[set[Label | None]] = []
        self._certain: list[set[Label | None]] = []
        self._domain_states: list[int] = []

        first = frozenset(
            item
            for out, q, _ in self._machine.starts
            if (item := self._write((q, 0, None), out, q))
        )
        states: list[_State] = [(domain_state, first) for _, domain_state, _ in self._domain.starts]
        numbers = {state: index for index, state in enumerate(states)}
        size = 0
        for domain_state, items in states:  # grows as it is read
            row = {}
            if not self._describe(domain_state, items, universality):
                for label, successor in self._leaving(domain_state, items):
                    if successor not in numbers:
                        numbers[successor] = len(states)
                        states.append(successor)
                        size += len(successor[1])
                    row[label] = numbers[successor]
            self.arcs.append(row)
            size += len(row)
            if len(states) > MAX_STATES or size > MAX_ARCS:
                limit = f"{MAX_STATES:,} states" if size <= MAX_ARCS else f"{MAX_ARCS:,} arcs"
                raise LimitError(
                    f"the precover passes the limit of {limit}; shorten the target or the "
                    "alphabet. For its probability, put the transducer after a model, made total "
                    "if need be, and call prefix_logprob"
                )

    def _write(self, item: _Item, output: String, state: int) -> _Item | None:
        _, done, tag = item
        matched = output[: len(self._target) - done]
        if matched != self._target[done : done + len(matched)]:
            return None
        if self._extended and tag is None and len(output) > len(matched):
            tag = output[len(matched)]
        return state, done + len(matched), tag

    def _describe(
        self, domain_state: int, items: frozenset[_Item], universality: Universality
    ) -> bool:
        """Records the tags that a state accepts. Returns whether it needs no successors."""
        covered: dict[Label | None, set[int]] = {}
        for state, done, tag in items:
            if done == len(self._target) and (tag is not None) == self._extended:
                covered.setdefault(tag, set()).add(state)
        whole = self._domain.is_final(domain_state)
        finals = self._machine.finals
        self._domain_states.append(domain_state)
        self.progress.append(min((done for _, done, _ in items), default=0))
        self._accepts.append({tag for tag, found in covered.items() if whole and found & finals})
        self._certain.append(
            {
                tag
                for tag in self._accepts[-1]
                if universality.rejected(covered[tag], domain_state) is None
            }
        )
        return bool(self._certain[-1])

    def _leaving(
        self, domain_state: int, items: frozenset[_Item]
    ) -> Iterator[tuple[Label, _State]]:
        following: dict[Label, set[_Item]] = {}
        for item in items:
            for label, output, successor, _ in self._machine.leaving(item[0]):
                if written := self._write(item, output, successor):
                    following.setdefault(label, set()).add(written)
        for label in sorted(following):
            for _, successor, _ in self._domain.successors(domain_state, label):
                yield label, (successor, frozenset(following[label]))

    @cached_property
    def tags(self) -> dict[Label | None, list[int]]:
        """Each tag that some input has, with the states that accept it."""
        found: dict[Label | None, list[int]] = {}
        for state, accepted in enumerate(self._accepts):
            for tag in accepted:
                found.setdefault(tag, []).append(state)
        return found

    @cached_property
    def _entering(self) -> list[list[tuple[int, Label]]]:
        entering: list[list[tuple[int, Label]]] = [[] for _ in self.arcs]
        for state, row in enumerate(self.arcs):
            for label, successor in row.items():
                entering[successor].append((state, label))
        return entering

    def _towards(self, tag: Label | None) -> dict[int, dict[Label, int]]:
        """Returns only the states that can reach a tag, so each of 50,000 extensions is cheap."""
        rows: dict[int, dict[Label, int]] = {state: {} for state in self.tags.get(tag, ())}
        states = list(rows)
        for successor in states:  # grows as it is read
            for state, label in self._entering[successor]:
                if state not in rows:
                    states.append(state)
                rows.setdefault(state, {})[label] = successor
        return rows

    def split(self, tag: Label | None) -> tuple[set[int], set[int]]:
        """Returns the states where the quotient's strings end, and those where the remainder's do.

        A state is universal unless it can reach a failure. This test also finds the states that
        have not yet written the tag, but will write it on any input.
        """
        accepting = set(self.tags.get(tag, ()))
        rows = self._towards(tag)
        failing = {
            state
            for state, row in rows.items()
            if tag not in self._certain[state]
            and (
                len(row) < len(self._domain.arcs[self._domain_states[state]])
                or (self._domain.is_final(self._domain_states[state]) and state not in accepting)
            )
        }
        arcs = ((state, to) for state, row in rows.items() for to in set(row.values()))
        doubtful = reaching(failing, arcs)
        return accepting - doubtful, accepting & doubtful

    def acceptor(self, tag: Label | None, finals: set[int], stops: set[int]) -> Machine:
        """The strings that reach `finals` without passing through `stops`."""
        rows = self._towards(tag)
        return build(
            [((), 0, 0)],
            lambda state: (
                (label, (label,), successor, 0)
                for label, successor in (() if state in stops else rows.get(state, {}).items())
            ),
            finals.__contains__,
        )

    def marked(self, tag: Label | None) -> Machine:
        """Accepts the quotient's strings followed by YES, and the remainder's followed by NO."""
        quotient, remainder = self.split(tag)

        def leaving(state: int) -> Iterator[LabelledArc]:
            if state in quotient or state in remainder:
                marker = YES if state in quotient else NO
                yield marker, (marker,), -1, 0
            if state >= 0 and state not in quotient:
                yield from ((label, (label,), to, 0) for label, to in self.arcs[state].items())

        return build([((), 0, 0)], leaving, lambda state: state < 0)

    def reporter(self, labels: Collection[Label]) -> Machine:
        """Builds a total function that starts with the target and YES exactly on the precover.

        It writes the target as it is matched, so that a search compares hypotheses that have
        matched the same amount.
        """
        quotient, remainder = self.split(None)

        def enter(done: int, state: int | None) -> Iterator[tuple[String, Hashable]]:
            if state is None:
                yield (NO,), "over"
            elif state in quotient:
                yield (*self._target[done:], YES), "over"
            else:
                yield self._target[done : self.progress[state]], state
                yield (*self._target[done:], YES) if state in remainder else (NO,), "ended"

        def leaving(state: Hashable) -> Iterator[LabelledArc]:
            for label in labels if state != "ended" else ():
                if isinstance(state, int):
                    for output, to in enter(self.progress[state], self.arcs[state].get(label)):
                        yield label, output, to, 0
                else:
                    yield label, (), "over", 0

        starts = ((output, state, 0) for output, state in enter(0, 0))
        return build(starts, leaving, lambda state: not isinstance(state, int))
