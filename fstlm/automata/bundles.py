"""Arcs that differ only in their label, held as one. Over bytes, most arcs of a state do."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from functools import lru_cache
from itertools import count
from typing import Any, Final, TypeAlias

from fstlm.strings import Label, String, readable_first

Arc: TypeAlias = tuple[String, Any, int]
"""What an arc writes, the state that it leads to, and its cost."""

Labels: TypeAlias = frozenset[Label]
Bundle: TypeAlias = tuple[Labels, String, Any, int]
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


@lru_cache(maxsize=1 << 16)
def label_set(*labels: Label) -> Labels:
    """Equal sets are mostly one object, which saves memory and compares quickly."""
    return frozenset(labels)


@lru_cache(maxsize=1 << 16)
def in_order(labels: Labels) -> list[Label]:
    """A set of names has another order in each process."""
    return sorted(labels, key=lambda label: (isinstance(label, str), label))


@lru_cache(maxsize=1 << 16)
def most_readable(labels: Labels) -> Label:
    return min(labels, key=readable_first)


def bundle_row(arcs: Iterable[tuple[Label | None, String, int, int]]) -> list[Bundle]:
    """One state's arcs as bundles. Those that read nothing are left out."""
    alike: dict[Arc, list[Label]] = {}
    for label, output, successor, cost in arcs:
        if label is not None:
            if label in output:
                output = tuple([COPY if y == label else y for y in output])
            alike.setdefault((output, successor, cost), []).append(label)
    return [
        (labels := label_set(*listed), settle(labels, output), successor, cost)
        for (output, successor, cost), listed in alike.items()
    ]


def classes(sets: Iterable[Labels]) -> dict[Label, int]:
    """A number for each label in any of the sets, equal for labels that are in the same ones."""
    numbers: dict[Label, int] = {}
    fresh = count(1)
    for labels in sets:
        renumbered: dict[int, int] = defaultdict(fresh.__next__)
        for label in labels:
            numbers[label] = renumbered[numbers.get(label, 0)]
    return numbers


def partition(labels: Labels, sets: Iterable[Labels]) -> list[Labels]:
    """The labels in groups, whose members are in just the same sets."""
    numbers = classes(sets)
    groups: dict[int, list[Label]] = {}
    for label in in_order(labels):
        groups.setdefault(numbers.get(label, 0), []).append(label)
    return [label_set(*group) for group in groups.values()]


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
            for labels, output, successor, cost in self.bundles[state]:
                for label in in_order(labels):
                    arc, known = (fill(output, label), successor, cost), row.get(label, ())
                    if arc not in known:
                        row[label] = (*known, arc)
            self._rows[state] = row
        return row
