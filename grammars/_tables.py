"""The built-in grammars as shipped: compressed JSON, with ranges of bytes on the arcs."""

import gzip
import json
import unicodedata
import zlib
from importlib.resources import files
from itertools import groupby
from typing import Any

from fstlm.automata.bundles import Labels, Rows, bundle
from fstlm.automata.core import Core, spellings_of
from fstlm.automata.machine import Machine
from fstlm.automata.transducer import Transducer, transducer_of
from fstlm.errors import Error

VERSION = 1
FOLDER = files("fstlm.grammars") / "tables"


def load(name: str) -> Transducer:
    """The grammar of that name in `_compile.SOURCES`."""
    table = read(name)
    sets: list[Labels] = [
        frozenset().union(*(range(low, high + 1) for low, high in ranges))
        for ranges in table["labels"]
    ]
    rows = [[(sets[i], tuple(output), to) for i, output, to in row] for row in table["arcs"]]
    starts = tuple((tuple(output), state) for output, state in table["starts"])
    return proven(Machine(starts, Rows(rows), frozenset(table["finals"])))


def proven(machine: Any) -> Transducer:
    """A machine from bytes to bytes that is known to be a total function."""
    return transducer_of(Core(machine, "byte", "byte", spellings_of(None, "byte"), proven=True))


def read(name: str) -> Any:
    way_out = "reinstall fstlm, or run `make tables` in a clone"
    try:
        table = json.loads(gzip.decompress((FOLDER / f"{name}.json.gz").read_bytes()))
    except (OSError, EOFError, ValueError, zlib.error):
        raise Error(f"the table of the grammar {name} is missing or damaged; {way_out}") from None
    if table["version"] != VERSION:
        raise Error(f"the table of the grammar {name} is for another version of fstlm; {way_out}")
    return table


def tabulate(machine: Machine) -> dict[str, Any]:
    """What `read` gives for this machine. An arc is [index in `labels`, output, next state]."""
    sets: dict[Labels, int] = {}
    rows = bundle({label: row[label] for label in sorted(row)} for row in machine.arcs)
    arcs = [[[sets.setdefault(x, len(sets)), list(out), to] for x, out, to in row] for row in rows]
    return {
        "version": VERSION,
        "unicode": unicodedata.unidata_version,
        "starts": [[list(output), state] for output, state in machine.starts],
        "finals": sorted(machine.finals),
        "labels": [_ranges(labels) for labels in sets],
        "arcs": arcs,
    }


def _ranges(labels: Labels) -> list[list[int]]:
    runs = (list(run) for inside, run in groupby(range(256), labels.__contains__) if inside)
    return [[run[0], run[-1]] for run in runs]
