"""A transducer as versioned JSON. Reading a file runs none of it."""

import json
import os
from functools import reduce
from operator import matmul
from pathlib import Path
from typing import Any

from fstlm.automata.core import Core
from fstlm.automata.derived import CheapestCore, TotalCore
from fstlm.automata.graph import Graph, GraphArc
from fstlm.automata.openfst import Symbols, Tables
from fstlm.compiled.kernels import without_collection
from fstlm.errors import Error
from fstlm.storage import as_path, replace_file
from fstlm.strings import Label, String, Unit

FORMAT = "fstlm.Transducer"
VERSION = 2  # version 1 is the same, with no costs and always a "machine"


def save(core: Core, path: str | os.PathLike[str]) -> None:
    document = {"format": FORMAT, "version": VERSION, **_fields(core)}
    replace_file(path, json.dumps(document, separators=(",", ":")).encode() + b"\n")


def _fields(core: Core) -> dict[str, Any]:
    """Returns a core's JSON fields.

    A lazy machine is saved as the machines that it is made from.
    """
    if isinstance(core, CheapestCore):
        return {"cheapest": _fields(core.base)}
    if isinstance(core, TotalCore):
        return {"total": _fields(core.base), "marker": core.marker, "whole_words": core.whole_words}
    if core.parts and core.is_finite:
        return {"compose": list(map(_fields, core.parts))}
    is_drawn = core.given is None
    return {
        "input": core.input_unit,
        "output": core.output_unit,
        "alphabet": core.symbols,
        "tables": core.tables,
        "machine": None if is_drawn else _graph_fields(Graph.of(core.whole)),
        "drawn": core.drawn and _graph_fields(core.drawn),
        "truncated": not is_drawn and core.truncated,
        "negative_cycle": None if is_drawn else core.negative_cycle,
    }


@without_collection()
def _graph_fields(graph: Graph) -> dict[str, Any]:
    """An arc is [input, output, state], and a final state its number. A cost may follow either."""
    return {
        "start": graph.start,
        "finals": [
            [state, cost] if cost else state for state, cost in sorted(graph.finals.items())
        ],
        "arcs": [[arc if arc[-1] else arc[:-1] for arc in row] for row in graph.arcs],
    }


@without_collection()
def load(path: str | os.PathLike[str]) -> Core:
    name = as_path(path)
    try:
        document = json.loads(Path(path).read_bytes())
    except OSError as error:
        raise Error(f"cannot read {name!r}: {error.strerror}") from None
    except (ValueError, RecursionError):
        raise Error(
            f"{name!r} is not JSON, so Transducer.save did not write it, or it is damaged"
        ) from None
    if not isinstance(document, dict) or document.get("format") != FORMAT:
        raise Error(f"{name!r} was not written by Transducer.save")
    if document.get("version") not in range(1, VERSION + 1):
        raise Error(
            f"{name!r} has format version {document.get('version')!r}, and this fstlm reads "
            f"versions up to {VERSION}; upgrade fstlm"
        )
    try:
        return _core(document)
    except KeyError as error:
        raise Error(f"{name!r} is damaged: it has no field {error}") from None
    except (TypeError, ValueError, IndexError, RecursionError) as error:
        raise Error(f"{name!r} is damaged: {error}") from None


def _core(fields: Any) -> Core:
    if "cheapest" in fields:
        return CheapestCore(_core(fields["cheapest"]))
    if "total" in fields:
        base, marker = _core(fields["total"]), fields["marker"]
        if not isinstance(fields["whole_words"], bool):
            raise ValueError("whole_words is neither true nor false")
        written = None if marker is None else _string(marker, base.output_unit)
        return TotalCore(base, written, fields["whole_words"])
    if "compose" in fields:
        return reduce(matmul, map(_core, fields["compose"]))
    reads, writes = fields["input"], fields["output"]
    if not {reads, writes} <= {"byte", "token"}:
        raise ValueError(f"unknown units {reads!r:.20} and {writes!r:.20}")
    machine, drawn = (
        None if fields[name] is None else _graph(fields[name], reads, writes)
        for name in ("machine", "drawn")
    )
    if machine is None and drawn is None:
        raise ValueError("it holds no machine")
    core = Core(
        None if machine is None else machine.closed.machine,
        reads,
        writes,
        tuple(_string(symbol, reads) for symbol in fields["alphabet"]),
        drawn=drawn,
        tables=Tables(_table(fields["tables"][0]), _table(fields["tables"][1])),
    )
    if drawn is None:
        core.truncated = bool(fields.get("truncated"))
        core.negative_cycle = fields.get("negative_cycle")
    return core


def _graph(fields: Any, reads: Unit, writes: Unit) -> Graph:
    count = len(fields["arcs"])

    def target(state: Any, cost: Any = 0, *more: Any) -> tuple[int, int]:
        if type(state) is not int or not 0 <= state < count:
            raise ValueError(f"there is no state {state!r:.20}")
        if type(cost) is not int or more:
            raise ValueError(f"{[cost, *more]!r:.20} is not one whole cost")
        return state, cost

    arcs: list[list[GraphArc]] = [
        [
            (None if label is None else _label(label, reads), _string(output, writes), *target(*to))
            for label, output, *to in row
        ]
        for row in fields["arcs"]
    ]
    start = None if fields["start"] is None else target(fields["start"])[0]
    finals = dict(target(*x) if isinstance(x, list) else target(x) for x in fields["finals"])
    return Graph(start, arcs, finals)


def _table(entries: Any) -> Symbols:
    table = tuple((label, name) for label, name in entries)
    if not all(
        type(label) is int and label >= 0 and isinstance(name, str) for label, name in table
    ):
        raise ValueError("a symbol table is not a list of [label, name]")
    return table


def _string(labels: Any, unit: Unit) -> String:
    if not isinstance(labels, list):
        raise ValueError(f"{labels!r:.20} is not a list of symbols")
    return tuple(_label(label, unit) for label in labels)


def _label(label: Any, unit: Unit) -> Label:
    if unit == "token" and isinstance(label, str):
        return label
    if unit == "byte" and type(label) is int and 0 <= label <= 0xFF:
        return label
    raise ValueError(f"{label!r:.20} is not a {unit}")
