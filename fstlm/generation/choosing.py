"""Choosing the next symbol from a belief, which is refined only while the choice is in doubt."""

import math
import random
from collections.abc import Iterator
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray

from fstlm.errors import Error, is_number, whole_number
from fstlm.generation.belief import Belief, refine
from fstlm.strings import END, Label, String

Weights: TypeAlias = NDArray[np.float64]

TIE = 1 + 1e-9  # weights within this factor are equal but for rounding
_MAX_POWER = 20  # a higher power of the weights could overflow the bounds
_MAX_TRIALS = 50  # of rejection, after which the whole distribution is computed


@dataclass(frozen=True)
class Decoding:
    """Reshapes each next-symbol distribution: by the temperature, then top-k, then top-p."""

    temperature: float = 1.0
    top_k: int | None = None
    top_p: float = 1.0

    def __post_init__(self) -> None:
        if not is_number(self.temperature) or not 0 <= self.temperature < math.inf:
            raise Error(f"temperature={self.temperature!r:.60} must be a number, at least 0")
        if self.top_k is not None:
            whole_number("top_k", self.top_k, least=1)
        if not is_number(self.top_p) or not 0 < self.top_p <= 1:
            raise Error(f"top_p={self.top_p!r:.60} must be a number above 0, and at most 1")

    @property
    def plain(self) -> bool:
        return self == Decoding()

    def reshape(self, weights: Weights) -> Weights:
        """Applies the temperature, top-k and top-p. Symbols that tie are kept or cut together."""
        with np.errstate(over="ignore"):
            weights = (weights / weights.max()) ** (1 / np.float64(self.temperature))
        ordered = np.sort(weights)[::-1]
        if self.top_k is not None:
            ordered = ordered[ordered * TIE >= ordered[: self.top_k][-1]]
        if self.top_p < 1:
            sums = np.cumsum(ordered)
            ordered = ordered[: np.searchsorted(sums * TIE, self.top_p * sums[-1]) + 1]
        return np.where(weights * TIE >= ordered[-1], weights, 0.0)

    def keeps(self, weights: Weights, index: int, slack: float) -> bool | None:
        """Whether top-k and top-p keep a symbol, wherever the `slack` ends up.

        The weights must have the temperature applied. The result is None if it depends on which
        symbols get the slack.
        """
        own, others = weights[index], np.sort(np.delete(weights, index))[::-1]
        surely, maybe = others[others > (own + slack) * TIE], others[others + slack > own]
        unseen = slack > own  # symbols with no weight yet may overtake it
        k = self.top_k or math.inf
        if len(surely) >= k:
            return False
        # The weight that top-p takes its share of. A tie at the k-th place lets more than k in.
        top = np.sort(weights)[::-1][: self.top_k]
        least = top.sum() + (0.0 if self.top_k else slack)
        most = weights[(weights + slack) * TIE >= top[-1]].sum() + slack
        if self.top_p < 1 and surely.sum() >= self.top_p * most:
            return False
        in_k = self.top_k is None or (len(maybe) < k and not unseen)
        in_p = self.top_p == 1 or (maybe.sum() + slack) * TIE < self.top_p * least
        return True if in_k and in_p else None


def symbols(belief: Belief, decoding: Decoding, generator: random.Random) -> Iterator[String]:
    """Yields one chosen symbol at a time, until the end."""
    while (symbol := choose(belief, decoding, generator)) != END:
        yield (symbol,)
        belief = belief.advance(symbol)


def choose(belief: Belief, decoding: Decoding, generator: random.Random) -> Label:
    if decoding.temperature == 0:
        return _likeliest(belief)
    return _Draw(belief, decoding, generator).symbol()


def in_order(symbol: Label) -> tuple[bool, Label]:
    """The key that breaks ties: the end first, then by spelling."""
    return isinstance(symbol, str), symbol


def pick(weights: NDArray[np.floating], point: float) -> int:
    """Returns the index at which the running sum passes the share `point` of the total."""
    sums = np.cumsum(weights, dtype=np.float64)
    return int(np.searchsorted(sums, min(point * sums[-1], np.nextafter(sums[-1], 0)), "right"))


def _likeliest(belief: Belief) -> Label:
    while True:
        weights, slack = belief.bounds()
        best = max(weights.values(), default=0.0)
        close = [symbol for symbol, weight in weights.items() if (weight + slack) * TIE >= best]
        if not slack or (len(close) == 1 and slack < best):
            return min(close, key=in_order)
        refine([belief])


class _Draw:
    """Draws one symbol by rejection sampling, which is exact but seldom needs exact weights.

    A random point falls on the tempered weights that are known, or on the slack beside them. The
    belief is refined only in the second case, or if the symbol is close to the top-k or top-p cut.
    """

    def __init__(self, belief: Belief, decoding: Decoding, generator: random.Random) -> None:
        self._belief, self._decoding, self._generator = belief, decoding, generator
        self._power = 1 / decoding.temperature
        self._read()

    def symbol(self) -> Label:
        # Below a power of 1, a little slack spread over many symbols would outweigh the rest.
        lazy = 1 <= self._power <= _MAX_POWER
        for _ in range(_MAX_TRIALS if lazy else 0):
            while self._slack > self._weights.sum():
                self._refine()
            if not self._slack:
                break
            self._unit = self._weights.max()
            index = self._propose()
            if index is not None and self._accepts(index):
                return self._symbols[index]
        while self._slack:
            self._refine()
        weights = self._decoding.reshape(self._weights)
        return self._symbols[pick(weights, self._generator.random())]

    def _read(self, before: tuple[Label, ...] = ()) -> None:
        weights, self._slack = self._belief.bounds()
        weights = dict.fromkeys(before, 0.0) | weights  # each symbol keeps its index
        self._symbols = tuple(weights)
        self._weights: Weights = np.fromiter(weights.values(), np.float64, len(weights))

    def _refine(self) -> None:
        refine([self._belief])
        self._read(self._symbols)

    def _tempered(self) -> tuple[Weights, float]:
        """Returns the weights after the temperature, and the most that the slack can add to them.

        A power is convex, so the slack adds most if it all goes to the heaviest symbol.
        """
        weights = self._weights / self._unit
        top, slack = weights.max(), min(self._slack / self._unit, 1e9)
        return weights**self._power, float((top + slack) ** self._power - top**self._power)

    def _propose(self) -> int | None:
        weights, slack = self._tempered()
        point = self._generator.random() * (weights.sum() + slack)
        covered = np.zeros(0)
        while True:
            covered = np.concatenate([covered, np.zeros(len(weights) - len(covered))])
            gained = np.maximum(weights - covered, 0.0)
            if point < gained.sum():
                return pick(gained, point / gained.sum())
            point -= gained.sum()
            if point >= slack:
                return None
            covered += gained
            self._refine()
            weights, slack = self._tempered()

    def _accepts(self, index: int) -> bool:
        while self._slack:
            weights, slack = self._tempered()
            if (kept := self._decoding.keeps(weights, index, slack)) is not None:
                return kept and bool(weights[index])
            self._refine()
        return bool(self._decoding.reshape(self._weights)[index])
