"""Bundles: arcs that differ only in their label, stored as one. Most arcs over bytes are such."""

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
"""The arcs for a set of labels. The output may hold COPY, but only if there are several labels."""

COPY: Final = -6  # in a bundle's output, the label that was read


def fill(output: String, label: Label) -> String:
    """What a bundle writes for one of its labels."""
    if COPY not in output:
        return output
    return (label,) if len(output) == 1 else tuple([label if y == COPY else y for y in output])


def settle(labels: Labels, output: String) -> String:
    """Fills in COPY if a bundle has been narrowed to a single label."""
    return fill(output, *labels) if len(labels) == 1 else output


@lru_cache(maxsize=1 << 16)
def label_set(*labels: Label) -> Labels:
    """Makes a set of labels. It is cached, so equal sets share memory and compare quickly."""
    return frozenset(labels)


@lru_cache(maxsize=1 << 16)
def in_order(labels: Labels) -> list[Label]:
    """Sorts labels, because a set of names iterates in a different order in each process."""
    return sorted(labels, key=lambda label: (isinstance(label, str), label))


@lru_cache(maxsize=1 << 16)
def most_readable(labels: Labels) -> Label:
    return min(labels, key=readable_first)


def bundle_row(arcs: Iterable[tuple[Label | None, String, int, int]]) -> list[Bundle]:
    """Groups one state's arcs into bundles, and leaves out the epsilon arcs."""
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
    """Numbers the labels of the sets. Two get the same number if they are in the same sets."""
    numbers: dict[Label, int] = {}
    fresh = count(1)
    for labels in sets:
        renumbered: dict[int, int] = defaultdict(fresh.__next__)
        for label in labels:
            numbers[label] = renumbered[numbers.get(label, 0)]
    return numbers


def partition(labels: Labels, sets: Iterable[Labels]) -> list[Labels]:
    """Splits labels into groups whose members belong to exactly the same sets."""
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
