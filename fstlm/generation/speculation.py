"""Speculative evaluation of the contexts that the next symbols will probably need.

Stepping, as `State.advance` and transformers' `generate` do, needs a context for each prefix of the
token that is being written. The likely tokens are known from the contexts before it, so a pass that
is running anyway also evaluates what they would need. That saves most of the passes. It changes
only what a source has cached, and never a result.
"""

import math
from collections import Counter
from collections.abc import Iterator
from functools import reduce
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fstlm.inference import policy
from fstlm.inference.search import Search
from fstlm.inference.settings import Settings
from fstlm.inference.sweep import Sweep
from fstlm.sources.source import Context, Queries


class SpeculatingSearch(Search):
    """A search that adds up to `spare_contexts` likely contexts to each pass that it needs."""

    spare_contexts = 0

    def _policy(self, settings: Settings) -> policy.Policy:
        rules = super()._policy(settings)
        rules.keeps_heaviest = rules.takes_shortcuts
        return rules

    def _question(self, state: Sweep) -> Queries:
        question, is_cached = super()._question(state), self._source.is_cached
        needed = sum(not is_cached(context) for context in question.contexts)
        if not (needed and self.spare_contexts and self._source.vocabulary.unit == "byte"):
            return question
        asked = set(question.contexts)
        likely = self._likely_contexts(state).most_common()
        more = [
            x for x, p in likely if p > policy.LEAST_LIKELY and not (x in asked or is_cached(x))
        ]
        contexts = [*question.contexts, *more[: self.spare_contexts]]
        return question._replace(contexts=contexts, texts=np.zeros(len(contexts), np.int64))

    def _likely_contexts(self, state: Sweep) -> Counter[Context]:
        """Returns contexts with the chance that each will be needed. None precedes its parent."""
        source, objects, target = self._source, self._numbering.contexts.objects, self.target
        sites: dict[tuple[int, int], list[tuple[float, Context]]] = {}
        for position, frontier, context, logweight, _ in state.last.read().tolist():
            sites.setdefault((position, frontier), []).append((logweight, objects[context]))
        chances, data = Counter[Context](), source.vocabulary.data
        for site, hypotheses in sites.items():
            logweight, heaviest = max(hypotheses, key=lambda hypothesis: hypothesis[0])
            share = math.exp(min(logweight - state.pool.logprob, 100.0))
            walk, covered = self.walker.walk(site), (target.length - 1, target.symbols[-1])
            if share < policy.LEAST_LIKELY or covered not in walk.events:
                continue
            for token, probability in self._likely_tokens(heaviest, walk.quotient(covered)):
                if (chance := share * probability) > policy.LEAST_LIKELY / 2:
                    needs = self._prefixes(heaviest, token, target.length - site[0])
                    needs += [source.extend(context, token) for _, context in hypotheses]
                    for _, context in hypotheses:  # the draft's need not be the heaviest
                        needs += self._prefixes(context, token, len(data[token]))
                    chances.update(dict.fromkeys(needs, chance))
        return chances

    def _likely_tokens(self, context: Context, ranges: NDArray[Any]) -> Iterator[tuple[int, float]]:
        """Yields the likeliest tokens of the widest ranges, if the context needs no pass."""
        if not self._source.is_cached(context):
            return
        widest = ranges[np.argsort(ranges["low"] - ranges["high"])[: policy.LIKELY_RANGES]]
        for low, high in widest[["low", "high"]].tolist():
            tokens, logs = self._source.top_tokens(context, low, high, self.spare_contexts)
            yield from zip(tokens.tolist(), np.exp(logs), strict=True)

    def _prefixes(self, context: Context, token: int, written: int) -> list[Context]:
        """Returns the contexts that drafts need as the rest of a token, and a space, is written."""
        source = self._source
        data = source.vocabulary.data[token] + b" "
        found: list[Context] = []
        for length in range(min(written + 1, len(data)), len(data) + 1):
            tokens = source.tokenize_rest(data[:length])
            found += [reduce(source.extend, tokens[: i + 1], context) for i in range(len(tokens))]
        return found
