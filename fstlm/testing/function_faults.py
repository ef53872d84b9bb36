"""Faults of a function from a history to the next symbol's probabilities."""

import math
import random
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from fstlm import EOS, Error
from fstlm.testing.histories import CheckSettings, histories
from fstlm.testing.shrinking import Case, Fault, shrink


class FunctionFaults:
    """Each public method describes a fault, or returns None."""

    def __init__(
        self,
        fn: Callable[[Any], Any],
        symbols: list[Any],
        memory: int | None,
        settings: CheckSettings,
    ) -> None:
        self._fn, self._memory, self._settings = fn, memory, settings
        self._simple, self._known = symbols[:4], {*symbols, EOS}

    def bad_sum(self) -> str | None:
        return self._smallest(self._bad_answer)

    def lookahead(self) -> str | None:
        return self._hidden_state() or self._false_memory()

    def _bad_answer(self, history: Case) -> str | None:
        answer = self._ask(self._visible(history))
        start = f"after the history {history!r}"
        for symbol, probability in answer.items():
            if symbol not in self._known:
                return f"{start}, {symbol!r} has a probability but is neither in symbols nor EOS"
            if not probability >= 0:
                return f"{start}, {symbol!r} has the probability {probability:.6g}"
        total = sum(answer.values())
        if abs(total - 1) > self._settings.tolerance:
            return f"{start}, the probabilities sum to {total:.10g}"
        return None

    def _hidden_state(self) -> str | None:
        """Finds answers that change, since a search asks in no fixed order and may ask twice."""
        first: dict[Case, dict[Any, float]] = {}

        def remembered(history: Case) -> dict[Any, float]:
            if history not in first:
                first[history] = self._ask(history)
            return first[history]

        for history in self._histories(remembered):
            remembered(self._visible(history))
        order = list(first)
        changes: dict[Case, str] = {}
        for history in order[::-1] + random.Random(self._settings.seed).sample(order, len(order)):
            if difference := self._difference(first[history], self._ask(history)):
                changes.setdefault(history, difference)
        if not changes:
            return None
        history = min(filter(changes.__contains__, order), key=len)
        return (
            f"the function has hidden state: asked twice about the history {history!r}, it gives "
            f"{changes[history]}"
        )

    def _false_memory(self) -> str | None:
        def fault(history: Case) -> str | None:
            visible = self._visible(history)
            if visible == history:
                return None
            try:
                whole = self._ask(history)
            except (LookupError, ValueError):  # a table of short histories respects `memory`
                return None
            difference = self._difference(whole, self._ask(visible))
            return difference and (
                f"memory={self._memory} is too small: after {history!r} and after {visible!r} "
                f"the function gives {difference}"
            )

        return None if self._memory is None else self._smallest(fault)

    def _smallest(self, fault: Fault) -> str | None:
        for history in self._histories(self._ask):
            if found := fault(history):
                # A function need not answer for a history that it cannot write.
                return shrink(
                    history, found, lambda x: fault(x) if self._reachable(x) else None, self._simple
                )
        return None

    def _histories(self, ask: Callable[[Case], dict[Any, float]]) -> Iterator[Case]:
        # Equal weights, since a fault is as likely after a rare symbol as after a common one.
        return histories(
            lambda history: {x: 1.0 for x, p in ask(self._visible(history)).items() if p > 0},
            self._settings,
        )

    def _reachable(self, history: Case) -> bool:
        return all(
            self._ask(self._visible(history[:index])).get(symbol, 0) > 0
            for index, symbol in enumerate(history)
        )

    def _visible(self, history: Case) -> Case:
        return history if self._memory is None else history[max(len(history) - self._memory, 0) :]

    def _ask(self, history: Case) -> dict[Any, float]:
        answer = self._fn(history)
        try:
            if isinstance(answer, Mapping):
                return {symbol: float(probability) for symbol, probability in answer.items()}
        except (TypeError, ValueError):
            pass
        raise Error(
            f"after the history {history!r} the function returned {answer!r:.60}; return a dict "
            "from symbols to probabilities, or pass tokens= for a function that returns rows"
        )

    def _difference(self, first: dict[Any, float], second: dict[Any, float]) -> str | None:
        for symbol in first | second:
            p, q = first.get(symbol, 0.0), second.get(symbol, 0.0)
            if not math.isclose(p, q, rel_tol=self._settings.tolerance):
                return f"{symbol!r} the probabilities {p:.6g} and {q:.6g}"
        return None
