"""Inputs on which a transducer and a Python function are likely to differ, if any are.

Random text almost never spells a pattern of several letters. So inputs are put together from
pieces that mean something to one side: the machine's paths, and the function's string constants.
"""

import inspect
import random
import re
import unicodedata
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cache
from itertools import chain, islice
from types import CodeType

from fstlm.automata.core import Core
from fstlm.automata.derived import CheapestCore, TotalCore
from fstlm.automata.machine import Machine, identity
from fstlm.automata.paths import run
from fstlm.strings import String, encode
from fstlm.testing.routes import Routes, as_drawn, on_text
from fstlm.testing.shrinking import Case

_COMMON = "ab A0.\n"
# Each length of UTF-8, and what Python counts as a capital, a space or a digit beyond ASCII.
_UNICODE = "éÉßİΣя\u00a0\u0301’\u2003٣中😀"
_SCRIPTS = range(0x80, 0x10000), range(0x1F000, 0x1FB00)  # the Basic Multilingual Plane, and emoji
_HIGH_BYTES = frozenset((byte,) for byte in range(0x80, 0x100))
_MAX_CONSTANTS = 1_000
_MAX_ARCS = 20_000  # of one machine; from more, this many are drawn


class DefaultInputs:
    """Strings over the transducers' alphabets, as tuples of characters or of named symbols."""

    def __init__(self, cores: Sequence[Core]) -> None:
        self._cores = cores
        self.named = cores[0].input_unit == "token"
        self._domain = identity(chain.from_iterable(core.symbols for core in cores))
        self._takes_all = any(core.takes_any_bytes for core in cores)
        # The domain's own arcs give the symbols of an alphabet that the machine forgot.
        routes = Routes(on_text(self._domain, cores[0]))
        symbols = self._valid(
            self._case((*routes.before(edge), label, *routes.after(edge)))
            for edge in routes.edges
            for label in edge.labels
        )
        extra = [] if self.named else self._valid((x,) for x in _COMMON + _UNICODE)
        self._symbols = list(dict.fromkeys(extra + symbols))
        self._common = self._symbols[: len(_COMMON)]
        self.simple = [symbol[0] for symbol in self._common if len(symbol) == 1]

    def allows(self, case: Case) -> bool:
        """Whether a string is over the alphabet."""
        if self._takes_all:
            return True
        return run(self._domain, case if self.named else encode("".join(case))) is not None

    def cases(
        self, function: object, examples: list[Case], trials: int, generator: random.Random
    ) -> Iterator[Case]:
        """Yields each piece, then `trials` random mixtures, then each character of `_SCRIPTS`."""
        paths = self._valid(
            case
            for core in self._cores
            for machine in self._machines(core)
            for case in self._paths(machine, generator)
        )
        paths.sort(key=len)
        constants = self._valid(
            tuple(text.split() if self.named else text)
            for text in islice(_constants(function, depth=4), _MAX_CONSTANTS)
        )
        yield from dict.fromkeys([(), *self._symbols, *examples, *paths, *constants])
        pools = [paths, constants, examples, self._common, self._common, self._symbols]
        pools = [pool for pool in pools if pool]
        for _ in range(trials if pools else 0):
            case: Case = ()
            for _ in range(generator.randint(2, 5)):
                piece = generator.choice(generator.choice(pools))
                if generator.random() < 0.2:
                    cut = generator.randint(0, len(piece))
                    piece = generator.choice([piece[:cut], piece[cut:], piece * 2, piece * 3])
                case += piece
            yield case
        if function is None and all(core.is_finite for core in self._cores):
            return  # the paths hold each character that has a rule of its own
        symbols = chain.from_iterable(core.symbols for core in self._cores)
        if not _HIGH_BYTES.isdisjoint(symbols):  # else `_symbols` has all its characters
            yield from filter(self.allows, zip(_characters()))

    def _valid(self, cases: Iterable[Case]) -> list[Case]:
        # What happens at NUL is this library's convention, and no part of the user's rule.
        return [x for x in dict.fromkeys(cases) if x and "\0" not in x and self.allows(x)]

    def _machines(self, core: Core) -> Iterator[Machine]:
        """Yields the whole machines in a core. Step functions are skipped: they may be infinite."""
        if isinstance(core, CheapestCore | TotalCore):
            yield from self._machines(core.base)
        elif core.parts:
            for part in core.parts:
                yield from self._machines(part) if part.input_unit == core.input_unit else ()
        elif core.drawn is not None or isinstance(core.machine, Machine):
            yield on_text(as_drawn(core), core)

    def _paths(self, machine: Machine, generator: random.Random) -> list[Case]:
        """Lists for each distinct arc a shortest input that takes it, and a completion of it."""
        routes = Routes(machine)
        edges = routes.edges
        cases = []
        for edge in edges if len(edges) <= _MAX_ARCS else generator.sample(edges, _MAX_ARCS):
            read = (*routes.before(edge), edge.labels[0])
            cases += [self._case(read), self._case(read + routes.after(edge))]
        return cases

    def _case(self, labels: String) -> Case:
        return labels if self.named else tuple(bytes(map(int, labels)).decode(errors="ignore"))


@cache
def _characters() -> str:
    """Returns the characters of `_SCRIPTS`, except unassigned, private and surrogate ones."""
    characters = map(chr, chain(*_SCRIPTS))
    return "".join(x for x in characters if unicodedata.category(x) not in ("Cn", "Co", "Cs"))


def _constants(value: object, depth: int) -> Iterator[str]:
    """The strings in a function's code, and in the tables, patterns and functions that it names."""
    inner: Iterable[object] = ()
    if isinstance(value, str):
        yield value[:100]
        yield from re.findall(r"\w+", re.sub(r"\\.", " ", value[:1000]))  # a pattern's words
    elif isinstance(value, re.Pattern):
        inner = [value.pattern]
    elif isinstance(value, Mapping | list | tuple):
        inner = value
    elif isinstance(value, set | frozenset):
        inner = sorted(item for item in value if isinstance(item, str))
    elif isinstance(value, CodeType):
        inner = value.co_consts
    elif inspect.isfunction(value):
        names = inspect.getclosurevars(value)
        inner = [value.__code__, *names.nonlocals.values()]
        inner += [names.globals[name] for name in sorted(names.globals)]
    for item in islice(inner, _MAX_CONSTANTS if depth else 0):
        yield from _constants(item, depth - 1)
