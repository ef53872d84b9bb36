"""Faults of a function from a whole sequence of tokens to a row of scores for each position."""

import random
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fstlm import Error
from fstlm.testing.histories import CheckSettings
from fstlm.testing.shrinking import Case, smallest_fault


class NetworkFaults:
    """Each public method describes a fault, or returns None."""

    def __init__(
        self, network: Callable[[Any], Any], tokens: list[Any], settings: CheckSettings
    ) -> None:
        self._network, self._tokens, self._settings = network, tokens, settings

    def bad_sum(self) -> str | None:
        return smallest_fault(self._sequences(), self._bad_sum, self._tokens[:2])

    def lookahead(self) -> str | None:
        return smallest_fault(self._sequences(), self._lookahead, self._tokens[:2])

    def _bad_sum(self, case: Case) -> str | None:
        if not case:
            return None
        with np.errstate(over="ignore"):
            totals = np.exp(self._rows(case)).sum(axis=1)
        for index, total in enumerate(totals):
            if not abs(total - 1) <= self._settings.tolerance:
                return (
                    f"for the tokens {list(case)}, the probabilities of row {index} sum to "
                    f"{total:.10g}; rows are read as natural logarithms"
                )
        return None

    def _lookahead(self, case: Case) -> str | None:
        """Compares a sequence with its prefixes.

        That is enough: if two sequences disagree on a shared prefix, one of them disagrees with
        that prefix alone.
        """
        if len(case) < 2:
            return None
        whole = self._rows(case)
        if np.isnan(whole).any():
            return f"the scores for the tokens {list(case)} include NaN"
        for cut in sorted({1, len(case) // 2, len(case) - 1}):
            if difference := self._difference(self._rows(case[:cut]), whole):
                if again := self._difference(whole, self._rows(case)):
                    return (
                        f"two calls on the tokens {list(case)} differ: {again}; turn off dropout, "
                        "and keep no state between calls"
                    )
                return (
                    f"the function sees the future: for the tokens {list(case[:cut])} and "
                    f"{list(case)}, {difference}"
                )
        return None

    def _sequences(self) -> Iterator[Case]:
        generator = random.Random(self._settings.seed)
        longest, trials = self._settings.max_length, self._settings.trials
        for trial in range(1, trials + 1):
            # Some leaks need a token to recur, which a large vocabulary makes rare.
            tokens = self._tokens if trial % 2 else generator.choices(self._tokens, k=3)
            yield tuple(generator.choices(tokens, k=2 + (longest - 2) * trial // trials))

    def _rows(self, case: Case) -> NDArray[np.float64]:
        answer = self._network(list(case))
        if hasattr(answer, "detach"):  # a tensor, perhaps with gradients or on another device
            answer = answer.detach().cpu().double().numpy()
        try:
            rows = np.array(answer, dtype=np.float64)  # a copy, in case a buffer is reused
        except (TypeError, ValueError):
            raise Error(
                f"the function returned {answer!r:.60}; return an array with a row for each "
                "token, or pass symbols for a function that returns a dict"
            ) from None
        if rows.ndim != 2 or len(rows) != len(case) or not rows.size:
            raise Error(
                f"for {len(case)} tokens the function returned the shape {rows.shape}; return "
                f"({len(case)}, scores), a row for each token and no batch dimension"
            )
        return rows

    def _difference(self, first: NDArray[np.float64], second: NDArray[np.float64]) -> str | None:
        if first.shape[1] != second.shape[1]:
            return f"rows have {first.shape[1]} and {second.shape[1]} scores"
        tolerance = self._settings.tolerance
        close = np.isclose(first, second[: len(first)], rtol=tolerance, atol=tolerance)
        if close.all():
            return None
        row, column = np.argwhere(~close)[0]
        return (
            f"row {row} has {first[row, column]:.6g} and {second[row, column]:.6g} "
            f"in column {column}"
        )
