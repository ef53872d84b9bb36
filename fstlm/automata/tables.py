"""The machines that are shipped: compressed JSON, with ranges of bytes on the arcs."""

import gzip
import json
import unicodedata
import zlib
from functools import cache
from importlib.resources import files
from importlib.resources.abc import Traversable
from itertools import groupby
from typing import Any

from fstlm.automata.bundles import Labels, Rows, bundle_row
from fstlm.automata.machine import Machine
from fstlm.errors import Error

VERSION = 1
CHARACTER_KINDS = files("fstlm.automata") / "character_kinds.json.gz"
WORD, OTHER = b"wo"


@cache
def character_kinds() -> Machine:
    """On a character's first byte, writes WORD for a letter, a mark or a number, or else OTHER.

    It writes nothing inside a character, and copies NUL and invalid bytes.
    """
    return load(CHARACTER_KINDS)


def load(file: Traversable) -> Machine:
    table = read(file)
    sets: list[Labels] = [
        frozenset().union(*(range(low, high + 1) for low, high in ranges))
        for ranges in table["labels"]
    ]
    rows = [[(sets[i], tuple(output), to, 0) for i, output, to in row] for row in table["arcs"]]
    starts = tuple((tuple(output), state, 0) for output, state in table["starts"])
    return Machine(starts, Rows(rows), frozenset(table["finals"]))


def read(file: Traversable) -> Any:
    way_out = "reinstall fstlm, or run `make tables` in a clone"
    try:
        table = json.loads(gzip.decompress(file.read_bytes()))
    except (OSError, EOFError, ValueError, zlib.error):
        raise Error(f"the table {file.name} is missing or damaged; {way_out}") from None
    if table["version"] != VERSION:
        raise Error(f"the table {file.name} is for another version of fstlm; {way_out}")
    return table


def tabulate(machine: Machine) -> dict[str, Any]:
    """Converts a machine to a table. An arc is [index in `labels`, output, next state]."""
    sets: dict[Labels, int] = {}
    rows = (
        bundle_row(sorted(machine.leaving(state), key=lambda arc: arc[0]))
        for state in range(len(machine.arcs))
    )
    arcs = [
        [[sets.setdefault(x, len(sets)), list(output), to] for x, output, to, _ in row]
        for row in rows
    ]
    return {
        "version": VERSION,
        "unicode": unicodedata.unidata_version,
        "starts": [[list(output), state] for output, state, _ in machine.starts],
        "finals": sorted(machine.finals),
        "labels": [_ranges(labels) for labels in sets],
        "arcs": arcs,
    }


def _ranges(labels: Labels) -> list[list[int]]:
    runs = (list(run) for inside, run in groupby(range(256), labels.__contains__) if inside)
    return [[run[0], run[-1]] for run in runs]
