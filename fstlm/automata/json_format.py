"""A transducer as versioned JSON. Reading a file runs none of it."""

import json
import os
from pathlib import Path
from typing import Any

from fstlm.automata.core import Core
from fstlm.automata.graph import Graph, GraphArc
from fstlm.automata.openfst import Symbols, Tables
from fstlm.errors import Error
from fstlm.storage import as_path, replace_file
from fstlm.strings import Label, String, Unit

FORMAT = "fstlm.Transducer"
VERSION = 1


def save(core: Core, path: str | os.PathLike[str]) -> None:
    def fields(graph: Graph) -> dict[str, Any]:
        return {"start": graph.start, "finals": sorted(graph.finals), "arcs": graph.arcs}

    whole = core.whole
    document = {
        "format": FORMAT,
        "version": VERSION,
        "input": core.input_unit,
        "output": core.output_unit,
        "alphabet": core.symbols,
        "tables": core.tables,
        "machine": fields(Graph.of(whole)),
        "drawn": core.drawn and fields(core.drawn),
    }
    replace_file(path, json.dumps(document, separators=(",", ":")).encode() + b"\n")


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
    if document.get("version") != VERSION:
        raise Error(
            f"{name!r} has format version {document.get('version')!r}, and this fstlm reads "
            f"version {VERSION}; upgrade fstlm"
        )
    try:
        reads, writes = document["input"], document["output"]
        if not {reads, writes} <= {"byte", "token"}:
            raise ValueError(f"unknown units {reads!r:.20} and {writes!r:.20}")
        machine = _graph(document["machine"], reads, writes).close().machine
        drawn = None if document["drawn"] is None else _graph(document["drawn"], reads, writes)
        return Core(
            machine,
            reads,
            writes,
            tuple(_string(symbol, reads) for symbol in document["alphabet"]),
            drawn=drawn,
            tables=Tables(_table(document["tables"][0]), _table(document["tables"][1])),
            truncated=drawn is not None and drawn.close().truncated,
        )
    except KeyError as error:
        raise Error(f"{name!r} is damaged: it has no field {error}") from None
    except (TypeError, ValueError, IndexError) as error:
        raise Error(f"{name!r} is damaged: {error}") from None


def _graph(fields: Any, reads: Unit, writes: Unit) -> Graph:
    def state(number: Any) -> int:
        if type(number) is not int or not 0 <= number < len(fields["arcs"]):
            raise ValueError(f"there is no state {number!r:.20}")
        return number

    arcs: list[list[GraphArc]] = [
        [
            (None if label is None else _label(label, reads), _string(output, writes), state(to))
            for label, output, to in row
        ]
        for row in fields["arcs"]
    ]
    start = None if fields["start"] is None else state(fields["start"])
    return Graph(start, arcs, frozenset(map(state, fields["finals"])))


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
