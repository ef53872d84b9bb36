"""A log probability with a report of its quality."""

from typing import TYPE_CHECKING

from fstlm.inference.averaging import Quality, Runs
from fstlm.strings import END, EOS, as_symbol

if TYPE_CHECKING:
    import pandas as pd


class Estimate:
    """The result of `LanguageModel.estimate`.

    Attributes:
        logprob: A natural logarithm. With several seeds, that of the mean probability.
        stderr: The standard error of `logprob` over the seeds: 0 if the sum is exact, and NaN if
            it is not and there was one run.
        dropped: The share of the probability that the search dropped along the output. With a
            seed, the hypotheses that stayed make up for it.
        merged: The share that it scored, from some point on, as a hypothesis that ends alike.
    """

    def __init__(self, runs: Runs, start: int, end: bool) -> None:
        self._runs, self._start, self._end = runs, start, end
        self.logprob, self.stderr, self.dropped, self.merged = runs.between(
            start, runs.target.length, END if end else None
        )

    def __repr__(self) -> str:
        fields = (f"{name}={getattr(self, name):.6g}" for name in Quality._fields)
        return f"Estimate({', '.join(fields)})"

    def by_symbol(self) -> "pd.DataFrame":
        """The same four, after a column `symbol`, for each symbol given those before it."""
        import pandas as pd

        runs, target = self._runs, self._runs.target
        rows: list[tuple[object, ...]] = [
            (as_symbol(target.symbols[position]), *runs.between(position, position + 1))
            for position in range(self._start, target.length)
        ]
        if self._end:
            rows.append((EOS, *runs.between(target.length, target.length, END)))
        table = pd.DataFrame(rows, columns=["symbol", *Quality._fields], dtype=object)
        return table.astype(dict.fromkeys(Quality._fields, float))
