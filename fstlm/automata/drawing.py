"""Machines as networkx graphs and Graphviz drawings."""

from collections.abc import Callable, Iterable, Mapping
from itertools import groupby
from typing import TYPE_CHECKING, Any

from fstlm.automata.costs import to_weight
from fstlm.automata.graph import Graph
from fstlm.errors import Error, LimitError
from fstlm.strings import Label, String, Unit, as_symbol, pack

if TYPE_CHECKING:
    import graphviz
    import networkx as nx

MAX_DRAWN_ARROWS = 400  # beyond this a drawing is unreadable, and Graphviz takes minutes
_MAX_LINES = 6  # on one arrow
_MAX_RANGES = 8  # on one line
_NAMES = {0x09: r"\t", 0x0A: r"\n", 0x0D: r"\r", 0x20: "␣"}


def to_networkx(graph: Graph, writes: Unit) -> "nx.MultiDiGraph[int]":
    import networkx as nx

    view: nx.MultiDiGraph[int] = nx.MultiDiGraph()
    for state, row in enumerate(graph.arcs):
        view.add_node(state, start=state == graph.start, final=state in graph.finals)
        if graph.is_weighted and state in graph.finals:
            view.nodes[state]["weight"] = to_weight(graph.finals[state])
        for label, output, successor, cost in row:
            symbol = None if label is None else as_symbol(label)
            key = view.add_edge(state, successor, input=symbol, output=pack(output, writes))
            if graph.is_weighted:
                view.edges[state, successor, key]["weight"] = to_weight(cost)
    return view


def draw(graph: Graph, colours: Mapping[int, str] | None = None) -> "graphviz.Digraph":
    """Draws one arrow for each pair of states. An arc that copies shows only its input."""
    import graphviz

    arrows: dict[tuple[int, int], dict[tuple[String | None, int], list[Label | None]]] = {}
    for state, row in enumerate(graph.arcs):
        for label, output, successor, cost in row:
            kind = None if output == (() if label is None else (label,)) else output, cost
            arrows.setdefault((state, successor), {}).setdefault(kind, []).append(label)
    if max(len(arrows), len(graph.arcs)) > MAX_DRAWN_ARROWS:
        raise LimitError(
            f"{len(graph.arcs):,} states and {len(arrows):,} arrows pass the limit of "
            f"{MAX_DRAWN_ARROWS} for a drawing; use a smaller alphabet, or to_networkx()"
        )
    picture = graphviz.Digraph(graph_attr={"rankdir": "LR"}, node_attr={"shape": "circle"})
    for state in range(len(graph.arcs)):
        style: dict[str, Any] = {"shape": "doublecircle"} if state in graph.finals else {}
        if cost := graph.finals.get(state, 0):
            style["label"] = f"{state}{_weight(cost)}"
        if colours and state in colours:
            style |= {"style": "filled", "fillcolor": colours[state]}
        picture.node(str(state), **style)
    picture.node("start", label="" if graph.start is not None else "empty", shape="none", width="0")
    if graph.start is not None:
        picture.edge("start", str(graph.start))
    for (state, successor), kinds in arrows.items():
        lines = [
            _ranges(labels) + ("" if output is None else ":" + _string(output)) + _weight(cost)
            for (output, cost), labels in kinds.items()
        ]
        label = r"\n".join(map(_escape, _shorten(lines, _MAX_LINES)))
        picture.edge(str(state), str(successor), label=graphviz.nohtml(label))
    return picture


def inline(make: Callable[[], "graphviz.Digraph"]) -> str | None:
    """Returns SVG for a notebook. If drawing fails it returns None, and the notebook shows text."""
    import graphviz

    try:
        return str(make().pipe(format="svg", encoding="utf-8"))
    except (Error, graphviz.ExecutableNotFound):
        return None


def _weight(cost: int) -> str:
    return f"/{to_weight(cost):g}" if cost else ""


def _escape(text: str) -> str:
    return text.replace("\\", "\\\\").replace("&", "&amp;")


def _shorten(parts: list[str], limit: int) -> list[str]:
    return (
        parts if len(parts) <= limit else [*parts[: limit - 1], f"+{len(parts) - limit + 1} more"]
    )


def _name(label: Label | None) -> str:
    if label is None:
        return "ε"
    if isinstance(label, str):
        return label if label.isprintable() and label.strip() else repr(label)
    return _NAMES.get(label) or (chr(label) if 0x20 < label < 0x7F else f"\\x{label:02X}")


def _string(output: String) -> str:
    return (" " if output and isinstance(output[0], str) else "").join(map(_name, output)) or "ε"


def _ranges(labels: Iterable[Label | None]) -> str:
    """Runs of three or more bytes become ranges: `a-z`."""
    found = set(labels)
    numbers = sorted(label for label in found if isinstance(label, int))
    parts = sorted(_name(label) for label in found if not isinstance(label, int))
    for _, pairs in groupby(enumerate(numbers), key=lambda pair: pair[1] - pair[0]):
        run = [_name(number) for _, number in pairs]
        parts += run if len(run) < 3 else [f"{run[0]}-{run[-1]}"]
    return " ".join(_shorten(parts, _MAX_RANGES))
