"""Making a function total, by applying it to the longest pieces that it accepts, from the left.

A `Segmenter` marks where the pieces are, and `on_pieces` applies the function between the marks.
The segmenter guesses, and a wrong guess fails later. So every path writes without delay, and a
search can drop a path as soon as its output leaves the target.
"""

from collections.abc import Collection, Hashable, Iterator
from typing import Any, Final, NamedTuple

from fstlm.automata.budget import MAX_WORK, NEEDLESS, Budget
from fstlm.automata.bundles import COPY, Arc, Bundle, Labels, Rows, label_set, partition, settle
from fstlm.automata.lazy import AnyMachine, LazyMachine
from fstlm.automata.machine import Machine, build_bundled
from fstlm.automata.tables import OTHER, WORD, character_kinds
from fstlm.strings import Label, String

# Names that no symbol table has, since OpenFst's cannot hold NUL.
OPEN: Final = "\0open"
CLOSE: Final = "\0close"
MARK: Final = "\0mark"

_NONE: Final[frozenset[Any]] = frozenset()
_MAX_STEPS = 200_000  # entries in the cache of steps from a set of states


class _Scan(NamedTuple):
    kinds: int = 0  # a state of the machine that tells a word's characters from others
    in_word: bool = False  # the last character that has begun is a word character
    match: frozenset[Any] = _NONE  # the states that the piece so far leads to; none between pieces
    banned: frozenset[Any] = _NONE  # states of longer or skipped pieces, which must not accept
    is_marked: bool = False  # this run between pieces has had its marker
    is_empty: bool | None = False  # at the start, True is the guess of no input, and None of some


class Segmenter(LazyMachine):
    """Writes OPEN before each piece, and CLOSE after it unless the input ends there.

    What lies between pieces is copied if `marker` is None, and else each run becomes `marker`.
    NUL ends one input and starts the next, and is written as `nul`.
    """

    def __init__(
        self,
        machine: AnyMachine,
        letters: Labels,
        marker: String | None,
        nul: String,
        *,
        whole_words: bool,
    ) -> None:
        self._machine, self._letters, self._marker, self._nul = machine, letters, marker, nul
        self._kinds, self.is_finite = character_kinds() if whole_words else None, machine.is_finite
        self._steps: dict[tuple[frozenset[Any], Label], frozenset[Any]] = {}
        self._accepting: dict[frozenset[Any], bool] = {}
        self._fresh = frozenset(state for _, state, _ in machine.starts)
        states = sorted(self._kinds.start_states()) if self._kinds else [0]
        self.starts = tuple(arc for kinds in states for arc in self._begin((), kinds))

    def _begin(self, output: String, kinds: int) -> list[Arc]:
        if not self._accepts(self._fresh):
            return [(output, _Scan(kinds), 0)]
        empty = _Scan(kinds, match=self._fresh, is_empty=True)
        return [(output, _Scan(kinds, is_empty=None), 0), ((*output, OPEN), empty, 0)]

    def is_final(self, scan: _Scan) -> bool:
        return self._may_end(scan) and (not self._kinds or self._kinds.is_final(scan.kinds))

    def _may_end(self, scan: _Scan) -> bool:
        is_whole = not scan.match or self._accepts(scan.match)
        return scan.is_empty is not None and is_whole and not self._accepts(scan.banned)

    def successors(self, scan: _Scan, label: Label) -> list[Arc]:
        if label not in self._letters:
            return []
        kinds = self._kinds.successors(scan.kinds, label) if self._kinds else [((OTHER,), 0, 0)]
        if label == 0:
            output = (CLOSE, *self._nul) if scan.match else self._nul
            return [x for _, to, _ in kinds if self._may_end(scan) for x in self._begin(output, to)]
        if scan.is_empty:
            return []
        return [arc for kind, to, _ in kinds for arc in self._leaving(scan, label, kind, to)]

    def _leaving(self, scan: _Scan, label: Label, kind: String, kinds: int) -> Iterator[Arc]:
        in_word = kind[0] == WORD if kind else scan.in_word
        may_close = bool(kind) and not in_word
        if may_close and self._accepts(scan.banned):
            return

        def arc(
            output: String, match: frozenset[Any], banned: frozenset[Any], is_marked: bool = False
        ) -> list[Arc]:
            if not self._kinds and self._accepts(banned):  # any next symbol would show it
                return []
            return [(output, _Scan(kinds, in_word, match, banned, is_marked), 0)]

        banned = self._step(scan.banned, label)
        before: String = ()
        if scan.match:
            if match := self._step(scan.match, label):
                yield from arc((label,), match, banned)
            if not (may_close and self._accepts(scan.match)):
                return
            before, banned = (CLOSE,), banned | match if banned else match
        if kind and not scan.in_word and (begun := self._step(self._fresh, label)):
            yield from arc((*before, OPEN, label), begun, banned)
            banned = banned | begun if banned else begun
        passed = (label,) if self._marker is None else () if scan.is_marked else self._marker
        yield from arc(before + passed, _NONE, banned, bool(self._marker))

    def _step(self, states: frozenset[Any], label: Label) -> frozenset[Any]:
        if not states:
            return states
        found = self._steps.get((states, label))
        if found is None:
            if len(self._steps) > _MAX_STEPS:
                self._steps, self._accepting = {}, {}
            successors = self._machine.successors
            found = frozenset([to for state in states for _, to, _ in successors(state, label)])
            self._steps[states, label] = found
        return found

    def _accepts(self, states: frozenset[Any]) -> bool:
        found = self._accepting.get(states)
        if found is None:
            found = self._accepting[states] = any(map(self._machine.is_final, states))
        return found

    def output_labels(self) -> set[Label]:
        return {*self._letters, OPEN, CLOSE, MARK}

    def expand(self, labels: Collection[Label], max_states: int) -> Machine:
        machine = self._machine
        if not isinstance(machine, Machine):
            return super().expand(labels, max_states)
        allowed = self._letters.intersection(labels)
        groups: dict[tuple[Labels, frozenset[Labels]], list[Labels]] = {}
        budget = Budget(min(MAX_WORK, 100 * max_states), "making it a whole machine", NEEDLESS)

        def leaving(scan: _Scan) -> Iterator[tuple[Labels, String, _Scan, int]]:
            is_inside = scan.match and not self._accepts(scan.match)  # so the piece must go on
            rows = [machine.bundles[q] for q in scan.match]
            read = (
                frozenset().union(*{x for row in rows for x, _, _, _ in row})
                if is_inside
                else allowed
            )
            rows += [
                machine.bundles[q] for q in (*scan.banned, *(() if is_inside else self._fresh))
            ]
            rows += [self._kinds.bundles[scan.kinds]] if self._kinds else []
            sets = frozenset([label_set(0), *(x for row in rows for x, _, _, _ in row)])
            if (read, sets) not in groups:
                budget.spend(sum(map(len, sets)) // 4)
                groups[read, sets] = partition(read & allowed, sets)
            budget.spend(
                10 + sum(map(len, rows)) // 8 + len(groups[read, sets]) * (6 + len(rows) // 8)
            )
            for alike in groups[read, sets]:
                label = next(iter(alike))
                for output, to, _ in self.successors(scan, label):
                    copying = tuple([COPY if y == label else y for y in output])
                    yield alike, settle(alike, copying), to, 0

        return build_bundled(self.starts, leaving, self.is_final, max_states)


def on_pieces(machine: AnyMachine, copied: Labels, marker: String) -> AnyMachine:
    """Reads a segmenter's output. Between pieces it copies `copied`, and MARK gives `marker`."""
    if not isinstance(machine, Machine):
        return _OnPieces(machine, copied, marker)
    hub = len(machine.bundles)
    between: list[Bundle] = [(label_set(OPEN), *start) for start in machine.starts]
    between += [(label_set(MARK), marker, hub, 0)] if marker else []
    between += [(copied, settle(copied, (COPY,)), hub, 0)] if copied else []
    closing = [(label_set(CLOSE), (), hub, 0)]
    rows = [row + closing if q in machine.finals else row for q, row in enumerate(machine.bundles)]
    return Machine((((), hub, 0),), Rows([*rows, between]), machine.finals | {hub})


class _OnPieces(LazyMachine):
    """A state is empty between pieces, and holds the machine's state inside one."""

    starts = (((), (), 0),)

    def __init__(self, machine: LazyMachine, copied: Labels, marker: String) -> None:
        self._machine, self._copied, self._marker = machine, copied, marker
        self.is_finite = machine.is_finite

    def successors(self, state: tuple[Hashable, ...], label: Label) -> list[Arc]:
        if label == CLOSE:
            return [((), (), 0)] if self.is_final(state) else []
        if not state and label != OPEN:
            return [(self._marker if label == MARK else (label,), (), 0)]
        arcs = self._machine.successors(state[0], label) if state else self._machine.starts
        return [(output, (to,), cost) for output, to, cost in arcs]

    def is_final(self, state: tuple[Hashable, ...]) -> bool:
        return all(map(self._machine.is_final, state))

    def output_labels(self) -> set[Label] | None:
        written = self._machine.output_labels()
        return None if written is None else {*written, *self._copied, *self._marker}
