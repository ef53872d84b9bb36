"""How often the first text of a pair is the likelier."""

import math
from collections import Counter
from collections.abc import Hashable, Sequence
from typing import Any

COLUMNS = "group_by", "group", "pairs", "wins", "ties", "share", "share_low", "share_high"
# Texts with the same output still differ by rounding, which depends on what else is in a batch.
_TIE = 1e-4  # nats


class Wins:
    """Counts wins for the whole table, and for each value of each column in `group_by`."""

    def __init__(self, group_by: Sequence[Hashable]) -> None:
        self._names = group_by
        self._overall = Counter[str]()
        self._groups: list[dict[str, Counter[str]]] = [{} for _ in group_by]

    def add(self, groups: Sequence[str], first: float | None, second: float | None) -> None:
        """Counts one pair of log probabilities, unless either is missing."""
        if first is None or second is None:
            return
        is_tie = math.isclose(first, second, rel_tol=0, abs_tol=_TIE)
        own = (x.setdefault(key, Counter()) for x, key in zip(self._groups, groups, strict=True))
        for counts in (self._overall, *own):
            counts.update(pairs=1, wins=int(first > second and not is_tie), ties=int(is_tie))

    def rows(self) -> list[dict[str, Any]]:
        """Returns the counts and each share's 95% Wilson interval. A tie is not a win."""
        from scipy.stats import binomtest

        groups: list[tuple[Any, ...]] = [(None, None, self._overall)] if self._overall else []
        for name, values in zip(self._names, self._groups, strict=True):
            groups += [(name, *pair) for pair in values.items()]
        rows = []
        for name, value, counts in groups:
            pairs, wins = counts["pairs"], counts["wins"]
            interval = map(float, binomtest(wins, pairs).proportion_ci(method="wilson"))
            cells = name, value, pairs, wins, counts["ties"], wins / pairs, *interval
            rows.append(dict(zip(COLUMNS, cells, strict=True)))
        return rows
