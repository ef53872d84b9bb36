"""Arcs that differ only in their label, held as one. Over bytes, most arcs of a state do."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from itertools import count
from typing import Any, Final, TypeAlias

from fstlm.strings import Label, String

Arc: TypeAlias = tuple[String, Any]
"""What an arc writes, and the state that it leads to."""

Labels: TypeAlias = frozenset[Label]
Bundle: TypeAlias = tuple[Labels, String, int]
"""An arc for each label. The output may hold COPY, but only if there are several labels."""

COPY: Final = -6  # in a bundle's output, the label that was read


def fill(output: String, label: Label) -> String:
    """What a bundle writes for one of its labels."""
    if COPY not in output:
        return output
    return (label,) if len(output) == 1 else tuple([label if y == COPY else y for y in output])


def settle(labels: Labels, output: String) -> String:
    """The output for a bundle that has been narrowed to `labels`."""
    return fill(output, *labels) if len(labels) == 1 else output


def bundle(rows: Iterable[Mapping[Label, Iterable[Arc]]]) -> list[list[Bundle]]:
    """Each state's arcs as bundles. Equal sets of labels are one object, to compare quickly."""
    interned: dict[Labels, Labels] = {}
    states = []
    for row in rows:
        alike: dict[Arc, list[Label]] = {}
        for label, arcs in row.items():
            for output, successor in arcs:
                if label in output:
                    output = tuple([COPY if y == label else y for y in output])
                alike.setdefault((output, successor), []).append(label)
        sets = (interned.setdefault(labels, labels) for labels in map(frozenset, alike.values()))
        states.append([(x, settle(x, out), to) for x, (out, to) in zip(sets, alike, strict=True)])
    return states


def classes(sets: Iterable[Labels]) -> dict[Label, int]:
    """A number for each label in any of the sets, equal for labels that are in the same ones."""
    numbers: dict[Label, int] = {}
    fresh = count(1)
    for labels in sets:
        renumbered: dict[int, int] = defaultdict(fresh.__next__)
        for label in labels:
            numbers[label] = renumbered[numbers.get(label, 0)]
    return numbers


class Rows(Sequence[dict[Label, tuple[Arc, ...]]]):
    """Each state's arcs by label, unpacked from its bundles when first asked for."""

    def __init__(self, bundles: list[list[Bundle]]) -> None:
        self.bundles = bundles
        self._rows: list[dict[Label, tuple[Arc, ...]] | None] = [None] * len(bundles)

    def __len__(self) -> int:
        return len(self._rows)

    def __getitem__(self, state: int) -> dict[Label, tuple[Arc, ...]]:  # type: ignore[override]
        row = self._rows[state]
        if row is None:
            row = {}
            for labels, output, successor in self.bundles[state]:
                # A set of names has another order in each process.
                for label in sorted(labels, key=lambda x: (isinstance(x, str), x)):
                    arc, known = (fill(output, label), successor), row.get(label, ())
                    if arc not in known:
                        row[label] = (*known, arc)
            self._rows[state] = row
        return row
