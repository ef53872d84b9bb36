"""Faults of a `LanguageModel`, found by comparing the results of separate searches."""

import math
from typing import Any

from fstlm import EOS, Error, LanguageModel, LimitError
from fstlm.model import pipeline_of
from fstlm.strings import Output, quote
from fstlm.testing.histories import CheckSettings, histories
from fstlm.testing.shrinking import Case, Fault, smallest_fault

_SEARCHED = 8  # next symbols with a search of their own; all 256 would take minutes on a network


class ModelFaults:
    """Each public method describes a fault, or returns None."""

    def __init__(self, lm: LanguageModel, settings: CheckSettings) -> None:
        self._lm, self._settings, self._unit = lm, settings, pipeline_of(lm).unit

    def bad_sum(self) -> str | None:
        return self._smallest(self._bad_sum)

    def lookahead(self) -> str | None:
        return self._smallest(self._lookahead)

    def _bad_sum(self, case: Case) -> str | None:
        lm, output = self._lm, self._output(case)
        before = lm.prefix_logprob(output) if case else 0.0
        if before == -math.inf:
            return None
        following = lm.next_logprobs(output)
        # An approximate search renormalises `following`, so its own sum would prove little.
        terms = dict(following)
        terms[EOS] = lm.logprob(output) - before
        for symbol, _ in following.top(_SEARCHED):
            if symbol is not EOS:
                terms[symbol] = lm.prefix_logprob(self._output((*case, symbol))) - before
        for what, logprobs in (("the probabilities", terms), ("next_logprobs", following)):
            total = math.fsum(map(math.exp, logprobs.values()))
            if not abs(total - 1) <= self._settings.tolerance:
                return f"after the output {self._quote(case)}, {what} sum to {total:.10g}"
        return None

    def _lookahead(self, case: Case) -> str | None:
        if len(case) < 2:
            return None
        whole = self._uncached_logprobs(case)
        for cut in sorted({1, len(case) // 2, len(case) - 1}):
            for index, alone in enumerate(self._uncached_logprobs(case[:cut])):
                if not math.isclose(
                    alone, whole[index], rel_tol=0, abs_tol=self._settings.tolerance
                ):
                    return (
                        f"symbol {index} has the log probability {alone:.6g} in "
                        f"{self._quote(case[:cut])}, but {whole[index]:.6g} in {self._quote(case)}"
                    )
        return None

    def _uncached_logprobs(self, case: Case) -> list[float]:
        # With the source's cache, the second search would only repeat the numbers of the first.
        pipeline_of(self._lm).source.forget()
        return list(self._lm.symbol_logprobs(self._output(case)))

    def _smallest(self, fault: Fault) -> str | None:
        def weights(case: Case) -> dict[Any, float]:
            following = self._lm.next_logprobs(self._output(case))
            return {symbol: math.exp(logprob) for symbol, logprob in following.items()}

        try:
            return smallest_fault(histories(weights, self._settings), fault)
        except LimitError:
            raise
        except Error as error:  # the model's own refusal of what its source answered
            return str(error)

    def _output(self, case: Case) -> Output:
        return b"".join(case) if self._unit == "byte" else case

    def _quote(self, case: Case) -> str:
        return quote(self._output(case), self._unit)
