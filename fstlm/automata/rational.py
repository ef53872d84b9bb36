"""Union, concatenation, closure and inversion, computed by Pynini."""

from collections.abc import Iterable, Mapping, Sequence

from fstlm.automata.core import Core, spellings_of
from fstlm.automata.costs import to_cost
from fstlm.automata.difference import require_same_units
from fstlm.automata.graph import Graph
from fstlm.automata.languages import whole_graph
from fstlm.automata.openfst import Symbols, Tables, export_fst, import_fst, require_pynini
from fstlm.strings import Label, String


def union(first: Core, second: Core) -> Core:
    return _combine("union", first, second)


def concatenation(first: Core, second: Core) -> Core:
    return _combine("concat", first, second)


def closure(core: Core) -> Core:
    return _combine("closure", core)


def inverse(core: Core) -> Core:
    graph, tables = _through_pynini("invert", [core])
    return Core.from_graph(graph, core.output_unit, core.input_unit, tables=tables)


def _combine(method: str, first: Core, *others: Core) -> Core:
    for other in others:
        require_same_units(first, other)
    operands = [first, *others]
    graph, tables = _through_pynini(method, operands)
    alphabet = _joined([core.symbols for core in operands])
    return Core(None, first.input_unit, first.output_unit, alphabet, drawn=graph, tables=tables)


def _joined(alphabets: Sequence[tuple[String, ...]]) -> tuple[String, ...]:
    every_byte = spellings_of(None, "byte")
    if every_byte is not None and every_byte in alphabets:
        return every_byte
    return tuple(dict.fromkeys(symbol for alphabet in alphabets for symbol in alphabet))


def _through_pynini(method: str, operands: Sequence[Core]) -> tuple[Graph, Tables]:
    """Applies a method of `pynini.Fst`, and keeps the costs exact.

    Pynini's weights are too coarse for costs, so each cost is passed as its index in a list. That
    is safe because these operations only move weights and add the weight 0, which is the index of
    the cost 0.
    """
    require_pynini("this operator")
    way_out = "apply this operator to the machines from before cheapest, make_total or @"
    graphs = [whole_graph(core, way_out) for core in operands]
    arcs = [arc for graph in graphs for row in graph.arcs for arc in row]
    endings = [cost for graph in graphs for cost in graph.finals.values()]
    costs = dict.fromkeys([0, *endings, *(cost for _, _, _, cost in arcs)])
    places = {cost: to_cost(place) for place, cost in enumerate(costs)}
    tables = Tables(
        _merged([core.tables.input for core in operands], {x for x, _, _, _ in arcs}),
        _merged([core.tables.output for core in operands], {y for _, ys, _, _ in arcs for y in ys}),
    )
    first, *others = (export_fst(_with_costs(graph, places), tables) for graph in graphs)
    result = import_fst(getattr(first, method)(*others), None)
    return _with_costs(result.graph, {place: cost for cost, place in places.items()}), result.tables


def _with_costs(graph: Graph, costs: Mapping[int, int]) -> Graph:
    if len(costs) == 1:
        return graph
    arcs = [[(x, output, to, costs[cost]) for x, output, to, cost in row] for row in graph.arcs]
    return Graph(graph.start, arcs, {state: costs[cost] for state, cost in graph.finals.items()})


def _merged(tables: Sequence[Symbols], used: Iterable[Label | None]) -> Symbols:
    """Merges symbol tables. The first table's labels stay, and other names get new ones."""
    names = dict.fromkeys(name for table in tables for label, name in table if label)
    names |= dict.fromkeys(sorted(name for name in used if isinstance(name, str)))
    kept = [(label, name) for label, name in tables[0] if label or name not in names]
    known = {name for _, name in kept}
    free = max((label for label, _ in kept), default=0) + 1
    return (*kept, *enumerate((name for name in names if name not in known), free))
