"""Converting from and to Pynini's machines."""

import math
from functools import cache
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from fstlm.automata.costs import to_cost, to_weight
from fstlm.automata.graph import Graph, GraphArc
from fstlm.automata.machine import Machine, build
from fstlm.automata.symbols import read_longest
from fstlm.compiled.kernels import without_collection
from fstlm.errors import Error, summary
from fstlm.strings import Label, String, Unit, readable_first

Symbols: TypeAlias = tuple[tuple[int, str], ...]
"""A symbol table's labels and names, kept so that an export composes with the user's machines."""


class Tables(NamedTuple):
    """The symbol tables of the input and the output. A side that is bytes has an empty one."""

    input: Symbols = ()
    output: Symbols = ()


NO_TABLES = Tables()

_BOUNDARIES = {0xF8FE: "BOS", 0xF8FF: "EOS"}
_GENERATED = range(0xF0000, 0x110000)  # Pynini numbers bracketed names from here, in each process


class Imported(NamedTuple):
    graph: Graph  # with the Fst's own state numbers, and characters and [names] turned into bytes
    input_unit: Unit
    output_unit: Unit
    tables: Tables


def require_pynini(purpose: str) -> Any:
    """Imports Pynini or raises an error, since pip installs it only where it has a wheel."""
    try:
        import pynini
    except ImportError as error:
        raise Error(
            f"{purpose} needs Pynini, which cannot be imported ({summary(error)}); get it with: "
            "conda install -c conda-forge pynini"
        ) from None
    return pynini


@without_collection()
def import_fst(fst: Any, token_type: Any) -> Imported:
    """Converts an Fst. Arcs and final weights that are the semiring's zero are left out."""
    if callable(fst) and hasattr(fst, "__name__"):
        raise Error(f"expected a transducer, not the function {fst.__name__}; call it to get one")
    if not _is_fst(fst):
        raise Error(
            f"expected a fstlm.Transducer or a pynini.Fst, not the {type(fst).__name__} {fst!r:.60}"
        )
    pynini = require_pynini("reading an Fst")
    if fst.properties(pynini.ERROR, True) == pynini.ERROR:
        raise Error("Pynini marks this Fst as the result of a failed operation; rebuild it")
    reads, writes = _token_types(fst, token_type)
    read, write = _Side(reads, "input"), _Side(writes, "output")

    @cache
    def labels(ilabel: int, olabel: int) -> tuple[Label | None, String]:
        copied = ilabel == olabel and _is(reads, "utf8") and _is(writes, "utf8")
        return read.input(ilabel, copied), write.output(olabel, copied)

    @cache
    def cost_of(weight: str) -> int | None:
        value = math.nan if weight == "BadNumber" else float(weight)
        if fst.weight_type() != "log64":
            value = float(str(np.float32(value)))  # 100.1 as it was typed, and not 100.099998
        return None if value == math.inf else to_cost(value)

    arcs: list[list[GraphArc]] = [
        [
            (*labels(arc.ilabel, arc.olabel), arc.nextstate, cost)
            for arc in fst.arcs(state)
            if (cost := cost_of(arc.weight.to_string())) is not None
        ]
        for state in fst.states()
    ]
    endings = ((state, cost_of(fst.final(state).to_string())) for state in fst.states())
    finals = {state: cost for state, cost in endings if cost is not None}
    graph = Graph(fst.start() if fst.start() != pynini.NO_STATE_ID else None, arcs, finals)
    if any(len(spelling) > 1 for spelling in read.spellings.values()):
        graph = read_longest(graph, read.spellings)
    first, second = (() if isinstance(side, str) else tuple(side) for side in (reads, writes))
    return Imported(graph, _unit(reads), _unit(writes), Tables(first, second))


def _is_fst(value: object) -> bool:
    try:
        import pywrapfst
    except ImportError:
        return False
    return isinstance(value, pywrapfst.Fst)


def _unit(token_type: Any) -> Unit:
    return "byte" if isinstance(token_type, str) else "token"


def export_fst(graph: Graph, tables: Tables = NO_TABLES) -> Any:
    """An Fst with the graph's state numbers. A side with named symbols gets their table."""
    pynini = require_pynini("exporting an Fst")
    fst = pynini.Fst()
    weight = cache(lambda cost: pynini.Weight(fst.weight_type(), to_weight(cost)))
    input_table = _table(tables.input, {x for row in graph.arcs for x, _, _, _ in row})
    output_table = _table(
        tables.output, {y for row in graph.arcs for _, out, _, _ in row for y in out}
    )

    def number(label: Label | None, table: Any) -> int:
        return 0 if label is None else int(table.find(label) if table else label)

    fst.add_states(len(graph.arcs))
    for state, row in enumerate(graph.arcs):
        for label, output, successor, cost in row:
            if 0 in output:
                raise Error("the transducer writes NUL, which Pynini would read as epsilon")
            at, ilabel = state, number(label, input_table)
            for index, symbol in enumerate(output or (None,), 1):
                to = fst.add_state() if index < len(output) else successor
                fst.add_arc(at, pynini.Arc(ilabel, number(symbol, output_table), weight(cost), to))
                at, ilabel, cost = to, 0, 0
    for state, cost in graph.finals.items():
        fst.set_final(state, weight(cost))
    if graph.start is not None:
        fst.set_start(graph.start)
    return fst.set_input_symbols(input_table).set_output_symbols(output_table)


def minimize(acceptor: Machine) -> Machine:
    """The smallest equivalent of a deterministic acceptor, whatever its labels."""
    require_pynini("minimising a precover")
    labels = sorted(acceptor.input_labels(), key=readable_first)
    numbers = {label: number for number, label in enumerate(labels, 1)}
    graph = Graph.of(acceptor)
    arcs: list[list[GraphArc]] = [
        [(numbers[x], (numbers[x],), to, 0) for x, _, to, _ in acceptor.leaving(state)]
        for state in range(len(acceptor.arcs))
    ]
    fst = export_fst(Graph(graph.start, arcs, graph.finals)).arcsort().minimize()
    return build(
        [((), fst.start(), 0)] if arcs else [],
        lambda state: (
            (labels[arc.ilabel - 1], (labels[arc.ilabel - 1],), arc.nextstate, 0)
            for arc in fst.arcs(state)
        ),
        lambda state: float(fst.final(state)) < math.inf,
    )


def _table(known: Symbols, used: set[Label | None] | set[Label]) -> Any:
    import pynini

    names = sorted(label for label in used if isinstance(label, str))
    if not known and not names:
        return None
    table = pynini.SymbolTable()
    if 0 not in dict(known):
        epsilon = "<eps>"
        while epsilon in used or epsilon in dict(known).values():
            epsilon += ">"
        table.add_symbol(epsilon, 0)
    for label, name in known:
        table.add_symbol(name, label)
    for name in names:
        table.add_symbol(name)
    return table


def _is(token_type: Any, name: str) -> bool:
    return isinstance(token_type, str) and token_type == name


def _token_types(fst: Any, token_type: Any) -> tuple[Any, Any]:
    import pynini

    pair = isinstance(token_type, tuple | list) and len(token_type) == 2
    sides = []
    for given, attached in zip(
        token_type if pair else (token_type, token_type),
        (fst.input_symbols(), fst.output_symbols()),
        strict=True,
    ):
        if given is None:
            given = "byte" if attached is None else attached
        if not (
            _is(given, "byte") or _is(given, "utf8") or isinstance(given, pynini.SymbolTableView)
        ):
            raise Error(
                f"token_type={token_type!r:.60} is not 'byte', 'utf8', a pynini.SymbolTable, "
                "or a pair of those for input and output"
            )
        sides.append(given)
    return sides[0], sides[1]


class _Side:
    """What the labels on one side of an Fst mean."""

    def __init__(self, token_type: Any, side: str) -> None:
        self._token_type, self._side = token_type, side
        self.spellings: dict[Label, bytes] = {}  # of the labels that `input` has met

    def input(self, label: int, copied: bool) -> Label | None:
        if not label:
            return None
        if not isinstance(self._token_type, str):
            return self._name(label)
        self.spellings[label] = self._bytes(label, copied)
        return label

    def output(self, label: int, copied: bool) -> String:
        if not label:
            return ()
        if not isinstance(self._token_type, str):
            return (self._name(label),)
        return tuple(self._bytes(label, copied))

    def _name(self, label: int) -> str:
        if not self._token_type.member(label):
            raise Error(
                f"the {self._side} label {label} is not in the symbol table "
                f"{self._token_type.name()!r}; pass the table that the machine was built with as "
                "token_type"
            )
        return str(self._token_type.find(label))

    def _bytes(self, label: int, copied: bool) -> bytes:
        """Spells a label. A private-use label that is only `copied` may be a plain character."""
        import pynini

        subject, is_byte = f"the {self._side} label {label}", self._token_type == "byte"
        if label in _GENERATED and (names := pynini.generated_symbols()).member(label):
            return f"[{names.find(label)}]".encode()
        if label in _GENERATED and not copied:
            raise Error(
                f"{subject} is a symbol such as [noun] that Pynini generated in another process, "
                "and an Fst does not keep its name; in the script that builds the grammar, write "
                "it with fstlm.Transducer(fst).save('rule.json')"
            )
        if label in _BOUNDARIES and is_byte:
            return f"[{_BOUNDARIES[label]}]".encode()
        if label in _BOUNDARIES and not copied:
            raise Error(
                f"{subject} may be [{_BOUNDARIES[label]}] or the character U+{label:X}; build the "
                "grammar with Pynini's default byte labels, which tell them apart"
            )
        if is_byte and not 0 < label <= 0xFF:
            raise Error(
                f"{subject} is not a byte; if the labels are characters, pass token_type='utf8'; "
                f"if the rule has the text [{label}], escape it with pynini.escape"
            )
        if not 0 < label <= 0x10FFFF:
            raise Error(f"{subject} is no Unicode character; check token_type")
        return bytes([label]) if is_byte else chr(label).encode("utf-8", "surrogatepass")
