"""Reading the AT&T text of foma, HFST, pyfoma and OpenFst into a machine over bytes."""

import math
import os
import re
import warnings
from dataclasses import dataclass, field
from functools import cache, cached_property
from pathlib import Path
from typing import TypeAlias

from fstlm.automata import diacritics
from fstlm.automata.costs import to_cost
from fstlm.automata.graph import Graph, GraphArc
from fstlm.automata.symbols import OTHER, read_longest, read_others
from fstlm.compiled.kernels import without_collection
from fstlm.errors import Error
from fstlm.strings import Label, String

_OPENFST_EPSILONS = {"<eps>", "<epsilon>"}
_EPSILONS = {"@0@", "@_EPSILON_SYMBOL_@", *_OPENFST_EPSILONS}
_IDENTITY, _UNKNOWN = "@_IDENTITY_SYMBOL_@", "@_UNKNOWN_SYMBOL_@"
_ESCAPES = {"@_SPACE_@": " ", "@_TAB_@": "\t", "@_COLON_@": ":"}
_RESERVED = re.compile(r"@_[A-Z_]+_@|@PMATCH_[^@]+@")
_HFST_WEIGHT = re.compile(r"-?\d+[.,]\d{6} *|inf")
_PYFOMA_DOT = "\\."  # since its "." is any character outside the alphabet

# The toolkits write a symbol that is a tab or a line break as it is.
_STATE, _SYMBOL = r"[^\t\r\n]+", r"[^\t\r\n]+|[\t\r\n]"
_LINE = re.compile(
    rf"({_STATE})\t({_STATE})\t({_SYMBOL})\t({_SYMBOL})(?:\t([^\t\r\n]+))?\t*(?:\r?\n|\Z)"
    r"|([^\n]*)\n?"
)


_Line: TypeAlias = tuple[int, str, str, str, str, str]
"""A line's number, source, target, input, output and weight. A final state's has no target."""


def symbol_file(path: str) -> str:
    """Returns the path of the file in which pyfoma stores a machine's input symbols."""
    return str(Path(path.removesuffix(".gz")).with_suffix(".isyms"))


@without_collection()
def parse(text: str, path: str, choice: str | None = None) -> Graph:
    """Parses a file's text. `choice` is the number, from 1, of one machine among several."""
    try:
        machines = _machines(text)
        count = len(machines)
        if choice is None and count > 1:
            raise Error(
                f"it holds {count} machines; choose one, from {path}:1 to {path}:{count}, since "
                "the file does not say how they combine"
            )
        if choice is not None and choice not in map(str, range(1, count + 1)):
            raise Error(f"it has no machine {choice!r:.60}; they are numbered from 1 to {count}")
        return _Machine(machines[int(choice or 1) - 1], path, _first_symbol(path)).graph()
    except Error as error:
        raise type(error)(f"cannot read {path!r} as AT&T text: {error}") from None


def _first_symbol(path: str) -> str | None:
    """The name for epsilon in a symbol table beside the file; None if there is no such table."""
    if not os.path.isfile(table := symbol_file(path)):
        return None
    try:
        with open(table, encoding="utf-8-sig", errors="replace") as file:
            match = re.fullmatch(r"(.+?)[\t ]+0\s*", file.readline())
    except OSError as error:
        raise Error(f"cannot read {table!r}: {error.strerror}") from None
    return match[1] if match else None


def _machines(text: str) -> list[list[_Line]]:
    if text.count("\n") == text.count("\r\n"):  # every line ends as on Windows, or on an old Mac
        text = text.replace("\r\n" if "\n" in text else "\r", "\n")
    machines: list[list[_Line]] = [[]]
    number = short = full = 0  # the last two: line numbers of arcs with one and two symbols
    for source, target, reads, writes, weight, other in _LINE.findall(text):
        number += 1
        if source:
            full = number
            machines[-1].append((number, source, target, reads, writes, weight))
            number += (reads == "\n") + (writes == "\n")
            continue
        other = other.strip(" \t\r")
        match other.split("\t") if "\t" in other else re.findall("[^ ]+", other):
            case []:
                pass
            case ["--"]:
                machines.append([])
            case [source, *rest] if len(rest) < 2:
                machines[-1].append((number, source, "", "", "", "".join(rest)))
            case [source, target, reads] if target:
                short = number
                machines[-1].append((number, source, target, reads, reads, ""))
            case [source, target, reads, writes, *rest] if len(rest) < 2 and "\t" not in other:
                full = number
                machines[-1].append((number, source, target, reads, writes, "".join(rest)))
            case _:
                raise Error(
                    f"line {number} is not an arc (source, target, input, output and maybe a "
                    "weight, with tabs between) or a final state"
                )
    if short and full:  # an editor has trimmed a space, or the fourth field is an acceptor's weight
        raise Error(
            f"line {short} has one symbol and line {full} has two; give every arc an input and an "
            "output, with @0@ for nothing and @_SPACE_@ for a space"
        )
    if not any(machines):
        raise Error("it is empty, as is the file of a machine that accepts nothing")
    return machines if machines[-1] else machines[:-1]


@dataclass
class _Machine:
    lines: list[_Line]
    path: str
    epsilon: str | None  # its name in the symbol table beside the file
    states: dict[str, int] = field(default_factory=dict)

    def graph(self) -> Graph:
        if not self.lines:
            return Graph(None, [], {})
        graph = self._as_written()
        self._check_symbols()
        self._check_spaces()
        if self.flags:
            graph = diacritics.eliminate(graph, self.flags)
        spellings: dict[Label, bytes] = {x: x.encode() for x in self.inputs | self.unlisted}
        graph = read_longest(graph, spellings | {OTHER: bytes([OTHER])})
        if not self.has_others:
            return graph
        return read_others(graph, {x for x in self.alphabet | self.unlisted if len(x) == 1})

    @cached_property
    def pairs(self) -> set[tuple[str, str]]:
        return {(reads, writes) for _, _, target, reads, writes, _ in self.lines if target}

    @cached_property
    def names(self) -> set[str]:
        return {name for pair in self.pairs for name in pair}

    @cached_property
    def weights(self) -> set[str]:
        return {weight for _, _, _, _, _, weight in self.lines}

    @cached_property
    def is_hfst(self) -> bool:
        six_decimals = all(map(_HFST_WEIGHT.fullmatch, self.weights))
        return six_decimals or not self.names.isdisjoint(_ESCAPES)

    @cached_property
    def is_foma_or_hfst(self) -> bool:
        """Whether the file has a feature that only foma or HFST writes."""
        return self.is_hfst or not self.names.isdisjoint([_IDENTITY, _UNKNOWN])

    @cached_property
    def is_pyfoma(self) -> bool:
        """Whether pyfoma wrote it.

        Its `save_att` leaves a symbol table; `str` weights each line.
        """
        return not self.is_foma_or_hfst and (
            self.epsilon == "@0@"
            or ("0.0" in self.weights and "" not in self.weights)
            or _PYFOMA_DOT in self.names
            or any(map(diacritics.pyfoma_flag, self.names))
        )

    @cached_property
    def flags(self) -> dict[Label | None, diacritics.Flag]:
        return {
            name: flag
            for name in sorted(self.names)
            if (flag := diacritics.xerox_flag(name, hfst=self.is_hfst))
            or (self.is_pyfoma and (flag := diacritics.pyfoma_flag(name)))
        }

    @cached_property
    def spellings(self) -> dict[str, str | None]:
        """What each name stands for in a text. None is any character outside the alphabet."""
        escapes = re.compile("|".join(_ESCAPES))
        found: dict[str, str | None] = {
            name: escapes.sub(lambda match: _ESCAPES[match[0]], name) for name in self.names
        }
        found |= {name: "" for name in self.names if name in self.flags or name == self.epsilon}
        found |= dict.fromkeys(_EPSILONS, "") | {_IDENTITY: None, _UNKNOWN: None}
        return found | {".": None, _PYFOMA_DOT: "."} if self.is_pyfoma else found

    @cached_property
    def inputs(self) -> set[str]:
        return {spelling for name, _ in self.pairs if (spelling := self.spellings[name])}

    @cached_property
    def alphabet(self) -> set[str]:
        return {spelling for name in self.names if (spelling := self.spellings[name])}

    @cached_property
    def has_others(self) -> bool:
        return any(self.spellings[name] is None for name in self.names)

    @cached_property
    def unlisted(self) -> set[str]:
        """Characters outside the alphabet that need arcs, as they are parts of longer symbols."""
        return set("".join(self.inputs)) - self.alphabet if self.has_others else set()

    def _as_written(self) -> Graph:
        """Builds the graph whose arcs read symbols, flags and OTHER, and write bytes."""
        arcs: list[list[GraphArc]] = []
        finals: dict[int, int] = {}
        labels, cost_of = cache(self._labels), cache(_cost)

        def state(name: str) -> int:
            if name not in self.states:
                if not name.isdecimal() and self.epsilon is None:  # named states need a table
                    raise Error(f"{name!r:.40} is not a state's number")
                self.states[name] = len(arcs)
                arcs.append([])
            return self.states[name]

        for number, source, target, reads, writes, weight in self.lines:
            try:
                origin, cost = state(source), cost_of(weight)
                if cost is not None and not target:
                    finals[origin] = min(cost, finals.get(origin, cost))
                elif cost is not None:
                    successor = state(target)
                    for label, output in labels(reads, writes):
                        arcs[origin].append((label, output, successor, cost))
            except Error as error:
                raise Error(f"in line {number}, {error}") from None
        if not finals:
            raise Error("it has no final state, so it may have been cut short; export it again")
        return Graph(self.states[self._start()], arcs, finals)

    def _labels(self, reads: str, writes: str) -> list[tuple[Label | None, String]]:
        read, written = self.spellings[reads], self.spellings[writes]
        for spelling in filter(None, (read, written)):
            if "\0" in spelling or _RESERVED.fullmatch(spelling):
                raise Error(f"the symbol {spelling!r} is not supported; export a rule without it")
        if written is None and (reads != writes or reads == _UNKNOWN):
            raise Error(
                f"{reads}:{writes} writes any unknown character, so there is no telling which; "
                "give the rule a definite output"
            )
        if read is None:
            copies = {x: x if written is None else written for x in sorted(self.unlisted)}
            other = (OTHER,) if written is None else tuple(written.encode())
            return [(OTHER, other), *((x, tuple(y.encode())) for x, y in copies.items())]
        assert written is not None
        checked = writes if self.is_pyfoma else reads  # the side whose flags the toolkit obeys
        if checked in self.flags and read:
            raise Error(f"the flag diacritic {checked} is paired with {reads}; put it on its own")
        return [(checked if checked in self.flags else read or None, tuple(written.encode()))]

    def _start(self) -> str:
        """Finds the start: the first line's state for OpenFst, and state 0 for other toolkits."""
        _, first, *_ = self.lines[0]
        if first == "0" or "0" not in self.states:
            return first
        if self.epsilon is not None or self.names & _OPENFST_EPSILONS:
            return first
        if self.is_foma_or_hfst or self.is_pyfoma or "@0@" in self.names:
            return "0"
        entered = {target for _, source, target, *_ in self.lines if target != source}
        if len(unentered := {first, "0"} - entered) == 1:
            return unentered.pop()
        raise Error(
            f"it could start in state 0 or in the first line's state, {first}; number the start "
            "state 0, and put its lines first"
        )

    def _check_symbols(self) -> None:
        """Refuses symbols that look like label numbers, and warns if `.` may be a wildcard."""
        numbers = all(name.isascii() and name.isdecimal() for name in self.names)
        if numbers and self.epsilon is None and any(len(name) > 1 for name in self.inputs):
            raise Error(
                "its symbols are all numbers, as when OpenFst prints without a symbol table; use "
                "the .fst file itself, or, if they are digits, give each digit an arc"
            )
        if "." not in self.names or self.is_pyfoma or self.is_foma_or_hfst:
            return
        is_arc = [bool(target) for _, _, target, *_ in self.lines]
        like_foma = self.weights == {""} and is_arc == sorted(is_arc, reverse=True)
        if not like_foma and not self.names & _OPENFST_EPSILONS:
            warnings.warn(
                f"the symbol '.' in {self.path!r} is read as a full stop; if pyfoma wrote the "
                f"file, where it means any other character, put {symbol_file(self.path)!r} back",
                stacklevel=1,
            )

    def _check_spaces(self) -> None:
        """Looks for spaces that an editor added or removed, since a space may be a symbol."""
        doubts = []
        for number, source, target, _, writes, weight in self.lines:
            if writes.endswith(" ") and not weight and (bare := writes.rstrip(" ")):
                problem = f"the output {writes!r:.60} ends in a space"
                if bare in {*_EPSILONS, *_ESCAPES, _IDENTITY, _UNKNOWN}:
                    raise Error(f"in line {number}, {problem}; remove the spaces that end lines")
                doubts.append((number, problem))
            elif not target and weight in self.states and self._may_be_unweighted:
                doubts.append(
                    (number, f"state {source} is final, unless an arc has lost its two spaces")
                )
        for number, problem in doubts[:1]:
            warnings.warn(
                f"in line {number} of {self.path!r}, {problem}; if an editor has changed the "
                "file, export it again",
                stacklevel=1,
            )

    @cached_property
    def _may_be_unweighted(self) -> bool:
        """Whether no arc has a weight, and at least one final state has none."""
        kinds = {(bool(target), bool(weight)) for _, _, target, _, _, weight in self.lines}
        return (True, True) not in kinds and (False, False) in kinds


def _cost(weight: str) -> int | None:
    """Parses a weight. Returns None for an infinite one, which means that there is no path."""
    try:
        value = float(weight.replace(",", ".").strip() or 0)  # HFST follows the locale
    except ValueError:
        raise Error(f"the weight {weight!r:.40} is not a number") from None
    return None if value == math.inf else to_cost(value)
