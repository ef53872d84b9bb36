"""Lazy determinization, with a bounded cache."""

from collections.abc import Collection, Iterable
from functools import reduce
from typing import TypeAlias

from fstlm.automata.bundles import COPY
from fstlm.automata.lazy import AnyMachine
from fstlm.automata.machine import Arc, Machine, push
from fstlm.strings import CUT, END, Label, String, common_prefix

Frontier: TypeAlias = frozenset[Arc]
"""The states that an input leads to, each with its output that the others do not yet agree on.

Frontiers are values, so one that a search still holds outlives the cache. Equal ones are
interned, and a frozenset keeps its hash, so they compare as fast as integers.
"""

Move: TypeAlias = tuple[String, Frontier]
Firsts: TypeAlias = frozenset[Label] | None
"""What the next output symbol can be, END included; None if that is not known."""

CACHE_SIZE = 300_000  # frontiers and transitions together


def may_write(firsts: Firsts, outputs: frozenset[Label]) -> bool:
    return bool(outputs) if firsts is None else not outputs.isdisjoint(firsts)


class Row:
    """What is known of one frontier."""

    __slots__ = ("by_output", "delayed", "ending", "firsts", "frontier", "moves", "silent")

    def __init__(self, frontier: Frontier, firsts: Firsts, ending: String | None) -> None:
        self.frontier = frontier
        self.firsts = firsts
        self.ending = ending  # the rest of the output, with END, if the input stops here
        self.delayed = any(len(pending) > 1 for pending, _ in frontier)
        self.moves: dict[Label, Move | None] = {}
        self.by_output: dict[Label, list[Label]] | None = None
        self.silent: list[tuple[Label, Firsts]] = []


class Determinizer:
    """A functional machine, seen as a deterministic one that is built as it is visited."""

    def __init__(self, machine: AnyMachine, labels: Collection[Label]) -> None:
        self.machine = push(machine) if isinstance(machine, Machine) else machine
        self._labels = sorted(labels)
        # Up to here, trying each candidate beats indexing all of a frontier's arcs by output.
        self.few_labels = 6 if isinstance(machine, Machine) else 100
        self._rows: dict[Frontier, Row] = {}
        self._size = 0
        self._firsts: dict[int, frozenset[Label]] = {}
        self.start = self._agree(self.machine.starts)

    def row(self, frontier: Frontier) -> Row:
        row = self._rows.get(frontier)
        if row is None:
            self._make_room()
            firsts: Firsts = frozenset(pending[0] for pending, _ in frontier if pending)
            for pending, state in frontier:
                if firsts is not None and not pending:
                    more = self._state_firsts(state)
                    firsts = None if more is None else firsts | more if firsts else more
            endings = (pending for pending, state in frontier if self.machine.is_final(state))
            row = self._rows[frontier] = Row(
                frontier,
                firsts,
                next(((*pending, END) for pending in endings), None),
            )
        return row

    def step(self, row: Row, label: Label) -> Move | None:
        """The output that reading `label` makes certain, and the frontier after it."""
        if label in row.moves:
            return row.moves[label]
        self._make_room()
        move = row.moves[label] = self._agree(
            (pending if pending[-1:] == (CUT,) else pending + output, successor)
            for pending, state in row.frontier
            for output, successor in self.machine.successors(state, label)
        )
        return move

    def labels_towards(self, row: Row, outputs: frozenset[Label]) -> list[Label]:
        """The input symbols after which the next output symbol can be one of `outputs`."""
        if row.by_output is None:
            by_output: dict[Label, list[Label]] = {}
            silent = []
            for label in self._labels:
                move = self.step(row, label)
                if move is None:
                    continue
                if move[0]:
                    by_output.setdefault(move[0][0], []).append(label)
                else:
                    silent.append((label, self.row(move[1]).firsts))
            row.silent, row.by_output = silent, by_output
        labels = [label for label, firsts in row.silent if may_write(firsts, outputs)]
        for output in outputs:
            labels += row.by_output.get(output, ())
        return labels

    def _agree(self, paths: Iterable[Arc]) -> Move | None:
        paths = list(paths)
        if not paths:
            return None
        agreed = reduce(common_prefix, (pending for pending, _ in paths))
        frontier = frozenset((pending[len(agreed) :], state) for pending, state in paths)
        known = self._rows.get(frontier)
        return agreed, known.frontier if known else frontier

    def _make_room(self) -> None:
        self._size += 1
        if self._size > CACHE_SIZE:
            self._rows.clear()
            self._size = 0

    def _state_firsts(self, origin: int) -> Firsts:
        if not isinstance(self.machine, Machine):
            return None
        if origin not in self._firsts:
            firsts: set[Label] = set()
            seen, stack = {origin}, [origin]
            while stack:
                for labels, output, successor in self.machine.bundles[stack.pop()]:
                    if output:
                        firsts.update(labels if output[0] == COPY else output[:1])
                    elif successor not in seen:
                        seen.add(successor)
                        stack.append(successor)
            if not seen.isdisjoint(self.machine.finals):
                firsts.add(END)
            self._firsts[origin] = frozenset(firsts)
        return self._firsts[origin]
