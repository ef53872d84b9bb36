"""Flag diacritics: arcs that read nothing, but set and test features along a path."""

import re
from collections.abc import Mapping
from typing import Literal, NamedTuple, TypeAlias

from fstlm.automata.graph import Graph, GraphArc
from fstlm.errors import LimitError
from fstlm.strings import Label

MAX_ADDED = 1_500_000  # states and arcs

_XEROX = re.compile(r"@([PNRDCUE])\.([^.@]+)(?:\.([^@]+))?@")
_PYFOMA = re.compile(r"\[\[(?:(\$\w+)([?!=]?=)(\$?\w+|\{\})|(\$\w+)=|(!?)(\$\w+))\]\]")
_NOT = "@"  # in front of a value that is set negatively; no value holds it

_Operation: TypeAlias = Literal["set", "unify", "equal", "unequal", "exclude"]


class Flag(NamedTuple):
    operation: _Operation
    feature: str
    value: str  # empty for a feature that is not set
    indirect: bool = False  # the value is that of the feature which `value` names

    def apply(self, values: Mapping[str, str]) -> str | None:
        """The feature's value after this flag; None if the path fails."""
        old = values.get(self.feature, "")
        new = values.get(self.value, "") if self.indirect else self.value
        if self.operation == "set":
            return new
        if self.operation in ("equal", "unequal"):
            return old if (old == new) == (self.operation == "equal") else None
        agrees = old == new or (old.startswith(_NOT) and old != _NOT + new)
        if self.operation == "unify":
            return new if agrees or not old else None
        return None if agrees else old

    def tested(self) -> set[str]:
        own = set() if self.operation == "set" else {self.feature}
        return own | {self.value} if self.indirect else own


def xerox_flag(symbol: str, *, hfst: bool) -> Flag | None:
    """Parses a flag such as `@U.case.nom@`.

    After `@N.f.x@`, HFST lets `@D.f.y@` pass and foma does not.
    """
    if (match := _XEROX.fullmatch(symbol)) is None:
        return None
    letter, feature, value = match.groups("")
    meanings: dict[str, tuple[_Operation, str]] = {
        "P": ("set", value),
        "N": ("set", _NOT + value),
        "C": ("set", ""),
        "U": ("unify", value),
        "E": ("equal", value),
        "R": ("equal" if value else "unequal", value),
        "D": (("unequal" if hfst else "exclude") if value else "equal", value),
    }
    operation, value = meanings[letter]
    return Flag(operation, feature, value, indirect=letter == "E")


def pyfoma_flag(symbol: str) -> Flag | None:
    """Parses a flag such as `[[$case?=nom]]`."""
    if (match := _PYFOMA.fullmatch(symbol)) is None:
        return None
    feature, sign, value, cleared, negated, asked = match.groups("")
    if cleared:
        return Flag("set", cleared, "")
    if asked:
        return Flag("equal" if negated else "unequal", asked, "")
    signs: dict[str, _Operation] = {"=": "set", "?=": "unify", "==": "equal", "!=": "unequal"}
    return Flag(signs[sign], feature, value.strip("{}"), indirect=value.startswith("$"))


def eliminate(graph: Graph, flags: Mapping[Label | None, Flag]) -> Graph:
    """Turns flags into epsilon arcs, and copies each state for the settings that matter there."""
    assert graph.start is not None
    tested = _tested_ahead(graph, flags)
    states: list[tuple[int, frozenset[tuple[str, str]]]] = [(graph.start, frozenset())]
    numbers = {states[0]: 0}
    arcs: list[list[GraphArc]] = []
    finals = {}
    room = MAX_ADDED + len(graph.arcs) + sum(map(len, graph.arcs))
    for state, setting in states:  # grows as it is read
        if state in graph.finals:
            finals[len(arcs)] = graph.finals[state]
        row: list[GraphArc] = []
        for label, output, successor, cost in graph.arcs[state]:
            after, flag = setting, flags.get(label)
            if flag is not None:
                values = dict(setting)
                if (value := flag.apply(values)) is None:
                    continue
                values[flag.feature] = value
                after = frozenset(x for x in values.items() if x[1] and x[0] in tested[successor])
            elif setting and len(tested[successor]) < len(tested[state]):
                after = frozenset(x for x in setting if x[0] in tested[successor])
            number = numbers.setdefault((successor, after), len(states))
            if number == len(states):
                states.append((successor, after))
            row.append((label if flag is None else None, output, number, cost))
            room -= 1 if flag is None else 2 + len(setting) // 2
        arcs.append(row)
        room -= 1
        if room < 0:
            raise LimitError(
                f"expanding the flag diacritics, such as {next(iter(flags))}, passes the limit of "
                f"{MAX_ADDED:,} more states and arcs; remove them with foma's `eliminate flags` "
                "or hfst-eliminate-flags, and minimize"
            )
    return Graph(0, arcs, finals)


def _tested_ahead(graph: Graph, flags: Mapping[Label | None, Flag]) -> list[frozenset[str]]:
    """For each state, the features that some path from it tests before it sets them."""
    entering: list[list[tuple[int, Flag | None]]] = [[] for _ in graph.arcs]
    changed = set()
    for state, row in enumerate(graph.arcs):
        for label, _, successor, _ in row:
            entering[successor].append((state, flags.get(label)))
            if label in flags:
                changed.add(successor)
    tested: list[frozenset[str]] = [frozenset()] * len(graph.arcs)
    while changed:
        successor = changed.pop()
        for state, flag in entering[successor]:
            ahead = tested[successor]
            if flag is not None:
                ahead = ahead - {flag.feature} | flag.tested()
            if not ahead <= tested[state]:
                tested[state] = ahead if tested[state] <= ahead else tested[state] | ahead
                changed.add(state)
    return tested
