"""Choosing the histories at which to question a source."""

import random
from collections import deque
from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple

from fstlm import EOS
from fstlm.testing.shrinking import Case


class Effort(NamedTuple):
    """How hard a check looks."""

    trials: int
    max_length: int
    tolerance: float
    seed: int


def histories(weights: Callable[[Case], Mapping[Any, float]], effort: Effort) -> Iterator[Case]:
    """Histories that a source can reach: half the shortest, and half from random walks.

    Each is yielded before `weights` is asked what follows it, so a check sees a bad answer first.
    """

    def following(history: Case) -> dict[Any, float]:
        if len(history) >= effort.max_length:
            return {}
        return {x: weight for x, weight in weights(history).items() if x is not EOS and weight > 0}

    seen: set[Case] = set()
    queue: deque[Case] = deque([()])
    while queue and len(seen) < effort.trials / 2:
        history = queue.popleft()
        seen.add(history)
        yield history
        if len(queue) < effort.trials:
            queue.extend((*history, symbol) for symbol in following(history))
    generator = random.Random(effort.seed)
    history = ()
    for _ in range(effort.trials - len(seen) if queue else 0):
        options = following(history)
        if options:
            history += tuple(generator.choices(list(options), list(options.values())))
        else:
            history = ()
        if history not in seen:
            seen.add(history)
            yield history
