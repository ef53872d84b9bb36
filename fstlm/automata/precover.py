"""The inputs whose output starts with a target."""

from collections.abc import Iterator
from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol

from fstlm.automata import drawing
from fstlm.automata.acceptors import is_finite, shortest_first
from fstlm.automata.core import Core
from fstlm.automata.coverage import NO, YES, Coverage
from fstlm.automata.graph import Graph, GraphArc
from fstlm.automata.machine import Machine
from fstlm.automata.openfst import Tables, export_fst, minimize
from fstlm.automata.paths import run
from fstlm.errors import Error
from fstlm.strings import Output, String, Text, as_symbol, pack, quote

if TYPE_CHECKING:
    import graphviz


class _Parts(NamedTuple):
    quotient: Machine
    remainder: Machine


class _Summing(Protocol):
    def _precover_logprob(self, transducer: Core, target: Output) -> float: ...


class Precover:
    """Every input whose output starts with `target`. Get one from `Transducer.precover`.

    It splits into the *quotient*, the shortest prefixes whose every continuation over the
    transducer's alphabet is in it, and the *remainder*, the members with no such prefix.
    """

    def __init__(self, transducer: Core, target: Output, shared: Coverage | None = None) -> None:
        self.target = target
        self._transducer, self._unit = transducer, transducer.input_unit
        # A shared automaton is that of the target without its last symbol, which is then a tag.
        self._shared, self._tag = shared, target[-1] if shared else None

    @cached_property
    def _coverage(self) -> Coverage:
        return self._shared or Coverage(self._transducer.universality, tuple(self.target))

    def __repr__(self) -> str:
        return f"<Precover of {quote(self.target, self._transducer.output_unit)}>"

    @cached_property
    def _parts(self) -> _Parts:
        quotient, remainder = self._coverage.split(self._tag)
        return _Parts(
            self._coverage.acceptor(self._tag, quotient, quotient),
            self._coverage.acceptor(self._tag, remainder, quotient),
        )

    @property
    def quotient(self) -> Any:
        """A minimal deterministic Pynini acceptor."""
        return self._export(self._parts.quotient)

    @property
    def remainder(self) -> Any:
        """A minimal deterministic Pynini acceptor."""
        return self._export(self._parts.remainder)

    def _export(self, part: Machine) -> Any:
        table = self._transducer.tables.input
        return export_fst(Graph.of(minimize(part)), Tables(table, table)).arcsort()

    def __contains__(self, text: Text) -> bool:
        path = self._transducer.accepting_path(self._transducer.as_input(text))
        return path is not None and tuple(path.output[: len(self.target)]) == tuple(self.target)

    def in_quotient(self, text: Text) -> bool:
        return run(self._parts.quotient, self._transducer.as_input(text)) is not None

    def in_remainder(self, text: Text) -> bool:
        return run(self._parts.remainder, self._transducer.as_input(text)) is not None

    def quotient_is_finite(self) -> bool:
        return is_finite(self._parts.quotient)

    def remainder_is_finite(self) -> bool:
        return is_finite(self._parts.remainder)

    def quotient_strings(self) -> Iterator[Output]:
        """Shortest first, and then in order; without end if the quotient is infinite."""
        return (pack(string, self._unit) for string in shortest_first(self._parts.quotient))

    def remainder_strings(self) -> Iterator[Output]:
        """Shortest first, and then in order; without end if the remainder is infinite."""
        return (pack(string, self._unit) for string in shortest_first(self._parts.remainder))

    def extensions(self) -> "dict[bytes | str, Precover]":
        """The precover of the target and one more symbol, for each that can follow, in one pass."""
        f = self._transducer
        target: String = tuple(self.target)
        coverage = Coverage(f.universality, target, extended=True)
        return {
            as_symbol(tag): Precover(f, pack((*target, tag), f.output_unit), coverage)
            for tag in sorted(tag for tag in coverage.tags if tag is not None)
        }

    def logprob(self, lm: _Summing) -> float:
        """The log probability that `lm` writes a member. The transducer may be partial."""
        if not hasattr(lm, "_precover_logprob"):
            raise Error(f"expected a fstlm.LanguageModel, not the {type(lm).__name__} given")
        # Models lie in a higher layer, so this is a protocol and no import.
        return lm._precover_logprob(self._transducer, self.target)  # noqa: SLF001

    def draw(self) -> "graphviz.Digraph":
        """One automaton for both parts: the quotient ends in green, and the remainder in orange."""
        marked = minimize(self._coverage.marked(self._tag))
        ends = {q: x for q, row in enumerate(marked.arcs) for x in (YES, NO) if x in row}
        states = [q for q in range(len(marked.arcs)) if not marked.is_final(q)]
        numbers = {state: number for number, state in enumerate(states)}
        arcs: list[list[GraphArc]] = [
            [(x, output, numbers[to], 0) for x, output, to, _ in marked.leaving(q) if to in numbers]
            for q in states
        ]
        colours = {numbers[q]: "palegreen" if x == YES else "orange" for q, x in ends.items()}
        return drawing.draw(Graph(0 if states else None, arcs, dict.fromkeys(colours, 0)), colours)

    def _repr_svg_(self) -> str | None:
        return drawing.inline(self.draw)
