"""Inputs on which a transducer and a Python function are likely to differ, if any are.

Random text almost never spells a pattern of several letters. So inputs are put together from
pieces that mean something to one side: the machine's paths, and the function's string constants.
"""

import codecs
import inspect
import random
import re
from collections import deque
from collections.abc import Iterable, Iterator, Mapping
from itertools import islice
from types import CodeType

from fstlm import Transducer
from fstlm.automata.machine import Machine, identity
from fstlm.automata.paths import run
from fstlm.automata.transducer import core_of
from fstlm.strings import String, readable_first
from fstlm.testing.shrinking import Case

_COMMON = "ab A0.\n"
# Each length of UTF-8, and what Python counts as a capital, a space or a digit beyond ASCII.
_UNICODE = "éÉßİΣя\u00a0\u0301’\u2003٣中😀"
_MAX_CONSTANTS = 1_000


class Inputs:
    """Strings over a transducer's alphabet, as tuples of characters or of named symbols."""

    def __init__(self, f: Transducer) -> None:
        self._machine, self._domain = core_of(f).machine, identity(core_of(f).symbols)
        self.named = core_of(f).input_unit == "token"
        # The domain's own arcs give the symbols of an alphabet that the machine forgot.
        symbols = self._valid(self._paths(self._domain, every_label=True))
        extra = [] if self.named else self._valid((x,) for x in _COMMON + _UNICODE)
        self._symbols = list(dict.fromkeys(extra + symbols))
        self._common = self._symbols[: len(_COMMON)]
        self.simple = [symbol[0] for symbol in self._common if len(symbol) == 1]

    def allows(self, case: Case) -> bool:
        """Whether a string is over the alphabet."""
        labels = case if self.named else "".join(case).encode("utf-8", "surrogateescape")
        return run(self._domain, labels) is not None

    def cases(
        self, function: object, examples: list[Case], trials: int, generator: random.Random
    ) -> Iterator[Case]:
        """Each piece alone, then `trials` random mixtures."""
        paths = []  # a step function's may have no end
        if isinstance(self._machine, Machine):
            paths = self._valid(self._paths(self._machine, every_label=False))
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

    def _valid(self, cases: Iterable[Case]) -> list[Case]:
        # What happens at NUL is this library's convention, and no part of the user's rule.
        return [x for x in dict.fromkeys(cases) if x and "\0" not in x and self.allows(x)]

    def _paths(self, machine: Machine, *, every_label: bool) -> Iterator[Case]:
        """For each arc, a shortest input that takes it, and the same continued to a final state.

        Unless `every_label`, one arc stands for all that leave a state and do the same thing.
        """
        endings = _endings(machine)
        queue: deque[tuple[String, int]] = deque(((), state) for _, state, _ in machine.starts)
        seen: set[tuple[int, object]] = {(state, None) for _, state in queue}
        while queue:
            read, state = queue.popleft()
            effects = set()
            for label, output, successor, _ in sorted(
                machine.leaving(state), key=lambda arc: readable_first(arc[0])
            ):
                longer = (*read, label)
                pending = b"" if self.named else _unfinished(longer)
                if label == 0 or pending is None:
                    continue
                # Inside a character, its first byte and length so far decide what can follow.
                node = successor, (pending[0] >> 4, len(pending)) if pending else None
                if node not in seen:
                    seen.add(node)
                    queue.append((longer, successor))
                effect = node, tuple(None if written == label else written for written in output)
                if every_label or effect not in effects:
                    effects.add(effect)
                    for labels in (longer, longer + endings[successor]):
                        yield labels if self.named else _characters(labels)


def _endings(machine: Machine) -> dict[int, String]:
    """A shortest input from each state to a final one."""
    entering: list[list[tuple[String, int]]] = [[] for _ in machine.arcs]
    for state, row in enumerate(machine.arcs):
        firsts: dict[int, String] = {}
        for label in sorted(row, key=readable_first):
            for _, successor, _ in row[label]:
                firsts.setdefault(successor, (label,))
        for successor, read in firsts.items():
            entering[successor].append((read, state))
    endings: dict[int, String] = dict.fromkeys(sorted(machine.finals), ())
    queue = deque(endings)
    while queue:
        successor = queue.popleft()
        for read, state in entering[successor]:
            if state not in endings:
                endings[state] = read + endings[successor]
                queue.append(state)
    return endings


def _unfinished(labels: String) -> bytes | None:
    """The bytes of a last, incomplete character; None if the rest is not UTF-8."""
    data = bytes(map(int, labels))
    try:
        return data[codecs.utf_8_decode(data, "strict", False)[1] :]
    except UnicodeDecodeError:
        return None


def _characters(labels: String) -> Case:
    return tuple(bytes(map(int, labels)).decode(errors="ignore"))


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
