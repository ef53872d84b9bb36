"""Reading a Pynini machine into our own tables."""

from collections.abc import Callable, Iterator
from functools import cache
from typing import Any, NamedTuple

from fstlm.automata.bytewise import pass_unseen_bytes, spell_input, spell_output
from fstlm.automata.machine import Arc, Machine, build
from fstlm.errors import Error
from fstlm.strings import Label, String, Unit

# Two outputs on the way to one state already disprove functionality, and a loop has no end of them.
_MAX_EPSILON_OUTPUTS = 8


class Imported(NamedTuple):
    machine: Machine
    input_unit: Unit
    output_unit: Unit
    symbols: list[str] | None  # those of the input's symbol table
    truncated: bool  # some input has more outputs than the machine keeps


def import_fst(fst: Any, token_type: Any) -> Imported:
    """Converts an Fst. Weights are ignored, except that a path of weight zero is no path."""
    import pynini

    if not isinstance(fst, pynini.Fst):
        raise Error(
            f"expected a fstlm.Transducer or a pynini.Fst, not the {type(fst).__name__} "
            f"{fst!r:.60}" + ("; call it to get one" if callable(fst) else "")
        )
    if fst.properties(pynini.ERROR, True) == pynini.ERROR:
        raise Error("Pynini marks this Fst as the result of a failed operation; rebuild it")
    reads, writes = _token_types(fst, token_type)
    machine, truncated = _remove_epsilons(fst, _decoder(reads, "input"), _decoder(writes, "output"))
    if _is(reads, "utf8"):
        machine = spell_input(machine, _character)
    if _is(writes, "utf8"):
        machine = spell_output(machine, _character)
    output_unit: Unit = "byte" if isinstance(writes, str) else "token"
    if isinstance(reads, str):
        machine = pass_unseen_bytes(machine, copy=output_unit == "byte")
        return Imported(machine, "byte", output_unit, None, truncated)
    symbols = [symbol for label, symbol in reads if label != 0]
    return Imported(machine, "token", output_unit, symbols, truncated)


def _is(token_type: Any, name: str) -> bool:
    return isinstance(token_type, str) and token_type == name


def _character(label: Label) -> bytes:
    return chr(int(label)).encode("utf-8", "surrogatepass")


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


def _decoder(token_type: Any, side: str) -> Callable[[int], Label]:
    @cache
    def decode(label: int) -> Label:
        if not isinstance(token_type, str):
            if not token_type.member(label):
                raise Error(
                    f"the {side} label {label} is not in the symbol table {token_type.name()!r}; "
                    "pass the table that the machine was built with as token_type"
                )
            return str(token_type.find(label))
        if token_type == "byte" and not 0 < label <= 0xFF:
            raise Error(
                f"the {side} label {label} is not a byte; pass token_type='utf8' or a symbol "
                "table to fstlm.Transducer, or escape brackets in the rule with pynini.escape"
            )
        if not 0 < label <= 0x10FFFF:
            raise Error(f"the {side} label {label} is no Unicode character; check token_type")
        return label

    return decode


def _remove_epsilons(
    fst: Any, read: Callable[[int], Label], write: Callable[[int], Label]
) -> tuple[Machine, bool]:
    """Joins the output of arcs that read nothing to the arc before them."""
    import pynini

    fst = pynini.arcmap(fst, map_type="rmweight").connect()
    zero = pynini.Weight.zero(fst.weight_type())
    weighted = fst.properties(pynini.WEIGHTED, True) == pynini.WEIGHTED
    finals = {state for state in fst.states() if fst.final(state) != zero}
    reading: list[list[tuple[Label, String, int]]] = [[] for _ in fst.states()]
    epsilons: list[list[Arc]] = [[] for _ in fst.states()]
    for state in fst.states():
        for arc in fst.arcs(state):
            if weighted and arc.weight == zero:
                continue
            output = (write(arc.olabel),) if arc.olabel else ()
            if arc.ilabel:
                reading[state].append((read(arc.ilabel), output, arc.nextstate))
            else:
                epsilons[state].append((output, arc.nextstate))
    truncated = False

    @cache
    def closure(origin: int) -> list[Arc]:
        nonlocal truncated
        outputs: dict[int, set[String]] = {origin: {()}}
        paths: list[Arc] = [((), origin)]
        for written, state in paths:  # grows as it is read
            for output, successor in epsilons[state]:
                seen = outputs.setdefault(successor, set())
                if written + output in seen:
                    continue
                if len(seen) == _MAX_EPSILON_OUTPUTS:
                    truncated = True
                    continue
                seen.add(written + output)
                paths.append((written + output, successor))
        return [path for path in paths if reading[path[1]] or path[1] in finals]

    def leaving(state: int) -> Iterator[tuple[Label, String, int]]:
        for label, output, middle in reading[state]:
            yield from ((label, output + more, successor) for more, successor in closure(middle))

    starts = closure(fst.start()) if fst.num_states() else []
    return build(starts, leaving, finals.__contains__), truncated
