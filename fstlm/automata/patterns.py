"""Whether an output starts with a match of a regular expression or of an acceptor."""

from collections.abc import Hashable, Iterable
from itertools import islice
from typing import Any, Literal, NamedTuple, TypeAlias

from fstlm.automata.languages import RegularExpression, language_of
from fstlm.automata.machine import Arc, Machine, push
from fstlm.automata.transducer import as_pattern
from fstlm.errors import Error
from fstlm.strings import END, WHITESPACE, Label, String, Unit

FollowedBy: TypeAlias = Literal["anything", "boundary", "end"]
Progress: TypeAlias = Hashable
"""A state of the acceptor; or True or False, once it is certain whether there is a match."""

_MAX_FORCED = 4096  # bytes at a time, since an acceptor may force a loop


class Selection(NamedTuple):
    """The progress in choosing one match: the longest, or with lazy repeats the one `re` takes."""

    state: Hashable  # None once it is final
    length: int | None  # of the best match so far


class Pattern:
    """A deterministic automaton that matches output, and makes its states as they are visited."""

    def __init__(self, pattern: Any, followed_by: FollowedBy, unit: Unit) -> None:
        if followed_by not in ("anything", "boundary", "end"):
            raise Error(f"followed_by={followed_by!r:.60} must be 'anything', 'boundary' or 'end'")
        is_regex = isinstance(pattern, RegularExpression)
        if unit == "token" and (is_regex or followed_by == "boundary"):
            raise Error(
                "regular expressions and word boundaries need a model of bytes, and this one "
                "writes tokens; give an acceptor with a symbol table, followed by anything"
            )
        self._acceptor = language_of(as_pattern(pattern), unit)
        self._followed_by, self._unit = followed_by, unit
        self._next: dict[tuple[Hashable, int], list[Label]] = {}
        self._selected: dict[tuple[Hashable, Label], tuple[Hashable, int | None]] = {}
        self._steps: dict[tuple[Hashable, Label], Hashable] = {}
        self.start = self._arrive(self._acceptor.start)

    def read(self, progress: Progress, output: Iterable[Label]) -> Progress:
        for label in output:
            if isinstance(progress, bool):
                break
            progress = self._ends(progress, label) or self._arrive(self._step(progress, label))
        return progress

    def first_selection(self) -> Selection:
        state, ends = self._settle(self._acceptor.start)
        return Selection(state, 0 if ends else None)

    def select(self, selection: Selection, length: int, label: Label) -> Selection:
        """Returns the selection after one more label. `length` labels were read before it."""
        key = selection.state, label
        if key not in self._selected:
            state, before = selection.state, self._ends(selection.state, label)
            state = self._acceptor.after_match(state) if before else state
            state, after = self._settle(state and self._step(state, label))
            self._selected[key] = state, 1 if after else 0 if before else None
        state, offset = self._selected[key]
        return Selection(state, selection.length if offset is None else length + offset)

    def selection_in(self, output: String) -> Selection:
        selection = self.first_selection()
        for length, label in enumerate(output):
            if selection.state is None:
                break
            selection = self.select(selection, length, label)
        return selection

    def forced(self, selection: Selection, length: int) -> tuple[String, Selection]:
        """Returns the bytes that every match must continue with, and the selection after them."""
        labels: list[Label] = []
        while selection.length is None and len(labels) < _MAX_FORCED:
            only = self.next_bytes(selection.state, 1)
            if not only or self._acceptor.accepts(selection.state, at_end=True):
                break
            selection = self.select(selection, length + len(labels), only[0])
            labels += only
        return tuple(labels), selection

    def next_bytes(self, state: Hashable, most: int) -> list[Label]:
        """Lists the bytes that can continue a match. The list is empty if they exceed `most`."""
        if state is None or self._unit != "byte":
            return []
        if (state, most) not in self._next:
            found = list[Label](islice((x for x in range(256) if self._step(state, x)), most + 1))
            self._next[state, most] = found if len(found) <= most else []
        return self._next[state, most]

    def _settle(self, state: Hashable) -> tuple[Hashable, bool]:
        """Returns the state to go on from, and whether a match ends here whatever follows."""
        if state is not None and self._arrive(state) is True:
            return self._acceptor.after_match(state), True
        return state, False

    def _step(self, state: Hashable, label: Label) -> Hashable:
        if (state, label) not in self._steps:
            self._steps[state, label] = None if label == END else self._acceptor.step(state, label)
        return self._steps[state, label]

    def _arrive(self, state: Hashable) -> Progress:
        if state is None:
            return False
        return (
            self._followed_by == "anything" and self._acceptor.accepts(state, at_end=False)
        ) or state

    def _ends(self, state: Hashable, label: Label) -> bool:
        """Whether a match ends just before `label`."""
        may = (
            label == END
            or self._followed_by == "anything"
            or (self._followed_by == "boundary" and int(label) in WHITESPACE)
        )
        return may and self._acceptor.accepts(state, at_end=label == END)


class Rewritten(Pattern):
    """Matches bytes whose image under a total function starts with a match. It cannot sample.

    Each path of the machine keeps its own progress and no output, so there are finitely many states
    even where the delay is unbounded. `alike` maps each byte to a representative that matches in
    exactly the same places, so that a step is computed once for them all.
    """

    def __init__(self, pattern: Any, machine: Machine, alike: bytes) -> None:
        super().__init__(pattern, "anything", "byte")
        self._machine = push(machine)
        self._alike: dict[Label, Label] = dict(enumerate(alike))
        self._after: dict[tuple[Progress, Label], Progress] = {}
        self._known: dict[Progress, Progress] = {}  # one object for equal sets, quick to compare
        self.start = self._decided(self._paths(self.start, self._machine.starts))

    def read(self, progress: Progress, output: Iterable[Label]) -> Progress:
        for label in output:
            if isinstance(progress, bool):
                break
            key = progress, self._alike.get(label, label)
            if key not in self._after:
                found = self._advance(*key)
                self._after[key] = self._known.setdefault(found, found)
            progress = self._after[key]
        return progress

    def _advance(self, progress: Any, label: Label) -> Progress:
        paths: list[tuple[Progress, int]] = []
        for inner, state in progress:
            if label != END:
                paths += self._paths(inner, self._machine.successors(state, label))
            elif self._machine.is_final(state):
                return super().read(inner, [END])
        return self._decided(paths)

    def _paths(self, inner: Progress, arcs: Iterable[Arc]) -> list[tuple[Progress, int]]:
        return [(Pattern.read(self, inner, output), state) for output, state, _ in arcs]

    def _decided(self, paths: list[tuple[Progress, int]]) -> Progress:
        outcomes = {inner for inner, _ in paths}
        return True in outcomes if outcomes in ({True}, {False}) else frozenset(paths)
