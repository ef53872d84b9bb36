"""The transducers that `cheapest` and `make_total` return.

Each keeps the transducer that it was made from. Its machine is built whole if that is quick, since
a whole machine can be checked in advance and has finitely many frontiers. Otherwise it is lazy.
"""

from collections.abc import Container
from contextlib import suppress
from functools import cached_property

from fstlm.automata.budget import MAX_WORK, NEEDLESS, QUICK_WORK
from fstlm.automata.cheapest import Cheapest
from fstlm.automata.completion import MARK, Segmenter, on_pieces
from fstlm.automata.core import Alphabet, Core
from fstlm.automata.disambiguation import disambiguate
from fstlm.automata.functionality import Ambiguity
from fstlm.automata.lazy import AnyMachine, Composed, compose
from fstlm.automata.machine import MAX_STATES, Machine, identity, unweighted
from fstlm.automata.paths import Path, cheapest_paths
from fstlm.errors import Error, LimitError
from fstlm.strings import Output, String

_SMALL = 2_000  # states and bundles; up to this size, building the whole machine is tried
_CHECKED = 100_000  # up to this size, a relation is tested for being a function already
_FEW_STATES = 1_000


class _Derived(Core):
    def __init__(self, base: Core) -> None:
        super().__init__(None, base.input_unit, base.output_unit, base.alphabet)
        self.base, self.tables, self.splits_words = base, base.tables, base.splits_words
        self.max_states = MAX_STATES if base.is_finite else base.max_states
        self.way_out = f"; {NEEDLESS}" if base.is_finite else base.way_out

    @property
    def is_finite(self) -> bool:
        return self.base.is_finite

    def __repr__(self) -> str:
        return f"<Transducer from {self.input_unit}s to {self.output_unit}s, states made on demand>"


class CheapestCore(_Derived):
    """The result of `cheapest`."""

    def __init__(self, base: Core) -> None:
        base.require_cheapest()
        super().__init__(base)
        self.is_function = True

    @cached_property
    def machine(self) -> AnyMachine:
        relation = self.base.machine
        if isinstance(relation, Machine) and relation.size <= _SMALL:
            with suppress(LimitError):
                return disambiguate(relation, QUICK_WORK // 2)
        # Choosing counts the length of pending output, so the frontiers may be infinite.
        if isinstance(relation, Machine) and relation.size <= _CHECKED:
            with suppress(LimitError):
                if self.base.find_ambiguity(QUICK_WORK // 2) is None:
                    return unweighted(relation)
        return Cheapest(relation)

    @cached_property
    def whole(self) -> Machine:
        if isinstance(self.machine, Machine):
            return self.machine
        relation = self.base.whole
        with suppress(LimitError):
            if self.base.find_ambiguity(QUICK_WORK) is None:
                return unweighted(relation)
        try:
            return disambiguate(relation, MAX_WORK)
        except LimitError:
            raise LimitError(
                "the cheapest function is too large to make as a whole machine, or has none"
                f"{self.describe_drift()}; {NEEDLESS}"
            ) from None

    def describe_drift(self) -> str:
        return self._drift

    @cached_property
    def _drift(self) -> str:
        lazy = isinstance(self.machine, Cheapest) and self.alphabet is not None
        drift = Cheapest(self.base.machine).find_drift(self.letters - {0}) if lazy else None
        return "" if drift is None else f": {drift.describe(self.input_unit)}"

    @property
    def domain(self) -> Core:
        return self.base.domain

    def over(self, alphabet: Alphabet) -> Core:
        return CheapestCore(self.base.over(alphabet))

    def accepting_path(self, labels: Output, marks: Container[int] = ()) -> Path | None:
        return next(iter(cheapest_paths(self.base.machine_for(labels), labels, 1, marks)), None)

    def machine_for(self, labels: Output, most: int = 0) -> AnyMachine:
        return Cheapest(self.base.machine_for(labels))


class TotalCore(_Derived):
    """The result of `make_total`. If `marker` is None, the text between pieces is copied."""

    def __init__(self, base: Core, marker: String | None, whole_words: bool) -> None:
        super().__init__(base)
        self.marker, self.whole_words = marker, whole_words
        self.is_function = base.is_function
        self.proven = base.is_function and self.takes_any_bytes

    @cached_property
    def machine(self) -> AnyMachine:
        inner = self.base.machine
        if isinstance(inner, Cheapest):  # where the pieces are does not depend on what they cost
            return Cheapest(self._total(inner.relation))
        total = self._total(unweighted(inner) if isinstance(inner, Machine) else inner)
        if isinstance(inner, Machine) and inner.size <= _SMALL and not self.whole_words:
            with suppress(LimitError):
                return total.expand(self.letters, _FEW_STATES)
        return total

    def _total(self, inner: AnyMachine) -> AnyMachine:
        letters = frozenset(self.letters)
        nul: String = (0,) if 0 in letters and self.output_unit == "byte" else ()
        marker = (MARK,) if self.marker else self.marker
        segmenter = Segmenter(inner, letters, marker, nul, whole_words=self.whole_words)
        copied = letters if self.marker is None else frozenset(nul)
        total = Composed(segmenter, on_pieces(inner, copied, self.marker or ()))
        is_spelled = any(len(symbol) > 1 for symbol in self.symbols)
        return compose(identity(self.symbols), total) if is_spelled else total

    @cached_property
    def whole(self) -> Machine:
        if isinstance(self.machine, Cheapest):
            return self._expand(self._total(self.base.whole))
        return self._expand(self.machine)

    def describe_drift(self) -> str:
        return self.base.describe_drift()

    def find_ambiguity(self, work: int = MAX_WORK) -> Ambiguity | None:
        return self.base.find_ambiguity(work)  # the two agree on any input that `base` accepts

    @cached_property
    def domain(self) -> Core:
        unit = self.input_unit
        return Core(identity(self.symbols), unit, unit, self.alphabet, is_function=True)

    def over(self, alphabet: Alphabet) -> Core:
        return TotalCore(self.base.over(alphabet), self.marker, self.whole_words)

    def accepting_path(self, labels: Output, marks: Container[int] = ()) -> Path | None:
        if isinstance(self.machine, Cheapest):
            return next(iter(cheapest_paths(self.machine.relation, labels, 1, marks)), None)
        return super().accepting_path(labels, marks)


def cheapest(core: Core) -> Core:
    return core if isinstance(core, CheapestCore) else CheapestCore(core)


def make_total(core: Core, marker: String | None, whole_words: bool) -> Core:
    if whole_words and core.input_unit != "byte":
        raise Error(f"{core} reads named symbols, which form no words; leave out whole_words")
    core.check_function()
    with suppress(LimitError):
        if core.find_rejected(QUICK_WORK) is None:
            return core
    return TotalCore(core, marker, whole_words)
