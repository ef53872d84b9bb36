"""The public class `Precover`: the inputs whose output starts with a target."""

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


class _Model(Protocol):
    def _precover_logprob(self, transducer: Core, target: Output) -> float: ...


class Precover:
    """The set of inputs whose output starts with a target. `Transducer.precover` returns one.

    It has two parts. The *quotient* holds the shortest prefixes whose every continuation over the
    transducer's alphabet is in the set. The *remainder* holds the members that have no such prefix.

    Its automaton is built when first needed, and raises `LimitError` beyond 100,000 states or
    2,000,000 arcs.

    Attributes:
        target: The output prefix, as bytes or as a tuple of named symbols.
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
        """The quotient, as a minimal deterministic Pynini acceptor."""
        return self._export(self._parts.quotient)

    @property
    def remainder(self) -> Any:
        """The remainder, as a minimal deterministic Pynini acceptor."""
        return self._export(self._parts.remainder)

    def _export(self, part: Machine) -> Any:
        table = self._transducer.tables.input
        return export_fst(Graph.of(minimize(part)), Tables(table, table)).arcsort()

    def __contains__(self, text: Text) -> bool:
        """Tells whether the output for a text starts with the target: `text in cover`."""
        path = self._transducer.accepting_path(self._transducer.as_input(text))
        return path is not None and tuple(path.output[: len(self.target)]) == tuple(self.target)

    def in_quotient(self, text: Text) -> bool:
        """Tells whether a text is one of the quotient's strings."""
        return run(self._parts.quotient, self._transducer.as_input(text)) is not None

    def in_remainder(self, text: Text) -> bool:
        """Tells whether a text is one of the remainder's strings."""
        return run(self._parts.remainder, self._transducer.as_input(text)) is not None

    def quotient_is_finite(self) -> bool:
        """Tells whether the quotient has finitely many strings."""
        return is_finite(self._parts.quotient)

    def remainder_is_finite(self) -> bool:
        """Tells whether the remainder has finitely many strings."""
        return is_finite(self._parts.remainder)

    def quotient_strings(self) -> Iterator[Output]:
        """Iterates over the quotient's strings, shortest first and then in sorted order.

        The iterator never ends if the quotient is infinite.
        """
        return (pack(string, self._unit) for string in shortest_first(self._parts.quotient))

    def remainder_strings(self) -> Iterator[Output]:
        """Iterates over the remainder's strings, in the same way as `quotient_strings`."""
        return (pack(string, self._unit) for string in shortest_first(self._parts.remainder))

    def extensions(self) -> "dict[bytes | str, Precover]":
        """Returns the precovers of the target followed by one more symbol.

        The dict has a key for each symbol that can follow the target. All are computed in one pass.
        """
        f = self._transducer
        target: String = tuple(self.target)
        coverage = Coverage(f.universality, target, extended=True)
        return {
            as_symbol(tag): Precover(f, pack((*target, tag), f.output_unit), coverage)
            for tag in sorted(tag for tag in coverage.tags if tag is not None)
        }

    def logprob(self, lm: _Model) -> float:
        """Returns the log probability that the model `lm` writes a member of the precover.

        It is exact for a finite-state model. For any other it comes from a search, which needs the
        quotient to hold most of the mass, and warns otherwise. The transducer may be partial. Under
        a Hugging Face model, the result then disregards what a NUL after the quotient would do.
        """
        if not hasattr(lm, "_precover_logprob"):
            raise Error(f"expected a fstlm.LanguageModel, not the {type(lm).__name__} given")
        # Models are in a higher layer, so they are called through a protocol and not imported.
        return lm._precover_logprob(self._transducer, self.target)  # noqa: SLF001

    def draw(self) -> "graphviz.Digraph":
        """Returns a drawing of one automaton for both parts, as a `graphviz.Digraph`.

        The quotient's strings end in green states, and the remainder's in orange ones. It needs
        Pynini, and is otherwise like `Transducer.draw`.
        """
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
