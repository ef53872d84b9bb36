"""A source given as a Python function."""

import math
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, TypeAlias

import numpy as np

from fstlm.errors import Error
from fstlm.pickling import ByValue
from fstlm.sources.source import Context, Distribution, Source
from fstlm.sources.vocabulary import Vocabulary
from fstlm.strings import EOS, Unit, encode

NextSymbols: TypeAlias = Callable[[tuple[str, ...]], Mapping[Any, float]]

_TOLERANCE = 1e-4  # admits a float32 softmax over a large vocabulary
CACHED_HISTORIES = 512


class FunctionSource(Source):
    floored = False

    def __init__(
        self, function: NextSymbols, symbols: Iterable[str], memory: int | None, unit: Unit
    ) -> None:
        if not callable(function):
            raise Error(f"fn must be a function of the history, not {function!r:.60}")
        names = _names(symbols)
        vocabulary = Vocabulary(names, [encode(name) for name in names], unit)
        super().__init__(getattr(function, "__name__", "function"), vocabulary, memory, memory or 0)
        self.finite_state = memory is not None
        self._function = function
        self._tokens: dict[object, int] = {name: i for i, name in enumerate(vocabulary.names)}
        self._tokens[EOS] = vocabulary.eos
        self._histories: dict[Context, tuple[str, ...]] = {}

    def __getstate__(self) -> dict[str, Any]:
        return super().__getstate__() | {"_function": ByValue(self._function), "_histories": {}}

    def _evaluate(self, contexts: list[Context]) -> Iterator[tuple[Context, Distribution]]:
        for context in contexts:
            history = self._history(context)
            yield context, self._distribution(self._function(history), history)

    def _history(self, context: Context) -> tuple[str, ...]:
        """Extends a recent ancestor's history, since climbing to the root is slow on long texts."""
        names = []
        node = context
        while node.parent and node not in self._histories:
            names.append(self.vocabulary.names[node.token])
            node = node.parent
        history = self._histories.get(node, ()) + tuple(reversed(names))
        self._histories[context] = history
        if len(self._histories) > CACHED_HISTORIES:
            del self._histories[next(iter(self._histories))]
        return history

    def _distribution(self, answer: object, history: tuple[str, ...]) -> Distribution:
        def refuse(problem: str) -> Error:
            shown = repr(history) if len(history) <= 8 else f"(..., {repr(history[-8:])[1:]}"
            return Error(f"after the history {shown}, fn {problem}")

        if not isinstance(answer, Mapping):
            raise refuse(f"returned {answer!r:.60}; return a dict from symbols to probabilities")
        probabilities = np.zeros(len(self._tokens))
        total = 0.0
        for symbol, given in answer.items():
            if symbol not in self._tokens:
                raise refuse(f"returned {symbol!r:.60}, which is neither in symbols nor fstlm.EOS")
            try:
                probability = float(given)
            except (TypeError, ValueError):
                probability = math.nan
            if not 0 <= probability <= 1 + _TOLERANCE:
                raise refuse(f"gave {symbol!r} the probability {given!r:.60}, not one from 0 to 1")
            probabilities[self._tokens[symbol]] = probability
            total += probability
        if abs(total - 1) > _TOLERANCE:
            raise refuse(f"gave probabilities that sum to {total:.6g}; they must sum to 1")
        return probabilities / total


def _names(symbols: Iterable[str]) -> list[str]:
    if not isinstance(symbols, Iterable):
        raise Error(f"symbols must be a list of strings, not {symbols!r:.60}")
    given: list[object] = list(symbols)
    names = []
    for symbol in given:
        if isinstance(symbol, str):
            names.append(symbol)
        elif symbol is not EOS:
            raise Error(f"symbols must be strings, but one is {symbol!r:.60}")
    for name, count in Counter(names).items():
        if count > 1:
            raise Error(f"symbols lists {name!r} {count} times; list each once")
    return names
