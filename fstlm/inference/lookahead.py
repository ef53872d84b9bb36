"""Guessing what a source will say, to learn which contexts one call should evaluate."""

from typing import TypeAlias

from fstlm.inference.walk import Masses, Walk
from fstlm.sources.source import Context

Request: TypeAlias = tuple[Context, Walk]

# Beyond this many guessed tokens in a row, another path has usually taken the lead. With GPT-2
# through lowercase and words, 16 and 32 cost more in passes than they save in contexts.
_MAX_CHAIN = 64
_COARSE = 0.01  # from this threshold on, so few rivals are kept that the lead seldom changes
_SILENT_DOUBT = 2.0  # one newline predicts a second, but two do not predict a third


class Lookahead:
    """The contexts that a sweep has met without knowing their masses.

    Guesses decide only what is requested: a result is always swept from real masses.
    """

    def __init__(self, batch_size: int, threshold: float) -> None:
        self.requests: list[Request] = []
        self._batch_size = batch_size
        self._chains: dict[Context | None, int] = {}
        self._longest = 0
        self._max_chain = batch_size if threshold >= _COARSE else _MAX_CHAIN

    @property
    def full(self) -> bool:
        return len(self.requests) >= self._batch_size or self._longest >= self._max_chain

    def take(self) -> list[Request]:
        """The requests, after which it starts afresh."""
        requests, self.requests = self.requests, []
        self._chains, self._longest = {}, 0
        return requests

    def guess(self, context: Context, walk: Walk, drafted: tuple[int, ...]) -> Masses:
        """Requests a context. Meanwhile it acts like the most similar known one, or as drafted."""
        self.requests.append((context, walk))
        chain = self._chains[context] = self._chains.get(context.parent, 0) + 1
        self._longest = max(self._longest, chain)
        if len(self.requests) > 2 * self._batch_size:
            return walk.assume(())
        if not walk.known:
            return walk.assume(drafted)
        similar = max(walk.known, key=context.common_suffix)
        # Most rivals of a known path do worse than it, the more so the less they share with it.
        doubt = 1 / (1 + context.common_suffix(similar))
        silent, edges, events, rest = walk.known[similar]
        return Masses(
            [mass - doubt - _SILENT_DOUBT for mass in silent],
            [mass - doubt for mass in edges],
            [mass - doubt for mass in events],
            rest,
        )
